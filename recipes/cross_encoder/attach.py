"""Save a bi-encoder with a trained cross-encoder.

python -m recipes.cross_encoder.attach WEIGHTS MODEL_DIRECTORY OUTPUT_DIRECTORY [EMBEDDING_WEIGHT]

The combined score is calibrated on examples/pairs.csv, with random pairings as unrelated.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import malstm
from malstm.cross_encoder.weights import CrossEncoderWeights
from malstm.heads.blend import Blend
from malstm.training.heads.blend import calibrate_blend

_GRADED_FILE = Path(__file__).parents[2] / "examples" / "pairs.csv"
_GRADE_SCALE = (1, 5)
_UNRELATED_PAIR_COUNT = 100


def attach_cross_encoder(
    model: malstm.Model, weights: CrossEncoderWeights, embedding_weight: float = 0.0
) -> malstm.Model:
    graded = malstm.read_pairs(_GRADED_FILE)
    rows = np.random.default_rng(0).permutation(len(graded))
    first, second = (graded.take(rows[i::2][:_UNRELATED_PAIR_COUNT]) for i in (0, 1))
    grades = np.append(np.asarray(graded.scores), [_GRADE_SCALE[0]] * len(first))
    labels = np.interp(grades, _GRADE_SCALE, model.scale)
    model = replace(model, cross_encoder=weights, blend=Blend(embedding_weight))
    return calibrate_blend(model, malstm.Pairs(graded.a + first.a, graded.b + second.b, labels))


if __name__ == "__main__":
    weights_path, model_directory, output_directory, *options = sys.argv[1:]
    weights = CrossEncoderWeights.from_arrays(load_file(weights_path))
    model = attach_cross_encoder(malstm.load(model_directory), weights, *map(float, options))
    model.save(output_directory)
