"""Classifier serialization: config.json, classifier.safetensors and a copy of the model.

There is no pickle. `_SavedConfig` and the names of the tensors define the stored keys.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from malstm.classification.confidence import ConfidenceCalibration
from malstm.classification.regression import KernelRegression
from malstm.errors import StorageError
from malstm.features.sparse import SparseMatrix
from malstm.filesystem.atomic_writes import replace_directory
from malstm.filesystem.consistent_reads import read_consistently
from malstm.filesystem.manifests import (
    CONFIG_FILE,
    MAX_CONFIG_BYTES,
    get_file_checksums,
    read_config,
    verify_config_checksum,
    verify_file_checksum,
    write_config,
)
from malstm.model import load

if TYPE_CHECKING:
    from malstm.classification.classifier import TextClassifier

KIND = "malstm classifier"
FORMAT_VERSION = 1
_MODEL_DIRECTORY = "model"
_TENSOR_FILE = "classifier.safetensors"
# The model's config.json holds the checksums of the model's other files.
_CHECKSUMMED_FILES = (_TENSOR_FILE, f"{_MODEL_DIRECTORY}/{CONFIG_FILE}")
_CORRUPTION_ERRORS = (OSError, ValueError, LookupError, TypeError, ArithmeticError, SafetensorError)


class _SavedConfig(msgspec.Struct):
    classes: tuple[str | bool | int, ...]
    threshold: float
    logit_scale: float
    scope_midpoint: float
    scope_width: float
    unknown_term_weight: float
    kernel_sharpness: float
    validation: dict[str, int | float]


def write_classifier(directory: Path, classifier: TextClassifier) -> None:
    regression, calibration = classifier.regression, classifier.calibration
    config = _SavedConfig(
        classes=classifier.classes,
        threshold=float(classifier.threshold),
        logit_scale=calibration.logit_scale,
        scope_midpoint=calibration.scope_midpoint,
        scope_width=calibration.scope_width,
        unknown_term_weight=regression.unknown_term_weight,
        kernel_sharpness=regression.kernel_sharpness,
        validation=classifier.validation,
    )
    tensors: dict[str, NDArray[Any]] = {
        "dense": regression.dense,
        "posting_offsets": regression.postings.offsets,
        "posting_examples": regression.postings.columns,
        "posting_values": regression.postings.values,
        "terms": regression.terms,
        "term_weights": regression.term_weights,
        "class_sizes": regression.class_sizes,
        "coefficients": regression.coefficients,
    }
    header = {"format": KIND, "format_version": FORMAT_VERSION}
    with replace_directory(directory, KIND) as staging:
        classifier.model.save(staging / _MODEL_DIRECTORY)
        (staging / _TENSOR_FILE).write_bytes(safetensors.numpy.save(tensors))
        write_config(staging, header | msgspec.structs.asdict(config), _CHECKSUMMED_FILES)
        if (staging / CONFIG_FILE).stat().st_size > MAX_CONFIG_BYTES:
            raise StorageError(
                f"cannot write {directory}: the labels take over {MAX_CONFIG_BYTES // 10**6} MB. "
                "Use shorter labels, such as ids"
            )


def read_classifier(directory: Path, classifier_class: type[TextClassifier]) -> TextClassifier:
    return read_consistently(directory, lambda path: _read_classifier_files(path, classifier_class))


def _read_classifier_files(
    directory: Path, classifier_class: type[TextClassifier]
) -> TextClassifier:
    """Checksums detect corruption. The constructors protect the kernels from invalid arrays."""
    document = read_config(directory, KIND, FORMAT_VERSION)
    try:
        verify_config_checksum(document)
        for name in _CHECKSUMMED_FILES:
            verify_file_checksum(directory / name, get_file_checksums(document)[name])
        config = msgspec.convert(document, _SavedConfig)
        tensors = safetensors.numpy.load_file(directory / _TENSOR_FILE)
        regression = KernelRegression(
            dense=tensors["dense"],
            postings=SparseMatrix(
                tensors["posting_offsets"],
                tensors["posting_examples"],
                tensors["posting_values"],
                len(tensors["dense"]),
            ),
            terms=tensors["terms"],
            term_weights=tensors["term_weights"],
            unknown_term_weight=config.unknown_term_weight,
            kernel_sharpness=config.kernel_sharpness,
            class_sizes=tensors["class_sizes"],
            coefficients=tensors["coefficients"],
        )
        return classifier_class(
            load(directory / _MODEL_DIRECTORY),
            config.classes,
            regression,
            ConfidenceCalibration(config.logit_scale, config.scope_midpoint, config.scope_width),
            config.threshold,
            config.validation,
        )
    except PermissionError as error:
        raise StorageError(f"cannot read {error.filename}: {error.strerror}") from error
    except _CORRUPTION_ERRORS as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise StorageError(f"the classifier at {directory} is corrupt: {cause!s:.300}") from error
