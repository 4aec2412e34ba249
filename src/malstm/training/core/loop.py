"""The training loop that every recipe uses."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from malstm.compute.matrices import Floats
from malstm.errors import TrainingError
from malstm.lstm.trainable import Differentiable
from malstm.progress import log, report_progress
from malstm.text.tokens import Tokens
from malstm.training.core.checkpoints import NO_CHECKPOINT, Checkpoint, History
from malstm.training.core.optimizers import Optimizer, OptimizerSettings

_CHECKPOINT_SECONDS = 2  # the minimum interval between checkpoints
_MIN_TRAINING_TO_SAVE_RATIO = (
    20  # the minimum ratio of training time to checkpoint time, for slow disks
)
_WARMUP_FRACTION = 0.03
_MAX_WEIGHT = 1000


class TrainingBatch(NamedTuple):
    """The first `query_count` texts use the query encoder, and the rest the document encoder."""

    tokens: Tokens
    query_count: int
    loss: Callable[[Floats], tuple[float, Floats]]  # embeddings -> (loss, gradient)


class Task(Protocol):
    """A source of batches. All randomness must come from `rng`, so that a run can be resumed."""

    @property
    def steps(self) -> int:
        """The number of batches in an epoch."""
        ...

    def iter_batches(self, rng: np.random.Generator) -> Iterator[TrainingBatch]: ...


class Validation(NamedTuple):
    name: str
    compute_metric: Callable[[], float]  # with the encoders' current weights; higher is better


@dataclass(frozen=True)
class Schedule:
    epochs: int
    early_stopping_epochs: int | None = (
        None  # early stopping: epochs without a better validation metric
    )
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    decay: bool = False  # linear learning-rate warmup over 3% of steps, then linear decay to 0
    seed: int = 0


@np.errstate(over="ignore", invalid="ignore")  # divergence raises `TrainingError` instead
def fit_encoders(
    encoders: Sequence[Differentiable],
    task: Task,
    schedule: Schedule,
    validation: Validation | None = None,
    checkpoint: Checkpoint = NO_CHECKPOINT,
    stage: str = "training",
) -> History:
    """Train one encoder (tied) or two in place, and restore the weights of the best epoch.

    Epoch 0 of the history is the initial weights, which are kept if no epoch improves on them.
    The identity of `checkpoint` must cover the task, the validation set and any frozen weights.
    """
    optimizer = Optimizer([encoder.parameters for encoder in encoders], schedule.optimizer)
    weights = [array for encoder in encoders for array in encoder.parameters.values()]
    best_weights = [array.copy() for array in weights] if validation else []
    moments = [array for group in optimizer.moments for array in group.values()]
    state = [*weights, *best_weights, *moments]

    checkpoint = checkpoint.derive_checkpoint(stage, schedule, weights)
    if history := checkpoint.restore(state):
        log.info("Resuming %s after epoch %d.", stage, len(history) - 1)
    else:
        history = [{"epoch": 0, "steps": 0, **_run_validation(validation)}]
    optimizer.steps = int(history[-1]["steps"])
    next_checkpoint_time = time.monotonic() + _CHECKPOINT_SECONDS
    total_steps = schedule.epochs * task.steps

    while not _should_stop(history, schedule):
        epoch, totals, status = len(history), np.zeros(2), _format_status(history, validation)
        for index, batch in enumerate(
            task.iter_batches(np.random.default_rng([schedule.seed, epoch]))
        ):
            step = (epoch - 1) * task.steps + index
            scale = _compute_learning_rate_scale(step, total_steps) if schedule.decay else 1
            totals += _train_step(encoders, optimizer, batch, scale)
            if index % 16 == 0:
                report_progress(stage, step, total_steps, status)
        _check_divergence(weights, epoch)
        loss, gradient_norm = (totals / task.steps).tolist()
        record = {"epoch": epoch, "steps": optimizer.steps, "loss": loss, "gradient": gradient_norm}
        history.append(record | _run_validation(validation))
        if validation and find_best_epoch(history) == epoch:
            _copy_arrays(weights, best_weights)
        if (now := time.monotonic()) > next_checkpoint_time:
            checkpoint.save(state, history)
            save_seconds = time.monotonic() - now
            next_checkpoint_time = now + max(
                _CHECKPOINT_SECONDS, _MIN_TRAINING_TO_SAVE_RATIO * save_seconds
            )
    if validation:
        _copy_arrays(best_weights, weights)
    report_progress(stage, optimizer.steps, optimizer.steps, _format_status(history, validation))
    return history


def find_best_epoch(history: History) -> int:
    """Return the first epoch with the highest validation metric, or the last if none has one."""
    metrics = [record.get("validation", -math.inf) for record in history]
    return metrics.index(max(metrics)) if max(metrics) > -math.inf else len(history) - 1


def encode_tokens(encoder: Differentiable, tokens: Tokens, batch_size: int = 1024) -> Floats:
    """Return the embeddings of `tokens` from a trainable encoder, for validation and mining."""
    batches = np.array_split(np.arange(len(tokens)), 1 + len(tokens) // batch_size)
    return np.concatenate([encoder.forward(tokens.take(rows))[0] for rows in batches])


def _train_step(
    encoders: Sequence[Differentiable],
    optimizer: Optimizer,
    batch: TrainingBatch,
    learning_rate_scale: float,
) -> tuple[float, float]:
    """Update the weights once, and return the loss and the gradient norm."""
    if len(encoders) == 1:
        embeddings, backward = encoders[0].forward(batch.tokens)
        loss, gradient = batch.loss(embeddings)
        return loss, optimizer.step([backward(gradient)], learning_rate_scale)
    row_sets = np.split(np.arange(len(batch.tokens)), [batch.query_count])
    outputs = [
        encoder.forward(batch.tokens.take(rows))
        for encoder, rows in zip(encoders, row_sets, strict=True)
    ]
    loss, gradient = batch.loss(np.concatenate([embeddings for embeddings, _ in outputs]))
    gradients = [
        backward(gradient[rows]) for (_, backward), rows in zip(outputs, row_sets, strict=True)
    ]
    return loss, optimizer.step(gradients, learning_rate_scale)


def _compute_learning_rate_scale(step: int, total_steps: int) -> float:
    return min((step + 1) / (_WARMUP_FRACTION * total_steps), 1 - step / total_steps)


def _run_validation(validation: Validation | None) -> dict[str, float]:
    """Return the history entry of the validation metric. An undefined metric has none."""
    if validation is None or math.isnan(metric := validation.compute_metric()):
        return {}
    return {"validation": metric}


def _should_stop(history: History, schedule: Schedule) -> bool:
    epoch = len(history) - 1
    epochs_since_best = epoch - find_best_epoch(history)
    return epoch >= schedule.epochs or epochs_since_best >= (
        schedule.early_stopping_epochs or math.inf
    )


def _check_divergence(weights: Sequence[Floats], epoch: int) -> None:
    max_weight = np.max([(array.max(), -array.min()) for array in weights])
    if not max_weight < _MAX_WEIGHT:  # negated, so that NaN fails
        raise TrainingError(
            f"training diverged in epoch {epoch}: the largest absolute weight is {max_weight:g}, "
            f"expected below {_MAX_WEIGHT}. Reduce `learning_rate`."
        )


def _copy_arrays(sources: Sequence[Floats], targets: Sequence[Floats]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target[...] = source


def _format_status(history: History, validation: Validation | None) -> str:
    status = f"epoch {len(history) - 1}"
    if validation and "validation" in history[-1]:
        best_metric = history[find_best_epoch(history)]["validation"]
        status += f", {validation.name} {history[-1]['validation']:.4f}, best {best_metric:.4f}"
    return status
