"""The `model` argument that every adapter takes."""

import os

from malstm.errors import InputError
from malstm.model import Model, load

ModelSource = Model | str | os.PathLike[str] | None


def resolve_model_source(source: ModelSource) -> Model:
    """Return a `Model` unchanged, or pass any other `source` to `load`."""
    if isinstance(source, Model):
        return source
    if not isinstance(source, str | os.PathLike | None):
        raise InputError(
            f"expected a malstm model, a directory or hf://org/name, got {type(source).__name__}"
        )
    return load(source)
