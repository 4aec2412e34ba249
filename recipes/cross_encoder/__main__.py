"""Train the cross-encoder for a bi-encoder.

python -m recipes.cross_encoder DATA_DIRECTORY WORK_DIRECTORY MODEL_DIRECTORY [SETTINGS_JSON]

A stage whose result is in WORK_DIRECTORY is skipped, so the command resumes after an interruption.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.numpy import save_file

import malstm
from recipes.cross_encoder import packaging, preparation, stages
from recipes.cross_encoder.settings import CPU_SETTINGS, Settings


def train_cross_encoder(
    data_directory: Path, work_directory: Path, model: malstm.Model, settings: Settings
) -> Path:
    """Run every stage, and return the path of the weights."""
    work_directory.mkdir(parents=True, exist_ok=True)
    preparation.prepare_corpus(data_directory, work_directory, settings.corpus_fraction)
    if not (work_directory / "bi_encoder.npz").exists():
        packaging.export_bi_encoder(model, work_directory)
    stages.run_stages(work_directory, settings)
    weights = packaging.finish_weights(model, work_directory, settings.name)
    path = work_directory / "cross_encoder.safetensors"
    save_file(weights.get_arrays(), path)
    return path


if __name__ == "__main__":
    data_directory, work_directory, model_directory = map(Path, sys.argv[1:4])
    defaults = Settings() if torch.cuda.is_available() else CPU_SETTINGS
    settings = replace(defaults, **json.loads(sys.argv[4] if sys.argv[4:] else "{}"))
    print(
        train_cross_encoder(data_directory, work_directory, malstm.load(model_directory), settings)
    )
