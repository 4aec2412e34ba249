"""Training curves."""

from collections.abc import Mapping, Sequence

import numpy as np

from malstm.errors import InputError
from malstm.explain.plots.figures import GRAY, Figure, add_legend, create_figure, format_label
from malstm.model import Model

type EpochRecords = Sequence[Mapping[str, float]]

_AXIS_LABELS = {"loss": "training loss", "validation": "validation", "gradient": "gradient norm"}
_MIN_LOG_SCALE_RATIO = 30  # of the largest value to the smallest


def training_curves(runs: Model | Mapping[str, Model | EpochRecords]) -> Figure:
    """Plot loss, validation metric and gradient norm by epoch, for one model or for named runs."""
    named_runs: Mapping[str, Model | EpochRecords] = {"": runs} if isinstance(runs, Model) else runs
    histories = {
        name: run.training.get("history", []) if isinstance(run, Model) else run
        for name, run in named_runs.items()
    }
    records = [record for history in histories.values() for record in history]
    keys = [key for key in _AXIS_LABELS if any(key in record for record in records)]
    if not keys:
        raise InputError("the model has no training history. Use a model from `malstm train`.")
    figure, subplots = create_figure(3.8 * len(keys), 3.4, ncols=len(keys))
    for axes, key in zip(subplots, keys, strict=True):
        for index, (name, history) in enumerate(histories.items()):
            points = [(record["epoch"], record[key]) for record in history if key in record]
            epochs, values = np.array(points).reshape(-1, 2).T
            marker, color = "." if len(points) < 20 else "", f"C{index}"
            axes.plot(epochs, values, marker=marker, color=color, label=format_label(name, 30))
            if key == "validation" and points:
                axes.plot(epochs[values.argmax()], values.max(), "o", color=color)
                axes.set_title("the dot is the best epoch", loc="right", size=8, color=GRAY)
        all_values = [record[key] for record in records if key in record]
        if key != "validation" and 0 < _MIN_LOG_SCALE_RATIO * min(all_values) < max(all_values):
            axes.set_yscale("log")
        axes.set(xlabel="epoch", ylabel=_AXIS_LABELS[key])
        axes.locator_params("x", integer=True)
    if len(histories) > 1:
        add_legend(subplots[0])
    return figure
