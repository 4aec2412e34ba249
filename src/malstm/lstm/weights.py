"""An encoder's weight arrays, their validation and their initialization."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from malstm.compute.int16_quantization import INT16_MAX, PackedMatrix, pack_matrix, quantize_matrix

GATES = ("input", "forget", "candidate", "output")  # their order along each axis of 4 * hidden
Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """A unidirectional or bidirectional LSTM, and the pooling of its states into one vector.

    With no `projection` the vector is the last state, as in the paper. With one, pooling is
    "gated": the states scale each token's embedding, and the vector is an L2-normalized
    projection of [the scaled embeddings' sum / sqrt(tokens), the mean state, the last state].

    embeddings  (vocabulary, width), float32, or int8 to be multiplied by `scales` (vocabulary,)
    input       (inputs, directions * 4 * hidden); reads an embedding's first `inputs` columns
    bias        (directions * 4 * hidden,)
    recurrent   (directions * hidden, 4 * hidden)
    gate        (directions * hidden, groups); column j scales embedding columns j, j + groups, ...
    gate_bias   (groups,)
    projection  (width + 2 * directions * hidden, dimensions)
    """

    embeddings: NDArray[np.float32] | NDArray[np.int8]
    input: Floats
    bias: Floats
    recurrent: Floats
    gate: Floats | None = None
    gate_bias: Floats | None = None
    projection: Floats | None = None
    scales: Floats | None = None

    def __post_init__(self) -> None:
        """Validate every shape and dtype, since the kernels do no bounds checks."""
        arrays = self.get_arrays()
        for name, array in arrays.items():
            ndim = 1 if name in ("bias", "gate_bias", "scales") else 2
            dtype = np.int8 if name == "embeddings" and self.scales is not None else np.float32
            if array.ndim != ndim or array.dtype != dtype or not array.size:
                raise ValueError(
                    f"expected {name} to be {ndim}-dimensional {np.dtype(dtype)} and not empty, "
                    f"got {array.dtype} {array.shape}"
                )
            if dtype is np.float32 and not -1e6 < array.min() <= array.max() < 1e6:
                raise ValueError(f"expected {name} to be within ±1e6, got NaN or a larger value")
        if self.hidden_size < 1 or self.directions not in (1, 2):
            raise ValueError(
                f"expected recurrent to have shape (directions * hidden, 4 * hidden) "
                f"with 1 or 2 directions, got {self.recurrent.shape}"
            )
        state_size, width = self.directions * self.hidden_size, self.embeddings.shape[1]
        expected = {
            "input": (min(len(self.input), width), 4 * state_size),
            "bias": (4 * state_size,),
            "recurrent": (state_size, 4 * self.hidden_size),
        }
        if self.scales is not None:
            expected["scales"] = (len(self.embeddings),)
        if arrays.keys() & {"gate", "gate_bias", "projection"}:
            gate_count = int(np.gcd(width, 1 if self.gate is None else self.gate.shape[1]))
            expected["gate"], expected["gate_bias"] = (state_size, gate_count), (gate_count,)
            expected["projection"] = (width + 2 * state_size, self.dimensions)
        for name, shape in expected.items():
            actual = arrays[name].shape if name in arrays else None
            if actual != shape:
                raise ValueError(f"expected {name} to have shape {shape}, got {actual}")

    @property
    def hidden_size(self) -> int:
        return self.recurrent.shape[1] // 4

    @property
    def directions(self) -> int:
        return len(self.recurrent) // self.hidden_size

    @property
    def pooling(self) -> Literal["last", "gated"]:
        return "last" if self.projection is None else "gated"

    @property
    def dimensions(self) -> int:
        """The size of a sentence embedding."""
        return len(self.recurrent) if self.projection is None else self.projection.shape[1]

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays that are not None, by field name."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in arrays.items() if array is not None}

    def get_embeddings(self, ids: NDArray[np.integer] | slice = slice(None)) -> Floats:
        """Return the token embeddings of `ids` as float32, dequantized if necessary."""
        rows = self.embeddings[ids].astype(np.float32, copy=False)
        return rows if self.scales is None else rows * self.scales[ids, None]

    def quantize(self) -> Weights:
        """Return a copy with int8 embeddings and int16-representable matrices.

        It is a quarter of the size and twice as fast; see `compute.int16_quantization`.
        """
        embeddings, arrays = self.get_embeddings(), self.get_arrays()
        scales = np.abs(embeddings).max(axis=1).clip(1e-12) / np.float32(127)
        rounded = np.rint(embeddings / scales[:, None]).astype(np.int8)
        matrices = {
            name: quantize_matrix(*operands).reshape(arrays[name].shape)
            for name, operands in self._get_product_operands().items()
        }
        return replace(self, embeddings=rounded, scales=scales, **matrices)

    def pack_matrices(self) -> dict[str, PackedMatrix]:
        """Return every matrix packed as int16 if all are quantized, and otherwise {}."""
        if self.scales is None:
            return {}
        operands = self._get_product_operands()
        matrices = {
            name: matrix for name, operand in operands.items() if (matrix := pack_matrix(*operand))
        }
        return matrices if len(matrices) == len(operands) else {}

    def _get_product_operands(self) -> dict[str, tuple[Floats, int]]:
        """Return each product's right operand and the largest integer in its left operand."""
        by_direction = self.recurrent.reshape(self.directions, self.hidden_size, -1)
        pooling = {
            name: (array, INT16_MAX)
            for name, array in self.get_arrays().items()
            if name in ("gate", "projection")
        }
        return {"input": (self.input, 128), "recurrent": (by_direction, INT16_MAX), **pooling}


def initialize_weights(
    embeddings: Floats,
    rng: np.random.Generator,
    *,
    hidden: int,
    directions: int = 1,
    inputs: int | None = None,
    groups: int | None = None,
    dimensions: int | None = None,
    forget_bias: float = 2.5,
) -> Weights:
    """Return small random weights. The large `forget_bias` makes the cell retain its state.

    Passing `groups` and `dimensions` selects gated pooling, which is initially a plain sum.
    """

    def sample_normal(standard_deviation: float, *shape: int) -> Floats:
        return rng.normal(0, standard_deviation, shape).astype(np.float32)

    width, state_size = embeddings.shape[1], directions * hidden
    inputs = inputs or width
    bias = np.zeros((directions, 4, hidden), np.float32)
    bias[:, GATES.index("forget")] = forget_bias
    weights = Weights(
        embeddings,
        input=sample_normal(inputs**-0.5, inputs, 4 * state_size),
        bias=bias.ravel(),
        recurrent=sample_normal(0.5 * hidden**-0.5, state_size, 4 * hidden),
    )
    if groups is None or dimensions is None:
        return weights
    return replace(
        weights,
        gate=sample_normal(0.02, state_size, groups),
        gate_bias=np.ones(groups, np.float32),
        projection=sample_normal(0.005, width + 2 * state_size, dimensions)
        + np.pad(np.eye(width, dimensions, dtype=np.float32), ((0, 2 * state_size), (0, 0))),
    )
