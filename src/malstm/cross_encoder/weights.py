"""The cross-encoder's parameters, and how its outputs combine into one score."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.compute.int16_quantization import INT16_MAX, quantize_matrix
from malstm.text.tokenizer import BYTE_TOKEN_COUNT

type Halves = NDArray[np.float16]

FEATURE_COUNT = 6
OUTPUT_COUNT = 4
MAX_BLOCK_COUNT = 8
MAX_LAYER_SIZE = 4096

# Array name: its dtype, if not float16.
_DTYPES = {"embeddings": np.int8, "aliases": np.int32, "combination": np.float32}
_MATRICES = "projection", "lstm_input", "lstm_recurrent", "key", "compare", "hidden", "output"


@dataclass(frozen=True, eq=False, repr=False)
class CrossEncoderWeights:
    """The arrays of `reference.predict_pair`. There are `blocks` + 1 bidirectional LSTM layers.

    embeddings       (rows, embedding_size) int8, to be multiplied by `scales` (rows,)
    aliases          (token_count - rows,) int32: the row of each token after the first `rows`
    projection       (embedding_size, width), with `projection_bias` (width,)
    lstm_input       (blocks + 1, width, 4 * width): forward then backward gates, each i, f, g, o
    lstm_bias        (blocks + 1, 4 * width)
    lstm_recurrent   (blocks + 1, width, 2 * width): forward then backward rows
    norm_gain        (blocks + 1, width)
    key              (blocks, width, key_size)
    feature_weights  (blocks, FEATURE_COUNT)
    compare          (blocks, 4 * width + FEATURE_COUNT, width), with `compare_bias` (blocks, width)
    hidden           (6 * width, head_size), with `hidden_bias` (head_size,)
    output           (head_size, OUTPUT_COUNT), with `output_bias` (OUTPUT_COUNT,)
    combination      (4,) float32: the score's coefficients of the similarity, the duplicate
                     probability and the bi-encoder's cosine, then its intercept
    """

    embeddings: NDArray[np.int8]
    scales: Halves
    aliases: NDArray[np.int32]
    projection: Halves
    projection_bias: Halves
    lstm_input: Halves
    lstm_bias: Halves
    lstm_recurrent: Halves
    norm_gain: Halves
    key: Halves
    feature_weights: Halves
    compare: Halves
    compare_bias: Halves
    hidden: Halves
    hidden_bias: Halves
    output: Halves
    output_bias: Halves
    combination: NDArray[np.float32]

    def __post_init__(self) -> None:
        """Validate every array, because the kernel checks no bounds."""
        arrays = self.get_arrays()
        for name, rank in (("embeddings", 2), ("aliases", 1), ("key", 3), ("hidden_bias", 1)):
            if arrays[name].ndim != rank:
                raise ValueError(f"expected {name} to have {rank} axes, got {arrays[name].shape}")
        (row_count, embedding_size), head_size = self.embeddings.shape, len(self.hidden_bias)
        block_count, width, key_size = self.key.shape
        sizes = embedding_size, width, key_size, head_size
        if width % 2 or not 1 <= min(sizes) <= max(sizes) <= MAX_LAYER_SIZE:
            raise ValueError(
                f"expected (embedding_size, width, key_size, head_size) in [1, {MAX_LAYER_SIZE}] "
                f"and an even width, got {sizes}"
            )
        if not 1 <= block_count <= MAX_BLOCK_COUNT or row_count < BYTE_TOKEN_COUNT:
            raise ValueError(
                f"expected 1 to {MAX_BLOCK_COUNT} blocks and at least {BYTE_TOKEN_COUNT} "
                f"embeddings, got {block_count} and {row_count}"
            )
        expected_shapes = compute_shapes(row_count, block_count, *sizes)
        for name, array in arrays.items():
            dtype = np.dtype(_DTYPES.get(name, np.float16))
            shape = expected_shapes.get(name, array.shape)
            if (array.dtype, array.shape) != (dtype, shape):
                raise ValueError(
                    f"expected {name} to be {dtype} {shape}, got {array.dtype} {array.shape}"
                )
            if dtype.kind == "f" and not (np.abs(array) < 1000).all():
                raise ValueError(f"expected {name} to be within (-1000, 1000) and not NaN")
        if not ((self.aliases >= 0) & (self.aliases < row_count)).all():
            raise ValueError(f"expected aliases to be in [0, {row_count})")

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> CrossEncoderWeights:
        """The inverse of `get_arrays`. A missing or unknown name is a ValueError."""
        if differing := arrays.keys() ^ {field.name for field in fields(cls)}:
            raise ValueError(f"missing or unknown cross-encoder arrays: {sorted(differing)}")
        return cls(**arrays)

    @property
    def token_count(self) -> int:
        """The size of the vocabulary at training time; fine-tuning may have appended tokens."""
        return len(self.embeddings) + len(self.aliases)

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays by field name, which is also their key in a safetensors file."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def quantize(self) -> CrossEncoderWeights:
        """Round the matrices as the kernel does, after which the reference agrees with it."""
        matrices = {name: getattr(self, name).astype(np.float32) for name in _MATRICES}
        rounded = {name: quantize_matrix(matrix, INT16_MAX) for name, matrix in matrices.items()}
        halves = {name: matrix.astype(np.float16) for name, matrix in rounded.items()}
        return self.from_arrays(self.get_arrays() | halves)


def compute_shapes(
    row_count: int, block_count: int, embedding_size: int, width: int, key_size: int, head_size: int
) -> dict[str, tuple[int, ...]]:
    """Return the shape of every array but `aliases`."""
    layer_count = block_count + 1
    return {
        "embeddings": (row_count, embedding_size),
        "scales": (row_count,),
        "projection": (embedding_size, width),
        "projection_bias": (width,),
        "lstm_input": (layer_count, width, 4 * width),
        "lstm_bias": (layer_count, 4 * width),
        "lstm_recurrent": (layer_count, width, 2 * width),
        "norm_gain": (layer_count, width),
        "key": (block_count, width, key_size),
        "feature_weights": (block_count, FEATURE_COUNT),
        "compare": (block_count, 4 * width + FEATURE_COUNT, width),
        "compare_bias": (block_count, width),
        "hidden": (6 * width, head_size),
        "hidden_bias": (head_size,),
        "output": (head_size, OUTPUT_COUNT),
        "output_bias": (OUTPUT_COUNT,),
        "combination": (4,),
    }
