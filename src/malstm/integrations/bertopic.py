"""BERTopic's embedding backend."""

from typing import Any

from malstm.compute.matrices import Floats
from malstm.errors import import_optional
from malstm.integrations.sources import ModelSource, resolve_model_source
from malstm.text.batches import Texts, to_text_list

_backend: Any = import_optional("bertopic.backend", extra="bertopic")


class MalstmBackend(_backend.BaseEmbedder):
    """BERTopic silently substitutes MiniLM for an object that lacks this base class."""

    def __init__(self, model: ModelSource = None) -> None:
        super().__init__(resolve_model_source(model))

    def embed(self, documents: Texts, verbose: bool = False) -> Floats:
        return self.embedding_model.encode_document(to_text_list(documents))

    def embed_words(self, words: Texts, verbose: bool = False) -> Floats:
        """BERTopic embeds search terms with this method, so use the query encoder."""
        return self.embedding_model.encode_query(to_text_list(words))
