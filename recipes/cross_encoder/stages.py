"""Run the stages that need only the work directory, skipping those whose result exists.

python -m recipes.cross_encoder.stages WORK_DIRECTORY SETTINGS_JSON [RESULT ...]

This runs on a GPU machine with Python 3.12 or later, and of malstm imports only
`cross_encoder/spelling.py`. Each language's examples and labels may be made concurrently.
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from recipes.cross_encoder import examples, training
from recipes.cross_encoder.settings import LANGUAGES, Settings


def collect_pairs(work_directory: Path, language: str, settings: Settings) -> None:
    from recipes.cross_encoder import generation  # importing transformers takes seconds

    generation.collect_pairs(work_directory, language, settings)


def label_pairs(work_directory: Path, language: str, settings: Settings) -> None:
    from recipes.cross_encoder import heuristics, teachers

    module = teachers if language in settings.teachers else heuristics
    module.label_pairs(work_directory, language, settings)


def run_stages(work_directory: Path, settings: Settings, results: Sequence[str] = ()) -> None:
    """Make the files named in `results`, by default all of them."""
    torch.set_float32_matmul_precision("high")
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles a kernel for every new shape
    stages: dict[str, Callable[[Path], None]] = {}
    for language in LANGUAGES:
        for name, stage in (
            ("pairs.parquet", collect_pairs),
            ("examples.npz", examples.prepare_examples),
            ("labels.npz", label_pairs),
        ):
            stages[f"{language}_{name}"] = partial(stage, language=language, settings=settings)
    stages["validation.parquet"] = training.write_validation_pairs
    stages[f"{settings.name}.npz"] = partial(training.train_student, settings=settings)
    for name in results or stages:
        if not (work_directory / name).exists():
            start = time.time()
            stages[name](work_directory)
            print(f"wrote {name} in {time.time() - start:.0f} s", flush=True)


if __name__ == "__main__":
    run_stages(Path(sys.argv[1]), Settings(**json.loads(sys.argv[2])), sys.argv[3:])
