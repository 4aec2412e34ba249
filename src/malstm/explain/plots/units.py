"""Texts plotted by the final state of one hidden unit."""

from collections.abc import Sequence

import numpy as np

from malstm.compute.matrices import Floats
from malstm.errors import InputError
from malstm.explain.plots.figures import (
    BLUE,
    ORANGE,
    Figure,
    add_legend,
    create_figure,
    format_label,
    get_text_style,
)
from malstm.explain.plots.sampling import sample_distinct_texts
from malstm.explain.units import (
    compute_final_states,
    detect_negation,
    find_discriminative_unit,
    negation_unit,
)
from malstm.model import Model

MAX_TEXTS = 50_000  # more texts would not change the histogram


def along_unit(
    model: Model, texts: Sequence[str], unit: int | None = None, *, max_labels: int = 20
) -> Figure:
    """Plot `texts` by the final state of `unit`, by default the result of `negation_unit`."""
    texts = sample_distinct_texts(texts, MAX_TEXTS)
    if not texts:
        raise InputError("expected at least one text to plot")
    states, is_negated = compute_final_states(model, texts), detect_negation(texts)
    if unit is None:
        unit = negation_unit(model, texts).unit
    if not 0 <= unit < states.shape[1]:
        raise InputError(f"expected a unit from 0 to {states.shape[1] - 1}, got {unit}")
    values = states[:, unit]
    examples = _select_evenly_spaced(values, min(max_labels, len(texts)))

    heights = [1.5, 0.24 * len(examples) + 0.3]
    figure, (histogram_axes, example_axes) = create_figure(
        10, sum(heights) + 0.8, nrows=2, sharex=True, height_ratios=heights
    )
    edges = np.histogram_bin_edges(values, 50)
    for mask, name, color in ((~is_negated, "not negated", BLUE), (is_negated, "negated", ORANGE)):
        if count := mask.sum():
            weights, label = np.full(count, 1 / count), f"{name} ({count:,})"
            histogram_axes.hist(
                values[mask], edges, weights=weights, color=color, alpha=0.6, label=label
            )
    title = f"Hidden unit {unit}"
    if is_negated.any() and not is_negated.all():
        auc = find_discriminative_unit(states[:, [unit]], is_negated).auc
        title += f": AUC {auc:.3f} for negation"
    histogram_axes.set(title=title, ylabel="fraction")
    add_legend(histogram_axes)

    colors = [ORANGE if is_negated[index] else BLUE for index in examples]
    labels = [format_label(texts[index]) for index in examples]
    example_axes.scatter(values[examples], range(len(examples)), color=colors)
    example_axes.set_yticks(range(len(examples)), labels, size=9, **get_text_style())
    example_axes.set(xlabel="final state of the unit", ylim=(-0.7, len(examples) - 0.3))
    return figure


def _select_evenly_spaced(values: Floats, count: int) -> list[int]:
    """Return `count` indices, by ascending value, that cover the range of `values` evenly."""
    indices: list[int] = []
    for target in np.linspace(values.min(), values.max(), count):
        distances = np.abs(values - target)
        distances[indices] = np.inf
        indices.append(int(distances.argmin()))
    return sorted(indices, key=lambda index: values[index])
