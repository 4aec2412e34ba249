"""Reusing the embeddings of a fixed model across the stages of a training run."""

from collections.abc import Iterable

from malstm.compute.matrices import Floats
from malstm.model import Model, Side


class CachedEncoder:
    """A `TextEncoder` that encodes each distinct list of texts once. Do not modify its results."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._cache: dict[tuple[Side, tuple[str, ...]], Floats] = {}

    def encode_query(self, texts: Iterable[str]) -> Floats:
        return self._encode_texts(tuple(texts), "query")

    def encode_document(self, texts: Iterable[str]) -> Floats:
        return self._encode_texts(tuple(texts), "query" if self.model.tied else "document")

    def _encode_texts(self, texts: tuple[str, ...], side: Side) -> Floats:
        if (embeddings := self._cache.get((side, texts))) is None:
            embeddings = self._cache[side, texts] = self.model.encode(texts, side=side)
        return embeddings
