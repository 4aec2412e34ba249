"""Adadelta and Adam with gradient clipping. Embedding rows absent from a batch are not updated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel
from malstm.compute.loops import compute_sum_of_squares, elementwise
from malstm.compute.matrices import Floats, allocate_aligned, choose_thread_count
from malstm.compute.simd import Vector, get_view
from malstm.compute.threads import run_parallel, split_range
from malstm.errors import TrainingError
from malstm.lstm.trainable import Gradients

_RHO, _ADADELTA_EPSILON = 0.95, 1e-6  # as in the paper's reference implementation
_BETA1, _BETA2, _ADAM_EPSILON = 0.9, 0.999, 1e-8
_SINGLE_ROW = np.zeros(1, np.int32)
_OPERATIONS_PER_UPDATE = 40  # the memory-bound update of one weight, in multiplications


@dataclass(frozen=True)
class OptimizerSettings:
    name: Literal["adadelta", "adam"] = "adam"
    learning_rate: float | None = None  # by default 1 for Adadelta and 0.001 for Adam
    embedding_rate_multiplier: float = (
        1.0  # learning-rate multiplier of the sparsely updated embeddings
    )
    max_gradient_norm: float = 1.25  # the maximum global L2 norm of the gradient


class Optimizer:
    """Updates each encoder's parameters in place."""

    def __init__(
        self, parameter_groups: Sequence[dict[str, Floats]], settings: OptimizerSettings
    ) -> None:
        self.parameter_groups = parameter_groups
        self.settings = settings
        self.steps = 0
        self.moments = [
            {name: allocate_aligned((2, *array.shape)) for name, array in parameters.items()}
            for parameters in parameter_groups
        ]
        for moments in self.moments:
            for array in moments.values():
                array.fill(0)

    def step(self, gradients: Sequence[Gradients], learning_rate_scale: float = 1.0) -> float:
        """Apply one update, and return the global gradient norm before clipping."""
        settings = self.settings
        flat_gradients = [
            values.reshape(1, -1) for group in gradients for values, _ in group.values()
        ]
        gradient_norm = math.sqrt(sum(map(_compute_squared_norm, flat_gradients)))
        if not math.isfinite(gradient_norm):
            raise TrainingError(
                f"training diverged at step {self.steps + 1}: the gradient norm is "
                f"{gradient_norm}. Reduce `learning_rate`."
            )
        self.steps += 1
        is_adam = settings.name == "adam"
        learning_rate = learning_rate_scale * (
            settings.learning_rate or (0.001 if is_adam else 1.0)
        )
        if is_adam:
            learning_rate *= math.sqrt(1 - _BETA2**self.steps) / (1 - _BETA1**self.steps)
        clip_scale = settings.max_gradient_norm / max(gradient_norm, settings.max_gradient_norm)
        for parameters, moments, group in zip(
            self.parameter_groups, self.moments, gradients, strict=True
        ):
            for name, (values, rows) in group.items():
                if rows is None:
                    values, rows = values.reshape(1, -1), _SINGLE_ROW
                shape = (-1, values.shape[1])
                arrays = parameters[name].reshape(shape), moments[name].reshape(shape), values, rows
                multiplier = settings.embedding_rate_multiplier if name == "embeddings" else 1
                hyperparameters = is_adam, learning_rate * multiplier
                ranges = split_range(
                    len(rows), choose_thread_count(_OPERATIONS_PER_UPDATE * values.size)
                )
                run_parallel(
                    _update_rows,
                    [(*arrays, *hyperparameters, clip_scale, *row_range) for row_range in ranges],
                )
        return gradient_norm


@elementwise
def _apply_adam(
    weight: Vector,
    mean: Vector,
    mean_square: Vector,
    gradient: Vector,
    learning_rate: Vector,
    clip_scale: Vector,
) -> Sequence[Vector]:
    gradient = gradient * clip_scale
    mean = mean * _BETA1 + gradient * (1 - _BETA1)
    mean_square = mean_square * _BETA2 + gradient * gradient * (1 - _BETA2)
    return weight - learning_rate * mean / (mean_square.sqrt() + _ADAM_EPSILON), mean, mean_square


@elementwise
def _apply_adadelta(
    weight: Vector,
    mean_square_delta: Vector,
    mean_square: Vector,
    gradient: Vector,
    learning_rate: Vector,
    clip_scale: Vector,
) -> Sequence[Vector]:
    gradient = gradient * clip_scale
    mean_square = mean_square * _RHO + gradient * gradient * (1 - _RHO)
    delta = (
        gradient
        * ((mean_square_delta + _ADADELTA_EPSILON) / (mean_square + _ADADELTA_EPSILON)).sqrt()
    )
    return (
        weight - learning_rate * delta,
        mean_square_delta * _RHO + delta * delta * (1 - _RHO),
        mean_square,
    )


@kernel
def _update_rows(
    weights: Floats,
    moments: Floats,
    gradient: Floats,
    rows: NDArray[np.int32],
    is_adam: bool,
    learning_rate: float,
    clip_scale: float,
    start: int,
    stop: int,
) -> None:
    for index in range(start, stop):
        row = rows[index]
        state = (
            get_view(weights, row, 0),
            get_view(moments, row, 0),
            get_view(moments, len(weights) + row, 0),
        )
        inputs = (*state, get_view(gradient, index, 0), learning_rate, clip_scale)
        if is_adam:
            _apply_adam(weights.shape[1], state, inputs)
        else:
            _apply_adadelta(weights.shape[1], state, inputs)


@kernel
def _compute_squared_norm(values: Floats) -> float:
    """Return the sum of squares of `values` (1, n). BLAS threads would oversubscribe the CPU."""
    return compute_sum_of_squares(values.shape[1], get_view(values, 0, 0))
