"""Index serialization: config.json, a copy of the model, JSON files and .npy arrays. No pickle.

config.json lists every file with its checksum, and every listed .npy file is memory-mapped on
load. The classes named `_Saved*` define the stored keys.
"""

import hashlib
import json
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.compute.threads import run_parallel, split_range
from malstm.errors import SaveConflictError, StorageError
from malstm.filesystem.atomic_writes import replace_directory
from malstm.filesystem.consistent_reads import read_consistently
from malstm.filesystem.manifests import (
    CONFIG_FILE,
    get_file_checksums,
    read_config,
    verify_config_checksum,
    verify_file_checksum,
    write_config,
)
from malstm.model import Model, load
from malstm.search.corpus import build_inverted_index
from malstm.search.documents.records import DocumentRecord
from malstm.search.keyword.inverted_index import InvertedIndex
from malstm.search.records import ByteStrings, Records, validate_ids
from malstm.search.thresholds import MatchRule
from malstm.search.vector.ivfpq_index import IVFPQIndex

KIND = "malstm index"
FORMAT_VERSION = 2  # version 1 has no inverted index, which is built when it is opened
MAX_VECTOR_VALUE = 1e9  # far above any model's output, and far below float32 distance overflow
_MODEL_DIRECTORY = "model"
_IDS_FILE = "ids.json"
_DOCUMENTS_FILE = "documents.json"  # absent from an index without documents
# NumPy parses a .npy header as Python source, hence SyntaxError and TokenError.
_CORRUPTION_ERRORS = (
    *(OSError, ValueError, LookupError, TypeError, ArithmeticError, RecursionError),
    *(SyntaxError, TokenError),
)

type Arrays = dict[str, NDArray[Any]]  # by file name, without ".npy"


class IndexContents(NamedTuple):
    model: Model
    vectors: Floats
    records: Records
    inverted_index: InvertedIndex
    ivfpq_index: IVFPQIndex | None
    match_rules: dict[str, MatchRule]  # by search mode
    documents: dict[str, DocumentRecord]  # by path


class _SavedIVFPQ(msgspec.Struct):
    probe_count: int = msgspec.field(name="probes")
    shortlist_size: int = msgspec.field(name="shortlist")
    recall: float = msgspec.field(name="recall")


class _SavedConfig(msgspec.Struct):
    format_version: int = msgspec.field(name="format_version")
    next_id: int = msgspec.field(name="next_id")
    metadata_fields: tuple[str, ...] = msgspec.field(name="fields")
    ivfpq: _SavedIVFPQ | None = msgspec.field(name="approximation")
    match_rules: dict[str, MatchRule] = msgspec.field(name="match_rules", default_factory=dict)


def write_index(directory: Path, contents: IndexContents, expected_revision: str | None) -> str:
    """Save `contents` atomically and return the new revision.

    Raises `SaveConflictError` if `expected_revision` is given and `directory` holds another.
    """

    def check_revision(existing_config: dict[str, Any]) -> None:
        if expected_revision not in (None, _compute_revision(existing_config)):
            raise SaveConflictError(
                f"the index at {directory} has changed since this Index loaded or saved it, and "
                "saving would discard those changes. Load it again and repeat your changes, save "
                "to another directory, or pass overwrite=True"
            )

    config, arrays = _serialize_contents(contents)
    with replace_directory(directory, KIND, precondition=check_revision) as staging:
        contents.model.save(staging / _MODEL_DIRECTORY)
        ids_json = json.dumps(contents.records.ids, separators=(",", ":"))
        (staging / _IDS_FILE).write_bytes(ids_json.encode())
        for name, array in arrays.items():
            np.save(staging / f"{name}.npy", array)
        # The model's config.json holds the checksums of the model's other files.
        model_config_file = f"{_MODEL_DIRECTORY}/{CONFIG_FILE}"
        file_names = [*(f"{name}.npy" for name in arrays), _IDS_FILE, model_config_file]
        if contents.documents:
            (staging / _DOCUMENTS_FILE).write_bytes(json.dumps(contents.documents).encode())
            file_names.append(_DOCUMENTS_FILE)
        write_config(staging, {"format": KIND} | msgspec.to_builtins(config), file_names)
        return _compute_revision(read_config(staging, KIND))


def read_index(directory: Path) -> tuple[IndexContents, str]:
    """Validate and memory-map a saved index. Return its contents and its revision."""
    return read_consistently(directory, _read_index_files)


def _read_index_files(directory: Path) -> tuple[IndexContents, str]:
    """Checksums detect corruption. The other checks protect the kernels from crafted files."""
    config = read_config(directory, KIND, FORMAT_VERSION)
    try:
        verify_config_checksum(config)
        checksums = get_file_checksums(config)
        run_parallel(
            verify_file_checksum, [(directory / name, crc) for name, crc in checksums.items()]
        )
        arrays = {
            name.removesuffix(".npy"): _map_array(directory / name)
            for name in checksums
            if name.endswith(".npy")
        }
        documents = {}
        if _DOCUMENTS_FILE in checksums:
            documents = json.loads((directory / _DOCUMENTS_FILE).read_bytes())
        contents = _deserialize_contents(
            msgspec.convert(config, _SavedConfig),
            arrays,
            json.loads((directory / _IDS_FILE).read_bytes()),
            load(directory / _MODEL_DIRECTORY),
            msgspec.convert(documents, dict[str, DocumentRecord]),
        )
    except _CORRUPTION_ERRORS as error:
        if isinstance(error, PermissionError):
            raise StorageError(f"cannot read {error.filename}: {error.strerror}") from error
        cause = f"the array {error} is missing" if isinstance(error, KeyError) else error
        raise StorageError(f"the index at {directory} is corrupt: {cause}") from error
    return contents, _compute_revision(config)


def _serialize_contents(contents: IndexContents) -> tuple[_SavedConfig, Arrays]:
    records, saved_ivfpq = contents.records, None
    arrays: Arrays = {"vectors": contents.vectors}
    arrays["texts"], arrays["text_offsets"] = records.texts.to_arrays()
    arrays["metadata"], arrays["metadata_offsets"] = records.metadata.to_arrays()
    arrays |= contents.inverted_index.get_arrays()
    if ivfpq := contents.ivfpq_index:
        saved_ivfpq = _SavedIVFPQ(ivfpq.probes, ivfpq.shortlist, ivfpq.recall)
        arrays["centroids"], arrays["codebook"] = ivfpq.centroids, ivfpq.codebook
        arrays["cells"], arrays["codes"] = ivfpq.cells, ivfpq.codes
    config = _SavedConfig(
        FORMAT_VERSION, records.next_id, records.fields, saved_ivfpq, contents.match_rules
    )
    return config, arrays


def _deserialize_contents(
    config: _SavedConfig,
    arrays: Arrays,
    ids: object,
    model: Model,
    documents: dict[str, DocumentRecord],
) -> IndexContents:
    if not isinstance(ids, list):
        raise ValueError(f"expected a list in {_IDS_FILE}, got {type(ids).__name__}")
    row_count, dimensions = shape = (len(ids), model.dimensions)
    vectors = arrays["vectors"]
    if vectors.dtype != np.float32 or vectors.shape != shape:
        raise ValueError(f"expected float32 vectors {shape}, got {vectors.dtype} {vectors.shape}")
    records = Records(
        validate_ids(ids),
        ByteStrings.from_arrays(arrays["texts"], arrays["text_offsets"], row_count),
        ByteStrings.from_arrays(arrays["metadata"], arrays["metadata_offsets"], row_count),
        config.next_id,
        config.metadata_fields,
    )
    if config.format_version == 1:
        inverted_index = build_inverted_index(list(map(records.get_text, range(row_count))))
    elif len(inverted_index := InvertedIndex.from_arrays(arrays)) != row_count:
        raise ValueError(f"expected keywords for {row_count} texts, got {len(inverted_index)}")
    ivfpq = None
    if saved := config.ivfpq:
        ivfpq = IVFPQIndex(
            centroids=arrays["centroids"],
            codebook=arrays["codebook"],
            cells=arrays["cells"],
            codes=arrays["codes"],
            probes=saved.probe_count,
            shortlist=saved.shortlist_size,
            recall=saved.recall,
        )
        if ivfpq.codes.shape != (code_shape := (row_count, -(-dimensions // 4))):
            raise ValueError(f"expected codes of shape {code_shape}, got {ivfpq.codes.shape}")
    return IndexContents(
        model, vectors, records, inverted_index, ivfpq, config.match_rules, documents
    )


def _compute_revision(config: dict[str, Any]) -> str:
    """Identify the saved contents, which `config` determines through its checksums."""
    return hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()


def _map_array(path: Path) -> NDArray[Any]:
    """Memory-map a C-contiguous array. If it is float32, check that its values are bounded."""
    # Read-only mode rejects a shape larger than the file, and reserves no memory for it.
    with np.errstate(over="raise"):
        array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    if not array.flags.c_contiguous or not array.flags.aligned:
        raise ValueError(f"expected {path.name} to be C-contiguous and aligned")
    if array.dtype == np.float32:
        values = array.reshape(-1)

        def check_range(start: int, stop: int) -> None:
            chunk = values[start:stop]
            if not -MAX_VECTOR_VALUE < chunk.min() <= chunk.max() < MAX_VECTOR_VALUE:
                raise ValueError(f"{path.name} holds NaN or a value beyond ±{MAX_VECTOR_VALUE:g}")

        run_parallel(check_range, split_range(values.size, values.size >> 18))
    return array
