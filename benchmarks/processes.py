"""Running Python in a subprocess, to completion or as a server. Needs Linux."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

# On Linux a child inherits its parent's peak RSS, so a small launcher process spawns it.
_LAUNCHER_SCRIPT = """
import os, sys, time
start = time.perf_counter()
child = os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ)
_, status, usage = os.wait4(child, 0)
cpu_seconds = usage.ru_utime + usage.ru_stime
print(time.perf_counter() - start, cpu_seconds, usage.ru_maxrss * 1.024e-3, file=sys.stderr)
sys.exit(bool(status))
"""


class ProcessResult(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    output: str


def run_python(*arguments: object, expected_error: str = "", **environment: str) -> ProcessResult:
    """The process must succeed or, given `expected_error`, fail with a message containing it."""
    command = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, *map(str, arguments)]
    with tempfile.TemporaryFile() as output:
        process = subprocess.run(
            command, stdout=output, stderr=subprocess.PIPE, env=os.environ | environment, text=True
        )
        if (
            bool(process.returncode) != bool(expected_error)
            or expected_error not in process.stderr
            or "Traceback" in process.stderr
        ):
            raise SystemExit(f"{arguments} exited with:\n{process.stderr}")
        output.seek(0)
        seconds, cpu_seconds, peak_megabytes = map(float, process.stderr.split()[-3:])
        return ProcessResult(
            seconds, cpu_seconds, peak_megabytes, output.read(1000).decode(errors="replace").strip()
        )


@contextmanager
def run_server(*arguments: str) -> Iterator[tuple[str, int]]:
    """Run a server module, and yield its URL and process id."""
    command = [sys.executable, "-m", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving at"))
            yield line.split()[-1], process.pid
        finally:
            process.terminate()
