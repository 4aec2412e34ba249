"""The request body of Cohere's rerank API, versions 1 and 2."""

from typing import Annotated, Any, Literal

import numpy as np
from fastapi import HTTPException
from pydantic import Discriminator, Field, Tag, field_validator

from malstm.errors import InputError
from malstm.server.fields import ModelName, RequestModel, Text
from malstm.server.settings import MAX_CHARACTERS, MAX_DOCUMENTS
from malstm.text.tokenizer import Tokenizer

Document = Annotated[
    Annotated[Text, Tag("one")] | Annotated[dict[Text, Text], Tag("object")],
    Discriminator(lambda value: "object" if isinstance(value, dict) else "one"),
]


class RelevantSpans(RequestModel):
    mode: Literal["disabled"]


class RerankRequest(RequestModel):
    query: Text = Field(examples=["I forgot my password"])
    documents: list[Document] = Field(
        max_length=MAX_DOCUMENTS,
        fail_fast=True,
        examples=[["Where is my invoice?", "How do I reset my password?"]],
    )
    model: ModelName = None
    top_n: int | None = Field(None, ge=1, examples=[None])
    return_documents: bool | None = False
    rank_fields: list[Text] | None = Field(
        None,
        max_length=16,
        description='The fields of an object to read. Default: "text".',
        examples=[None],
    )
    max_tokens_per_doc: int | None = Field(
        None, ge=1, description="Truncates each document. Default: no truncation.", examples=[None]
    )
    max_chunks_per_doc: int | None = Field(
        None, ge=1, description="Always satisfied: a document is one chunk.", examples=[None]
    )
    priority: Literal[0] | None = Field(None, description="Only Cohere's default is supported.")
    relevant_spans: RelevantSpans | None = Field(None, description="Not supported.")

    @field_validator("documents", mode="before")
    @classmethod
    def reject_empty_list(cls, documents: Any) -> Any:
        if documents == []:
            raise HTTPException(400, "invalid request: list of documents must not be empty")
        return documents

    def get_document_texts(self) -> list[str]:
        """Return one text per document: a string itself, or an object's `rank_fields` joined."""
        fields = list(dict.fromkeys(self.rank_fields or ["text"]))
        if fields != ["text"] and all(isinstance(document, str) for document in self.documents):
            raise InputError("rank_fields: expected objects as documents, got only strings")
        return [
            document if isinstance(document, str) else _join_fields(document, fields, index)
            for index, document in enumerate(self.documents)
        ]


def _join_fields(document: dict[str, str], fields: list[str], index: int) -> str:
    if not all(field in document for field in fields):
        raise InputError(f"documents.{index}: expected the fields {fields!a:.200}")
    if len(text := "\n".join(document[field] for field in fields)) > MAX_CHARACTERS:
        raise InputError(f"documents.{index}: expected at most {MAX_CHARACTERS} characters")
    return text


def truncate_texts(tokenizer: Tokenizer, texts: list[str], max_tokens: int | None) -> list[str]:
    """Replace each text of over `max_tokens` tokens with its first `max_tokens`, decoded."""
    if max_tokens is None:
        return texts
    tokens, truncated = tokenizer.encode(texts), list(texts)
    for index in np.flatnonzero(tokens.lengths > max_tokens).tolist():
        token_ids = tokens[index][:max_tokens].tolist()
        prefix = b"".join(map(tokenizer.get_token_bytes, token_ids))
        truncated[index] = prefix.decode(errors="ignore")
    return truncated
