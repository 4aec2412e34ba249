"""Export of a model as a directory of ONNX graphs, which can be run without Python."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from malstm.errors import InputError
from malstm.export import files
from malstm.export.graphs import build_classifier_graph, build_encoder_graph, build_score_graph
from malstm.export.verification import measure_export_errors
from malstm.filesystem.atomic_writes import replace_directory
from malstm.filesystem.manifests import CONFIG_FILE
from malstm.lstm.weights import Weights
from malstm.model import Model
from malstm.progress import log
from malstm.text.tokenizer_json import build_description, serialize_description

DEFAULT_TOLERANCE = 1e-4
_MAX_GRAPH_BYTES = 2_000_000_000  # a protocol buffer is limited to 2 GiB
_PADDING = {
    "strategy": "BatchLongest",
    "direction": "Right",
    "pad_to_multiple_of": None,
    "pad_id": 0,  # a real token, the NUL byte, so only the mask says what is padding
    "pad_type_id": 0,
    "pad_token": "[PAD]",
}


def export_onnx(
    model: Model, folder: str | os.PathLike[str], *, tolerance: float = DEFAULT_TOLERANCE
) -> dict[str, float]:
    """Write the directory, and return its maximum absolute errors in ONNX Runtime.

    Only the embedding stage is exported, so its scores are `model.score(..., cross_encoder=False)`.
    If the vectors, or the scores or probabilities made from equal vectors, differ by more than
    `tolerance`, nothing is written and an earlier export is preserved.
    """
    if not tolerance > 0:
        raise InputError(f"expected a tolerance above 0, got {tolerance}")
    directory = Path(folder).expanduser()
    optional = (files.DOCUMENT_ENCODER, files.CLASSIFIER)
    with replace_directory(directory, files.KIND, managed_files=optional) as staging:
        for name, content in _build_files(model).items():
            (staging / name).write_bytes(content)
        max_absolute_errors = measure_export_errors(model, staging)
        for name, difference in max_absolute_errors.items():
            if not difference <= tolerance:
                raise InputError(
                    f"ONNX Runtime's {name} differ from the model's by {difference:.1e}, and "
                    f"{tolerance:.1e} is allowed, so {directory} was not written. An LSTM with "
                    "large recurrent weights magnifies rounding over a long text; to accept that, "
                    "raise --tolerance."
                )
    if model.uses_cross_encoder:
        log.warning(
            "Exported the embedding stage only, without the cross-encoder. Its scores are those of "
            "score(a, b, cross_encoder=False), or malstm score --no-cross-encoder."
        )
    return max_absolute_errors


def _build_files(model: Model) -> dict[str, bytes]:
    config = {
        "format": files.KIND,
        "format_version": files.FORMAT_VERSION,
        "stage": "embeddings",
        "fingerprint": model.fingerprint,
        "dimensions": model.dimensions,
        "query_encoder": files.ENCODER,
        "document_encoder": files.ENCODER if model.tied else files.DOCUMENT_ENCODER,
        "link": asdict(model.link),
        "calibration": {
            "similarities": model.calibration.similarities.tolist(),
            "scores": model.calibration.scores.tolist(),
        },
        "scale": model.scale,
        "threshold": model.threshold,
        "duplicate_threshold": model.duplicate_threshold,
        "scripts": model.scripts,
        "classes": model.classifier and model.classes,
    }
    tokenizer = build_description(model.tokenizer.pieces) | {"padding": _PADDING}
    javascript_tokenizer = build_description(model.tokenizer.pieces, "pre_tokenizer")
    contents = {
        CONFIG_FILE: json.dumps(config, indent=1, ensure_ascii=False).encode(),
        files.TOKENIZER: serialize_description(tokenizer).encode(),
        files.JAVASCRIPT_TOKENIZER: serialize_description(javascript_tokenizer).encode(),
        files.ENCODER: _serialize_encoder(model.weights),
        files.SCORE: build_score_graph(model.dimensions, model.link, model.calibration),
    }
    if model.document_weights is not None:
        contents[files.DOCUMENT_ENCODER] = _serialize_encoder(model.document_weights)
    if model.classifier is not None:
        contents[files.CLASSIFIER] = build_classifier_graph(model.classifier)
    return contents


def _serialize_encoder(weights: Weights) -> bytes:
    if (size := sum(array.nbytes for array in weights.get_arrays().values())) > _MAX_GRAPH_BYTES:
        raise InputError(
            f"the weights take {size / 1e9:.1f} GB, and an ONNX file holds 2 GB. "
            "Train with a smaller vocabulary."
        )
    return build_encoder_graph(weights)
