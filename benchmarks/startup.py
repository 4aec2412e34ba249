"""Start-up time, and the memory needed to encode a million sentences. Needs Linux.

python -m benchmarks.startup DATA_DIR
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.inputs import splice_sentences
from benchmarks.processes import run_python

ENCODE_SCRIPT = """
import malstm.model, resource, sys
texts = [line[:-1] for line in open(sys.argv[1], encoding="utf-8")]
before = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
vectors = malstm.load().encode(texts)
print(round((resource.getrusage(0).ru_maxrss * 1024 - before - vectors.nbytes) / 1e6))
"""


def print_measurement(name: str, *arguments: object, repeats: int = 5, **environment: str) -> None:
    fastest = min(run_python(*arguments, **environment) for _ in range(repeats))
    print(f"| {name} | {fastest.seconds:.2f} s | {fastest.peak_megabytes:.0f} MB |", flush=True)


def main(data_directory: Path, working_directory: Path) -> None:
    score_command = "-m", "malstm", "score", "He is smart.", "A truly wise man."
    print_measurement("`import malstm`", "-c", "import malstm")
    print_measurement("`malstm --help`", "-m", "malstm", "--help")
    print_measurement(
        "`malstm score`, the first ever",
        *score_command,
        repeats=1,
        NUMBA_CACHE_DIR=str(working_directory / "cold"),
    )
    print_measurement("`malstm score`", *score_command)
    texts_path = working_directory / "texts.txt"
    texts_path.write_text(
        "\n".join([*splice_sentences(data_directory, "en", 1_000_000), ""]), encoding="utf-8"
    )
    overhead_megabytes = run_python("-c", ENCODE_SCRIPT, texts_path).output
    print(f"A million sentences need {overhead_megabytes} MB beyond libraries, input and output.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(directory))
