"""Loading sentence-transformers teachers, and caching their embeddings on disk."""

import contextlib
import hashlib
import io
import json
import logging
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import normalize_l2
from malstm.errors import InputError, import_optional
from malstm.filesystem.atomic_writes import open_atomic_file
from malstm.filesystem.cache import get_cache_directory
from malstm.progress import log

type TeacherName = str | os.PathLike[str]  # a Hugging Face model name or a directory

SHARD_SIZE = 8192  # texts per cache file, which bounds the work that an interruption loses
_EXAMPLE_TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
_CORRUPT_NPY_ERRORS = OSError, ValueError, TypeError, EOFError, SyntaxError, TokenError


def validate_teacher_names(names: TeacherName | Sequence[TeacherName]) -> list[str]:
    """Return one or several `names` as a non-empty list of strings."""
    names = [names] if isinstance(names, str | os.PathLike) else names
    strings = [os.fspath(name) for name in names]
    if not (strings and all(strings)):
        raise InputError(f"expected a `teacher` such as {_EXAMPLE_TEACHER}, got {strings}")
    return strings


class Teacher:
    """A sentence-transformers model. It is loaded on first use, so a cached run never loads it."""

    def __init__(self, name: TeacherName) -> None:
        self.name = os.fspath(name)

    @cached_property
    def network(self) -> Any:
        sentence_transformers = import_optional("sentence_transformers", extra="teacher")
        show_progress = log.isEnabledFor(logging.INFO)
        try:
            with contextlib.nullcontext() if show_progress else _hide_progress_bars():
                return sentence_transformers.SentenceTransformer(self.name)
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot load the teacher {self.name}. Expected the directory or the Hugging Face "
                f"name of a sentence-transformers model. {error}"
            ) from error

    @cached_property
    def cache_key(self) -> str:
        """The name and, for a directory, its files' modification times: it may be retrained."""
        files = sorted(Path(self.name).rglob("*")) if Path(self.name).is_dir() else []
        return self.name + "".join(f" {file.stat().st_mtime_ns}" for file in files)

    def check_trainable(self) -> None:
        """Load the teacher, and raise `InputError` if it has no transformer layers to fine-tune."""
        if "attention_mask" not in self.network.preprocess(["a"]):
            raise InputError(
                f"expected a transformer as the teacher, but {self.name} is a static embedding "
                f"model. Try {_EXAMPLE_TEACHER}."
            )

    def autocast_bfloat16(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context that autocasts to bfloat16 if the hardware supports it natively."""
        torch = import_optional("torch", extra="teacher")
        device = self.network.device.type
        if device == "cuda":
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            is_native = device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
        return torch.autocast(device if is_native else "cpu", torch.bfloat16, enabled=is_native)

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return L2-normalized embeddings, (texts, dimensions)."""
        with self.autocast_bfloat16():
            embeddings = self.network.encode(list(texts), batch_size=64, show_progress_bar=False)
        return normalize_l2(embeddings)

    def encode_cached(self, texts: Sequence[str]) -> NDArray[np.float16]:
        """Return `encode(texts)` for one shard, cached under a hash of the teacher and `texts`."""
        key = hashlib.sha256(json.dumps([self.cache_key, list(texts)]).encode()).hexdigest()
        path = get_cache_directory("teachers") / f"{key[:32]}.npy"
        # A corrupt file either fails to parse, or lacks a unit vector for each text.
        with contextlib.suppress(*_CORRUPT_NPY_ERRORS):
            embeddings: NDArray[np.float16] = np.load(path, mmap_mode="r")
            squared_norms = np.vecdot(embeddings, embeddings, dtype=np.float32)
            if squared_norms.shape == (len(texts),) and np.allclose(squared_norms, 1, atol=0.005):
                return embeddings
        np.save(buffer := io.BytesIO(), self.encode(texts).astype(np.float16))
        with open_atomic_file(path) as file:
            file.write(buffer.getbuffer())
        return np.load(path, mmap_mode="r")


@contextlib.contextmanager
def _hide_progress_bars() -> Iterator[None]:
    """Hide the Hub's download bars and transformers' loading bars, then restore both settings."""
    hub_utils = import_optional("huggingface_hub.utils", extra="teacher")
    transformers_logging = import_optional("transformers.utils.logging", extra="teacher")
    previous_hook = transformers_logging.set_tqdm_hook(
        lambda create_bar, args, kwargs: create_bar(*args, **kwargs | {"disable": True})
    )
    try:
        with hub_utils.disable_progress_bars():
            yield
    finally:
        transformers_logging.set_tqdm_hook(previous_hook)
