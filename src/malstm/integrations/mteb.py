"""MTEB's encoder protocol."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from malstm.compute.matrices import Floats
from malstm.errors import import_optional
from malstm.integrations.sources import ModelSource, resolve_model_source

_models: Any = import_optional("mteb.models.model_meta", extra="mteb")
torch: Any = import_optional("torch", extra="mteb")


class MalstmEncoder:
    """For `mteb.evaluate`. `name`, as "organisation/model", labels the results."""

    def __init__(self, model: ModelSource = None, *, name: str = "malstm/model") -> None:
        self.model = resolve_model_source(model)
        # MTEB caches results by name and revision, so the revision must identify the model.
        identity = f"{self.model.fingerprint} {self.model.link}"
        self.mteb_model_meta = _models.ModelMeta.create_empty(
            {
                "name": name,
                "revision": hashlib.sha256(identity.encode()).hexdigest()[:40],
                "embed_dim": self.model.dimensions,
                "framework": ["NumPy"],
                "similarity_fn_name": _models.ScoringFunction.MANHATTAN,
                "use_instructions": False,
            }
        )

    def encode(
        self, inputs: Iterable[Mapping[str, Any]], *, prompt_type: Any = None, **_: Any
    ) -> Floats:
        """Concatenate MTEB's batches, which are too small to parallelize, and encode them."""
        texts = [text for batch in inputs for text in batch["text"]]
        return self.model.encode(texts, side="document" if prompt_type == "document" else "query")

    def similarity(self, embeddings1: Any, embeddings2: Any) -> Any:
        return torch.from_numpy(
            self.model.similarity(_to_numpy(embeddings1), _to_numpy(embeddings2))
        )

    def similarity_pairwise(self, embeddings1: Any, embeddings2: Any) -> Any:
        u, v = _to_numpy(embeddings1), _to_numpy(embeddings2)
        return torch.from_numpy(self.model.similarity_pairwise(u, v))


def _to_numpy(embeddings: Any) -> Floats:
    """MTEB passes arrays, or tensors on any device."""
    return torch.as_tensor(embeddings).numpy(force=True)
