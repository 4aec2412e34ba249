"""The cost of rejecting oversized input, and how time and memory scale with input size.

python -m benchmarks.limits [rejections] [scaling]

Needs Linux and the files extra. Each measurement is of a new process, including start-up, on
generated files.
"""

import gzip
import json
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

from benchmarks.processes import run_python

MEGABYTE = 1_000_000
READ_PAIRS_SCRIPT = "import malstm, sys; malstm.read_pairs(sys.argv[1])"
TRAIN_WITH_VECTORS = "train pairs-300.csv --recipe paper --out m --vectors"

# Description: (command, expected substring of its error message).
OVERSIZED_INPUTS = {
    "A text of 15 million characters": ("embed long.txt", "limit of 1,000,000"),
    "A line that never ends": ("embed endless.txt.gz", "limit of 16,000,000"),
    "A quote that never closes": ("evaluate quote.csv", "close its quote"),
    "A JSON item that never ends": ("embed item.json", "limit of 16,000,000"),
    "Five million columns": ("evaluate wide.csv", "4,096 columns"),
    "A gzip file of 10 GB of rows": ("evaluate bomb.csv.gz", "times its size"),
    "A workbook that unpacks to 300 MB": ("evaluate bomb.xlsx", "times its size"),
    "A Parquet file of 100 million equal rows": ("embed bomb.parquet", "times its size"),
    "Word vectors in a gzip bomb": (f"{TRAIN_WITH_VECTORS} bomb.vec.gz", "times its size"),
    "Word vectors of a billion dimensions": (f"{TRAIN_WITH_VECTORS} wide.vec", "4096"),
    "A model's weights of 5 GB": ("score a b --model large", "limit of 4,000 MB"),
    "Weights that declare 4 TB": ("score a b --model declared", "corrupt"),
}

# Description: (command template, typical input size).
JOBS = {
    "`read_pairs`, rows": ("READ pairs-{}.csv", 50_000),
    "`score --pairs`, rows": ("score --pairs pairs-{}.csv", 50_000),
    "`embed` to .npy, rows": ("embed pairs-{}.csv --column a --out v.npy", 50_000),
    "`evaluate`, graded rows": ("evaluate pairs-{}.csv", 50_000),
    "`dedup`, rows": ("dedup pairs-{}.csv --column a --out kept.csv", 10_000),
    "`index`, rows": ("index pairs-{0}.csv --column a --out index-{0} --overwrite", 10_000),
    "`search` that index, 300 queries": (
        "search index-{} --queries pairs-300.csv --column b",
        10_000,
    ),
    "`train` for 2 epochs, rows": ("train pairs-{}.csv --epochs 2 --out model --overwrite", 2000),
    "`embed` one text, characters": ("embed text-{}.txt", 100_000),
}


def write_pairs() -> None:
    """Write pairs of ten Zipf-distributed vocabulary words and a copy with some replaced."""
    import numpy as np

    import malstm

    pieces = malstm.load().tokenizer.pieces
    words = np.array([p for p in pieces if p[0] == " " and p[1:].isalpha() and p.isascii()], object)
    weights, rng = 1 / np.arange(10, len(words) + 10), np.random.default_rng(0)
    a, replacements = rng.choice(words, (2, 500_000, 10), p=weights / weights.sum())
    keep_mask = rng.random(a.shape) < rng.random((len(a), 1))
    rows = zip(
        a.tolist(),
        np.where(keep_mask, a, replacements).tolist(),
        keep_mask.mean(axis=1),
        strict=True,
    )
    lines = [f"{''.join(x)[1:]},{''.join(y)[1:]},{score:.1f}\n" for x, y, score in rows]
    for size in (300, 2000, 10_000, 20_000, 50_000, 100_000, 500_000):
        Path(f"pairs-{size}.csv").write_text("a,b,score\n" + "".join(lines[:size]))
    for size in (300, 100_000, 1_000_000):
        Path(f"text-{size}.txt").write_text("".join(a[: size // 10].ravel())[:size])


def write_oversized_files() -> None:
    import pyarrow
    import pyarrow.parquet

    from malstm.persistence.model_files import BUNDLED_DIRECTORY

    Path("long.txt").write_text("word " * 3 * MEGABYTE)
    Path("endless.txt.gz").write_bytes(gzip.compress(os.urandom(MEGABYTE).hex().encode()) * 50)
    Path("quote.csv").write_text('a,b,score\n"One,two,1\n' + "Three,four,0\n" * 3 * MEGABYTE)
    Path("item.json").write_text('[{"text": [' + '"word",' * 5 * MEGABYTE)
    Path("wide.csv").write_text("a," * 5 * MEGABYTE)
    Path("bomb.csv.gz").write_bytes(gzip.compress("é,three,1\n".encode() * MEGABYTE) * 1000)
    with (
        zipfile.ZipFile("bomb.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/sharedStrings.xml", "w") as part,
    ):
        for _ in range(300):
            part.write(b" " * MEGABYTE)
    rows = pyarrow.table({"text": pyarrow.repeat("a", MEGABYTE).dictionary_encode()})
    with pyarrow.parquet.ParquetWriter("bomb.parquet", rows.schema) as writer:
        for _ in range(100):
            writer.write_table(rows)
    Path("bomb.vec.gz").write_bytes(gzip.compress((b"the" + b" 0.5" * 300 + b"\n") * 8000) * 1000)
    Path("wide.vec").write_text("1 1000000000\nthe 0.5")
    for name in ("large", "declared"):
        shutil.copytree(BUNDLED_DIRECTORY, name)
    os.truncate("large/model.safetensors", 5000 * MEGABYTE)
    array = {"dtype": "F32", "shape": [10**12], "data_offsets": [0, 4 * 10**12]}
    header = json.dumps({"weights.bias": array}).encode()
    Path("declared/model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)


def measure_command(command: str, expected_error: str = "") -> tuple[float, float, float]:
    """Return wall-clock seconds, CPU seconds and peak megabytes."""
    name, *options = command.split()
    program = (
        ["-c", READ_PAIRS_SCRIPT, *options]
        if name == "READ"
        else ["-m", "malstm", name, *options, "--quiet"]
    )
    return run_python(*program, expected_error=expected_error)[:3]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def measure_rejections() -> None:
    write_oversized_files()
    print_row("Rejection of", "Seconds", "Peak MB")
    for name, (command, expected_error) in OVERSIZED_INPUTS.items():
        seconds, _, peak_megabytes = measure_command(command, expected_error)
        print_row(name, f"{seconds:.1f}", f"{peak_megabytes:.0f}")


def measure_scaling() -> None:
    print_row("Job", "Sizes", "CPU seconds", "Peak MB")
    for name, (command, typical_size) in JOBS.items():
        measure_command(command.format(300))  # Compiles the kernels.
        sizes = (300, typical_size, 10 * typical_size)
        _, seconds, peaks = zip(
            *(measure_command(command.format(size)) for size in sizes), strict=True
        )
        print_row(
            name,
            format_values(sizes, ","),
            format_values(seconds, ".1f"),
            format_values(peaks, ".0f"),
        )


def format_values(values: Iterable[float], format_spec: str) -> str:
    return " / ".join(format(value, format_spec) for value in values)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        write_pairs()
        for part in sys.argv[1:] or ["rejections", "scaling"]:
            {"rejections": measure_rejections, "scaling": measure_scaling}[part]()
