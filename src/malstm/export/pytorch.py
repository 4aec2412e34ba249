"""Conversion to and from PyTorch."""

from dataclasses import replace
from typing import Any

import numpy as np

from malstm.errors import InputError
from malstm.heads.calibration import Calibration
from malstm.lstm.weights import Floats, Weights
from malstm.model import Model
from malstm.progress import log


def to_torch(model: Model) -> Any:
    """Return a `torch.nn.Module` with its own copy of the embedding stage's weights."""
    from malstm.export.torch_modules import SiameseLSTM

    if model.uses_cross_encoder:
        log.warning(
            "to_torch converts the embedding stage only, without the cross-encoder. Its scores "
            "correspond to score(a, b, cross_encoder=False)."
        )
    return SiameseLSTM(model)


def from_torch(module: Any, *, keep_heads: bool = False) -> Model:
    """Return a model with the current weights of `module`, a result of `Model.to_torch`.

    The calibration, the thresholds, the classifier and the cross-encoder were fitted to the old
    vectors. So if the weights have changed they are dropped, unless `keep_heads`, and a score is
    the similarity mapped linearly onto the model's scale.
    """
    from malstm.export.torch_modules import SiameseLSTM

    if not isinstance(module, SiameseLSTM):
        raise InputError(
            f"expected the module that `to_torch` returned, got {type(module).__name__}. "
            "If it is wrapped, as by DistributedDataParallel or torch.compile, pass the one inside."
        )
    source = module.source
    weights = _update_weights(source.weights, module.query.get_arrays())
    document = source.document_weights
    if document is not None and module.document is not None:
        document = _update_weights(document, module.document.get_arrays())
    if weights is source.weights and document is source.document_weights:
        return source
    # The card and the training record describe the old weights. The learned scripts still apply.
    training = {key: value for key, value in source.training.items() if key == "scripts"}
    model = replace(source, weights=weights, document_weights=document, training=training, card="")
    if keep_heads:
        return model
    calibration = Calibration.create_linear(*model.scale)
    return Model(model.tokenizer, weights, document, model.link, calibration, training=training)


def _update_weights(weights: Weights, arrays: dict[str, Floats]) -> Weights:
    """Return `weights` itself if nothing differs. Unchanged int8 embeddings stay int8."""
    original = weights.get_arrays() | {"embeddings": weights.get_embeddings()}
    changes: dict[str, Any] = {
        name: array for name, array in arrays.items() if not np.array_equal(array, original[name])
    }
    for name, array in changes.items():
        if array.shape != original[name].shape:
            raise InputError(
                f"expected the module's {name} to keep the shape {original[name].shape}, "
                f"got {array.shape}"
            )
    if "embeddings" in changes:
        changes["scales"] = None
    try:
        return replace(weights, **changes) if changes else weights
    except ValueError as error:
        raise InputError(f"the module's training diverged: {error}") from error
