"""LangChain's `Embeddings` and `VectorStore`."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from malstm.compute.matrices import compute_manhattan_distances
from malstm.errors import InputError, import_optional
from malstm.integrations.sources import ModelSource, resolve_model_source
from malstm.search.filters import Where
from malstm.search.index import Hit, Index
from malstm.search.ranking import Mode
from malstm.search.records import Id, resolve_id
from malstm.text.batches import to_text_list

_embeddings: Any = import_optional("langchain_core.embeddings", extra="langchain")
_documents: Any = import_optional("langchain_core.documents", extra="langchain")
_vectorstores: Any = import_optional("langchain_core.vectorstores", extra="langchain")

type Document = Any  # langchain_core.documents.Document


class MalstmEmbeddings(_embeddings.Embeddings):
    """An untied model uses its query encoder for queries and its document encoder otherwise."""

    def __init__(self, model: ModelSource = None) -> None:
        self.model = resolve_model_source(model)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self.model.encode_document(to_text_list(texts)).tolist()

    def embed_query(self, text: str) -> list[float]:
        return self.model.encode_query([text])[0].tolist()


class MalstmVectorStore(_vectorstores.VectorStore):
    """A view of `index`, by default a new one. Searches take `filter`, a `where`, and `mode`."""

    def __init__(self, index: Index | None = None) -> None:
        if not isinstance(index, Index | None):
            raise InputError(f"expected a malstm.Index, got {type(index).__name__}")
        self.index = Index() if index is None else index

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: MalstmEmbeddings | None = None,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
    ) -> Self:
        if not isinstance(embedding, MalstmEmbeddings | None):
            raise InputError(
                "an index embeds texts with its own model: expected MalstmEmbeddings or None, "
                f"got {type(embedding).__name__}"
            )
        store = cls(Index(embedding.model if embedding else None))
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> MalstmEmbeddings:
        return MalstmEmbeddings(self.index.model)

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        batch_size: int | None = None,  # LangChain's indexing API passes it; the index sets its own
    ) -> list[str]:
        """Add or replace by id. A text with no id gets a UUID."""
        items = to_text_list(texts)
        row_ids = [
            str(uuid.uuid4()) if id is None else resolve_id(id, self.index)
            for id in ids or [None] * len(items)
        ]
        self.index.update(items, row_ids, metadatas or None)
        return list(map(str, row_ids))

    def delete(self, ids: Sequence[str] | None = None) -> bool:
        """Absent ids are ignored, and None deletes every row."""
        self.index.update(remove=self.index.ids if ids is None else self._resolve_ids(ids))
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return list(map(_to_document, self.index.get_rows(self._resolve_ids(ids))))

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score(query, k, **options)]

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Where | None = None, *, mode: Mode = "hybrid"
    ) -> list[tuple[Document, float]]:
        """The score is on the model's scale, and higher is better."""
        hits = self.index.search(query, k, mode=mode, where=filter)
        return [(_to_document(hit), hit.score) for hit in hits]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        """Relevance is the search score, and redundancy the model's score of two hits."""
        candidates = self.similarity_search_with_score(query, max(k, fetch_k), **options)
        texts = [document.page_content for document, _ in candidates]
        relevances = np.array([score for _, score in candidates])
        vectors, model = self.index.model.encode_document(texts), self.index.model
        similarities = model.distance_to_score(compute_manhattan_distances(vectors, vectors))
        selected = [0] if candidates else []
        while len(selected) < min(k, len(candidates)):
            gains = lambda_mult * relevances - (1 - lambda_mult) * similarities[selected].max(0)
            gains[selected] = -np.inf
            selected.append(int(gains.argmax()))
        return [candidates[position][0] for position in selected]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        min_score, max_score = self.index.model.scale
        return lambda score: (score - min_score) / (max_score - min_score)

    def _resolve_ids(self, ids: Iterable[str]) -> list[Id]:
        """LangChain's ids are strings, and the index's may be integers."""
        return list(dict.fromkeys(resolve_id(id, self.index) for id in ids))


def _to_document(hit: Hit) -> Document:
    return _documents.Document(hit.text, id=str(hit.id), metadata=hit.metadata)
