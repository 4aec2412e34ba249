"""Copying Parquet shards with an added column of embeddings."""

import contextlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from malstm.data.schema.column_names import make_names_unique
from malstm.data.table import Column
from malstm.distributed.dask_tasks import run_on_cluster
from malstm.errors import InputError, StorageError, import_optional
from malstm.filesystem.atomic_writes import open_atomic_file
from malstm.model import Model, Side, resolve_model
from malstm.progress import log
from malstm.search.shards import files

_INPUT_DIRECTORY_KEY = "input_directory"  # relative to the output directory; absent in malstm 0.1


def embed_shards(
    source: files.StrPath,
    out: files.StrPath,
    model: Model | None = None,
    *,
    column: Column | Sequence[Column] | None = None,
    side: Side = "document",
    scheduler: str | None = None,
) -> list[Path]:
    """Write each shard to the same relative path in `out`, with a last column of embeddings.

    Shards that are up to date are skipped. If `source` is a directory, the outputs of shards that
    have since been deleted from it are deleted too.
    """
    model, shards = resolve_model(model), files.find_shards(source)
    input_path, output_directory = Path(source).resolve(), Path(out).resolve()
    input_directory = input_path if input_path.is_dir() else input_path.parent
    if output_directory.is_relative_to(input_path) or output_directory == input_directory:
        raise InputError(f"{out} is, or is inside, the input directory; choose another")
    text_column = files.resolve_text_column(shards, column)
    job = _EmbeddingJob(model, side, text_column, input_directory, output_directory)
    pending_shards = [shard for shard in shards if not job.is_up_to_date(shard)]
    outputs = list(map(job.get_output_path, shards))
    stale_outputs = job.find_stale_outputs(outputs) if input_path.is_dir() else []
    list(run_on_cluster(job, pending_shards, len(shards), scheduler))
    for path in stale_outputs:
        path.unlink()
        log.info(f"deleted {path}, whose input shard no longer exists")
    return outputs


@dataclass(frozen=True)
class _EmbeddingJob:
    model: Model
    side: Side
    column: files.TextColumn
    input_directory: Path
    output_directory: Path

    def get_output_path(self, shard: Path) -> Path:
        return self.output_directory / shard.relative_to(self.input_directory)

    def is_up_to_date(self, shard: Path) -> bool:
        if not (output := self.get_output_path(shard)).exists():
            return False
        if provenance := _try_read_provenance(output):
            provenance.pop(_INPUT_DIRECTORY_KEY, None)  # moving the input changes no embedding
            return provenance == self._build_provenance(shard)
        raise StorageError(
            f"{output} exists and is not a shard that malstm embedded, so it was not modified. "
            "Choose a new directory"
        )

    def find_stale_outputs(self, outputs: Collection[Path]) -> list[Path]:
        """Return the shards, other than `outputs`, that were embedded from `input_directory`."""
        expected = set(outputs)
        existing = set(files.list_shards(self.output_directory))
        if existing <= expected:
            return []
        origins = {
            path: provenance.get(_INPUT_DIRECTORY_KEY)
            for path in sorted(existing)
            if not path.is_relative_to(self.input_directory)
            and (provenance := _try_read_provenance(path))
        }
        # If the origin of a current output no longer exists, the input directory was moved.
        own_origins = {self._get_origin()} | {
            origin
            for path, origin in origins.items()
            if path in expected and origin and not (self.output_directory / origin).exists()
        }
        unexpected = {path: origin for path, origin in origins.items() if path not in expected}
        stale_outputs = []
        for path, origin in unexpected.items():
            if origin is None:
                raise StorageError(
                    f"{path} has no input shard in {self.input_directory}, and does not record "
                    "where it came from. Delete it, or choose a new output directory"
                )
            if origin in own_origins:
                stale_outputs.append(path)
        if other_count := len(unexpected) - len(stale_outputs):
            log.warning(
                f"{self.output_directory} also holds {other_count:,} shards of other inputs"
            )
        return stale_outputs

    def __call__(self, shard: Path) -> None:
        arrow = import_optional("pyarrow", extra="files")
        parquet = import_optional("pyarrow.parquet", extra="files")
        provenance = self._build_provenance(shard) | {_INPUT_DIRECTORY_KEY: self._get_origin()}
        schema, dimensions = files.read_schema(shard), self.model.dimensions
        metadata = (schema.metadata or {}) | {files.PROVENANCE_KEY: json.dumps(provenance)}
        vector_field = arrow.field(provenance["vector"], arrow.list_(arrow.float32(), dimensions))
        schema = schema.append(vector_field).with_metadata(metadata)
        with (
            open_atomic_file(self.get_output_path(shard), [shard]) as file,
            # Floats seldom repeat, and trying dictionary encoding takes longer than inference.
            parquet.ParquetWriter(file, schema, use_dictionary=False) as writer,
        ):
            for batch, texts in files.iter_text_batches(shard, self.column):
                values = self.model.encode(texts, side=self.side).ravel()
                vectors = arrow.FixedSizeListArray.from_arrays(values, dimensions)
                writer.write_batch(arrow.record_batch([*batch.columns, vectors], schema=schema))

    def _build_provenance(self, shard: Path) -> dict[str, Any]:
        return {
            "stamp": files.compute_shard_digest(shard),
            "source": files.describe_embedding_source(self.model, self.side, self.column),
            "column": self.column,
            "vector": make_names_unique([*files.read_schema(shard).names, "vector"])[-1],
        }

    def _get_origin(self) -> str:
        """Return `input_directory`, relative to `output_directory` if they share a drive."""
        with contextlib.suppress(ValueError):
            return self.input_directory.relative_to(self.output_directory, walk_up=True).as_posix()
        return self.input_directory.as_posix()


def _try_read_provenance(path: Path) -> dict[str, Any]:
    try:
        return files.read_provenance(path)
    except InputError:
        return {}
