"""The error that lower-precision arithmetic causes in the bundled model.

python -m benchmarks.rounding DATA_DIR

The int16 kernel runs unchanged. The other types are simulated in the reference implementation, in
their best case: only the hidden state is quantized, and only for the recurrent product.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

import malstm
from malstm.lstm import reference

PAIR_COUNT = 500
QUANTIZERS = {
    "bfloat16": lambda state: state.astype(bfloat16).astype(np.float64),
    "8-bit integers": lambda state: np.rint(state * 127) / 127,
}


def simulate_quantized_encoding(
    model: malstm.Model, texts: list[str], quantize: Callable
) -> np.ndarray:
    class QuantizingMatrix(np.ndarray):
        def __rmatmul__(self, state: np.ndarray) -> np.ndarray:
            return quantize(state) @ np.asarray(self)

    weights, tokens = model.weights, model.tokenizer.encode(texts)
    arrays = weights.get_arrays() | {"embeddings": weights.get_embeddings()}
    arrays["recurrent"] = weights.recurrent.view(QuantizingMatrix)
    return np.array(
        [reference.encode_sentence(arrays, tokens[row])[0] for row in range(len(texts))]
    )


def main(data_directory: Path) -> None:
    model, pairs = malstm.load(), malstm.read_pairs(data_directory / "stsb/sts-dev.csv")
    texts = pairs.a[:PAIR_COUNT] + pairs.b[:PAIR_COUNT]

    def compute_scores(embeddings: np.ndarray) -> np.ndarray:
        return model.distance_to_score(
            np.abs(embeddings[:PAIR_COUNT] - embeddings[PAIR_COUNT:]).sum(axis=1)
        )

    expected = simulate_quantized_encoding(model, texts, lambda state: state)
    simulated = {
        name: simulate_quantized_encoding(model, texts, quantize)
        for name, quantize in QUANTIZERS.items()
    }
    print("| Largest change in | a vector | a score |\n|---|---|---|")
    for name, embeddings in {"16-bit integers": model.encode(texts), **simulated}.items():
        max_errors = (
            np.abs(embeddings - expected).max(),
            np.abs(compute_scores(embeddings) - compute_scores(expected)).max(),
        )
        print(f"| {name} | {max_errors[0]:.1e} | {max_errors[1]:.1e} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
