"""Atomic writes of the stages' results, whose presence marks a stage as finished."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


@contextmanager
def stage_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success."""
    temporary_path = path.with_name(f"partial-{path.name}")
    yield temporary_path
    temporary_path.replace(path)


def write_table(table: pa.Table, path: Path) -> None:
    with stage_file(path) as temporary_path:
        pq.write_table(table, temporary_path, compression="zstd")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(value: Any, path: Path) -> None:
    with stage_file(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")


def write_arrays(arrays: dict[str, np.ndarray], path: Path) -> None:
    with stage_file(path) as temporary_path:
        np.savez(temporary_path, **arrays)
