"""The stored keys of a model, and their mapping to the fields of `Model` and its components.

Every key of config.json and model.safetensors is spelled out here, so renaming a field does not
change the format. cross_encoder.safetensors also has the fields of `CrossEncoderWeights`. A new
optional component needs a `Saved*` class, a `SavedConfig` field that defaults to None, a branch in
`serialize_fields` and `deserialize_fields`, and a new format version.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from malstm.cross_encoder.weights import CrossEncoderWeights
from malstm.heads.blend import Blend
from malstm.heads.calibration import Calibration
from malstm.heads.classifier import Classifier
from malstm.heads.link import Link
from malstm.lstm.weights import Weights

type Tensors = dict[str, NDArray[Any]]  # by stored key, "prefix.name"
type TensorFiles = dict[str, Tensors]  # by file name

TENSOR_FILE = "model.safetensors"
CROSS_ENCODER_FILE = "cross_encoder.safetensors"
TENSOR_FILES = (TENSOR_FILE, CROSS_ENCODER_FILE)  # every safetensors file that a model may have

# {stored name: field name}
_WEIGHTS_FIELDS = {
    "embeddings": "embeddings",
    "input": "input",
    "bias": "bias",
    "recurrent": "recurrent",
    "gate": "gate",
    "gate_bias": "gate_bias",
    "projection": "projection",
    "scales": "scales",
}
_CALIBRATION_FIELDS = {"similarities": "similarities", "scores": "scores"}
_CLASSIFIER_FIELDS = {
    "scales": "scales",
    "support": "support",
    "coefficients": "coefficients",
    "intercepts": "intercepts",
}


class SavedLink(msgspec.Struct, forbid_unknown_fields=True):
    scale: float = msgspec.field(name="scale", default=1.0)
    power: float = msgspec.field(name="power", default=1.0)


class SavedClassifier(msgspec.Struct):
    class_names: tuple[str, ...] = msgspec.field(name="classes")
    has_signed_features: bool = msgspec.field(name="signed")


class SavedCrossEncoder(msgspec.Struct, forbid_unknown_fields=True):
    embedding_weight: float = msgspec.field(name="embedding_weight")


class SavedConfig(msgspec.Struct):
    link: SavedLink = msgspec.field(name="link")
    min_score: float = msgspec.field(name="lowest_score")
    classifier: SavedClassifier | None = msgspec.field(name="classifier")
    match_threshold: float | None = msgspec.field(name="threshold")
    duplicate_threshold: float | None = msgspec.field(name="duplicate_threshold")
    training_record: dict[str, Any] = msgspec.field(name="training")
    cross_encoder: SavedCrossEncoder | None = msgspec.field(name="cross_encoder", default=None)
    hybrid_distance_factor: float = msgspec.field(name="hybrid_distance_factor", default=1.0)


def serialize_fields(fields: Mapping[str, Any]) -> tuple[dict[str, Any], TensorFiles]:
    """Convert the fields of a `Model`, except `tokenizer` and `card`, to JSON and tensors."""
    link: Link = fields["link"]
    calibration: Calibration = fields["calibration"]
    classifier: Classifier | None = fields["classifier"]
    config = SavedConfig(
        link=SavedLink(link.scale, link.power),
        min_score=calibration.lowest,
        classifier=SavedClassifier(classifier.classes, classifier.signed) if classifier else None,
        match_threshold=fields["threshold"],
        duplicate_threshold=fields["duplicate_threshold"],
        training_record=fields["training"],
        hybrid_distance_factor=fields["hybrid_distance_factor"],
    )
    tensors = {
        **_export_tensors(calibration, "calibration", _CALIBRATION_FIELDS),
        **_export_tensors(fields["weights"], "weights", _WEIGHTS_FIELDS),
        **_export_tensors(fields["document_weights"], "document_weights", _WEIGHTS_FIELDS),
        **_export_tensors(classifier, "classifier", _CLASSIFIER_FIELDS),
    }
    files = {TENSOR_FILE: tensors}
    if cross_encoder := fields["cross_encoder"]:
        config.cross_encoder = SavedCrossEncoder(fields["blend"].embedding_weight)
        files[CROSS_ENCODER_FILE] = {
            name: np.ascontiguousarray(array) for name, array in cross_encoder.get_arrays().items()
        } | _export_tensors(fields["blend"].calibration, "blend", _CALIBRATION_FIELDS)
    return msgspec.to_builtins(config, enc_hook=_convert_numpy_value), files


def deserialize_fields(document: Mapping[str, Any], files: TensorFiles) -> dict[str, Any]:
    """Validate the parsed config.json and the tensors. The inverse of `serialize_fields`."""
    config, tensors = msgspec.convert(document, SavedConfig), files[TENSOR_FILE]
    document_weights = classifier = cross_encoder = None
    blend = Blend()
    if config.cross_encoder:
        arrays = files[CROSS_ENCODER_FILE]
        cross_encoder = CrossEncoderWeights.from_arrays(
            {key: array for key, array in arrays.items() if not key.startswith("blend.")}
        )
        calibration = _import_calibration(arrays, "blend", 0.0)
        blend = Blend(config.cross_encoder.embedding_weight, calibration)
    if any(key.startswith("document_weights.") for key in tensors):
        document_weights = Weights(**_import_tensors(tensors, "document_weights", _WEIGHTS_FIELDS))
    if config.classifier:
        classifier = Classifier(
            config.classifier.class_names,
            config.classifier.has_signed_features,
            **_import_tensors(tensors, "classifier", _CLASSIFIER_FIELDS),
        )
    return {
        "weights": Weights(**_import_tensors(tensors, "weights", _WEIGHTS_FIELDS)),
        "document_weights": document_weights,
        "link": Link(config.link.scale, config.link.power),
        "calibration": _import_calibration(tensors, "calibration", config.min_score),
        "classifier": classifier,
        "threshold": config.match_threshold,
        "duplicate_threshold": config.duplicate_threshold,
        "training": config.training_record,
        "cross_encoder": cross_encoder,
        "blend": blend,
        "hybrid_distance_factor": config.hybrid_distance_factor,
    }


def _import_calibration(tensors: Tensors, prefix: str, min_score: float) -> Calibration:
    knots = {
        name: array.astype(np.float64, casting="safe")
        for name, array in _import_tensors(tensors, prefix, _CALIBRATION_FIELDS).items()
    }
    return Calibration(**knots, lowest=min_score)


def _export_tensors(component: object, prefix: str, field_names: Mapping[str, str]) -> Tensors:
    if component is None:
        return {}
    return {
        f"{prefix}.{stored_name}": np.ascontiguousarray(array)
        for stored_name, field_name in field_names.items()
        if (array := getattr(component, field_name)) is not None
    }


def _import_tensors(tensors: Tensors, prefix: str, field_names: Mapping[str, str]) -> Tensors:
    """Return the tensors whose keys start with `prefix`, by field name."""
    arrays = {}
    for key, array in tensors.items():
        key_prefix, _, stored_name = key.partition(".")
        if key_prefix == prefix:
            if stored_name not in field_names:
                raise ValueError(f"unexpected tensor {key!r}")
            arrays[field_names[stored_name]] = array
    if not arrays:
        raise ValueError(f"the tensors of {prefix!r} are missing")
    return arrays


def _convert_numpy_value(value: object) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"expected a JSON value, got {type(value).__name__}")
    return value.tolist()
