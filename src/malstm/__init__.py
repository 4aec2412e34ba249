"""How alike two sentences are, by a Siamese LSTM with Manhattan distance."""

import importlib
from typing import TYPE_CHECKING, Any

from malstm.errors import MalstmError as MalstmError

if TYPE_CHECKING:
    from malstm.classification.classifier import TextClassifier as TextClassifier
    from malstm.classification.training import train_classifier as train_classifier
    from malstm.clustering.clusters import cluster_texts as cluster_texts
    from malstm.contamination.overlap import find_overlap as find_overlap
    from malstm.data.pairs import Pairs as Pairs
    from malstm.data.reading import read_pairs as read_pairs
    from malstm.deduplication.deduplicate import deduplicate as deduplicate
    from malstm.evaluation.metrics import evaluate as evaluate
    from malstm.export.pytorch import from_torch as from_torch
    from malstm.linkage.linking import link_records as link_records
    from malstm.model import Model as Model
    from malstm.model import load as load
    from malstm.search.index import Index as Index
    from malstm.training.distillation.embedding_recipe import distill as distill
    from malstm.training.train import train as train

__version__ = "0.1.0"

# Each name's module is imported on first use, so that `import malstm` costs nothing.
_MODULES = {
    "Index": "search.index",
    "Model": "model",
    "Pairs": "data.pairs",
    "TextClassifier": "classification.classifier",
    "cluster_texts": "clustering.clusters",
    "deduplicate": "deduplication.deduplicate",
    "distill": "training.distillation.embedding_recipe",
    "evaluate": "evaluation.metrics",
    "find_overlap": "contamination.overlap",
    "from_torch": "export.pytorch",
    "link_records": "linkage.linking",
    "load": "model",
    "read_pairs": "data.reading",
    "train": "training.train",
    "train_classifier": "classification.training",
}
__all__ = ["MalstmError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'malstm' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"malstm.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
