"""Kernel compilation: lazy, without the GIL, and cached on disk."""

import contextlib
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

# `_nrt=False` drops reference counting, so kernels cannot allocate: callers pass buffers in.
_NUMBA_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


class _KernelCache(FunctionCache):
    """Numba's disk cache, with faster loading and with I/O errors ignored."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base method first imports Numba's compiler and SciPy, which cached code never uses.
        with contextlib.suppress(OSError):
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # such as a full disk; the kernel still runs
            super().save_overload(sig, data)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. Kernels do no bounds checks; their callers must."""
    # Numba invalidates its cache only when the function's own file changes, but keys it by name.
    digest = _compute_source_digest(Path(function.__code__.co_filename).parent)
    function.__qualname__ += f"_{digest:08x}"
    dispatcher = njit(**_NUMBA_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no writable cache: compile in each process
        dispatcher._cache = _KernelCache(function)
    return dispatcher


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    options: dict[str, Any] = {**_NUMBA_OPTIONS, "no_cpython_wrapper": True}
    return njit(**options)(function)


@cache
def _compute_source_digest(directory: Path) -> int:
    """Return a checksum of the source files that a kernel in `directory` may compile in.

    Those are its own package, this package, and the activation functions in lstm/tape.py.
    """
    compute_directory = Path(__file__).parent
    files = {*directory.glob("*.py"), *compute_directory.glob("*.py")}
    files.add(compute_directory.parent / "lstm" / "tape.py")
    return zlib.crc32(b"".join(file.read_bytes() for file in sorted(files)))
