"""Training state on disk, so that repeating an interrupted command resumes it."""

import contextlib
import hashlib
import json
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm import __version__
from malstm.filesystem.atomic_writes import open_atomic_file, remove_abandoned_staging
from malstm.progress import log

# One record per epoch, with the keys epoch, steps, loss, gradient (mean L2 norm) and validation.
type History = list[dict[str, float]]
_CRC_BYTES = 4


class Checkpoint:
    """A file in `directory` for the job that `identity` describes. A None `directory` disables it.

    `identity` must hold every input of the job, as values and never as paths. Its hash is the file
    name, so a different job never resumes from it. The file holds the arrays' bytes, the history as
    JSON, and a CRC-32.
    """

    def __init__(self, directory: str | os.PathLike[str] | None, *identity: object) -> None:
        self.directory = directory
        serialized = json.dumps([__version__, *identity], default=_to_json) if directory else ""
        self._key = hashlib.sha256(serialized.encode()).hexdigest()[:32]

    def derive_checkpoint(self, *identity: object) -> Checkpoint:
        """Return the checkpoint of a stage of this job that also depends on `identity`."""
        return Checkpoint(self.directory, self._key, *identity)

    def save(self, arrays: Sequence[NDArray[Any]], history: History) -> None:
        if not self.directory:
            return
        with open_atomic_file(self._path) as file:
            crc = 0
            for chunk in chain((a.tobytes() for a in arrays), [json.dumps(history).encode()]):
                file.write(chunk)
                crc = zlib.crc32(chunk, crc)
            file.write(crc.to_bytes(_CRC_BYTES))

    def restore(self, arrays: Sequence[NDArray[Any]]) -> History | None:
        """Fill `arrays` in place and return the history; None if the file is absent or corrupt."""
        if not (self.directory and self._path.exists()):
            return None
        content = memoryview(self._path.read_bytes())
        content, crc = content[:-_CRC_BYTES], content[-_CRC_BYTES:]
        if not content or zlib.crc32(content) != int.from_bytes(crc):
            log.warning("The checkpoint %s is corrupt (CRC mismatch); recomputing it.", self._path)
            return None
        for array in arrays:
            array[...] = np.frombuffer(content, array.dtype, array.size).reshape(array.shape)
            content = content[array.nbytes :]
        history: History = json.loads(bytes(content))
        return history

    @property
    def _path(self) -> Path:
        return Path(self.directory or "", f"{self._key}.checkpoint")


def _to_json(value: Any) -> Any:
    """Serialize an array or object by its full content, because `repr` can truncate."""
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
    if isinstance(value, np.generic):
        return value.item()
    return [getattr(value, f.name) for f in fields(value)] if is_dataclass(value) else vars(value)


NO_CHECKPOINT = Checkpoint(None)


@contextlib.contextmanager
def manage_checkpoint_directory(output_directory: Path) -> Iterator[Path]:
    """Yield `<output_directory>.checkpoints`, and delete its checkpoints if the block succeeds."""
    directory = Path(f"{output_directory.resolve()}.checkpoints")
    yield directory
    for path in directory.glob("[0-9a-f]" * 32 + ".checkpoint"):
        path.unlink()
    remove_abandoned_staging(directory)
    with contextlib.suppress(OSError):
        directory.rmdir()
