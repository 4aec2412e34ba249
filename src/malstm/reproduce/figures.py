"""The report's figures, each with its caption and the name of the table that it follows."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from malstm.explain import plots
from malstm.explain.plots.figures import GRAY, Figure, create_figure
from malstm.explain.units import detect_negation
from malstm.model import load
from malstm.reproduce.comparisons import GRADIENT_NORMS_KEY, PROBE_DISTANCES
from malstm.reproduce.experiment import RunMetrics
from malstm.reproduce.sources import Sources
from malstm.reproduce.tables import TRAINING_REGIMES, Results, get_table_runs

_MAX_MAP_POINTS = 1000
_TOPIC_KEYWORDS = {  # the first matching topic determines a sentence's color on the map
    "music": ("guitar", "piano", "flute", "violin", "drum", "singing"),
    "food": ("slicing", "cutting", "cooking", "eating", "onion", "potato", "peeling"),
    "riding": ("bike", "bicycle", "motorcycle", "riding", "skateboard"),
    "animals": ("dog", " cat", "horse", "animal", "kitten", "monkey"),
    "children": ("child", " kid", "boy", "girl", "baby"),
}


class ReportFigure(NamedTuple):
    table_name: str
    figure: Figure
    caption: str


def iter_figures(
    results: Results, output_directory: Path, sources: Sources
) -> Iterator[ReportFigure]:
    recipe_histories = {
        name: runs[0]["history"]
        for name, runs in get_table_runs(results, "recipe").items()
        if "history" in runs[0] and name not in ("no-calibration", "best")
    }
    if recipe_histories:
        yield ReportFigure(
            "recipe",
            plots.training_curves(recipe_histories),
            "Seed 0 on 70% of the pairs, validated by Pearson on the rest, before calibration. "
            "An epoch with synonyms has about three times as many pairs.",
        )
    if "paper" in results["rows"] and (output_directory / "paper").is_dir():
        yield from _iter_model_figures(output_directory / "paper", sources)
    variants = {
        name: runs[0]
        for name, runs in get_table_runs(results, "comparison").items()
        if GRADIENT_NORMS_KEY in runs[0]
    }
    if variants:
        figure = plots.training_curves({name: run["history"] for name, run in variants.items()})
        yield ReportFigure("comparison", figure, "Seed 0, validated by Pearson before calibration.")
    if lstm_variants := {name: run for name, run in variants.items() if name != "rnn"}:
        figure = _plot_gradient_norms(lstm_variants)
        yield ReportFigure("gradients", figure, "Seed 0, on the validation pairs' embeddings.")
    if long_range_runs := results["rows"].get("long-range"):
        figure = _plot_long_range_accuracy(long_range_runs)
        yield ReportFigure("long-range", figure, "The mean over seeds, and their range.")


def _iter_model_figures(model_directory: Path, sources: Sources) -> Iterator[ReportFigure]:
    model, test = load(model_directory), sources.test
    yield ReportFigure("recipe", plots.predictions(model, test), "Row paper on SICK test.")
    test_texts, training_texts = (
        list(dict.fromkeys(test.a + test.b)),
        sources.sick.a + sources.sick.b,
    )
    if 0 < detect_negation(training_texts).mean() < 1:
        yield ReportFigure(
            "recipe",
            plots.along_unit(model, test_texts, plots.negation_unit(model, training_texts).unit),
            "Test sentences along the unit that best detects negation in the training sentences.",
        )
    topics = [_assign_topic(text) for text in test_texts]
    yield ReportFigure(
        "recipe",
        plots.sentence_map(model, test_texts, topics, max_points=_MAX_MAP_POINTS, max_labels=30),
        "Test sentences, colored by keyword topics that were not used in training.",
    )


def _assign_topic(text: str) -> str:
    for topic, keywords in _TOPIC_KEYWORDS.items():
        if any(keyword in text.lower() for keyword in keywords):
            return topic
    return "other"


def _plot_gradient_norms(runs: dict[str, RunMetrics]) -> Figure:
    figure, (axes,) = create_figure(7, 3.8)
    for name, run in runs.items():
        axes.loglog(PROBE_DISTANCES, run[GRADIENT_NORMS_KEY], label=name)
    axes.set(
        xlabel="Euclidean distance between the embeddings of an unrelated pair",
        ylabel="gradient norm at the embedding",
    )
    axes.set_ylim(1e-4, 50)  # at large distances the loss and its gradient approach 0
    axes.legend()
    return figure


def _plot_long_range_accuracy(runs: list[RunMetrics]) -> Figure:
    figure, subplots = create_figure(9.6, 3.8, ncols=len(TRAINING_REGIMES), sharey=True)
    gaps = runs[0]["gaps"]
    for axes, (regime, description) in zip(subplots, TRAINING_REGIMES.items(), strict=True):
        for name, style in zip(runs[0][regime], ("o-", "s-", "^--"), strict=True):
            accuracies = np.array([run[regime][name] for run in runs])  # (seeds, gaps)
            axes.semilogx(gaps, accuracies.mean(axis=0), style, label=name)
            axes.fill_between(gaps, accuracies.min(axis=0), accuracies.max(axis=0), alpha=0.15)
        axes.axhline(0.5, color=GRAY, linestyle=":", label="chance")
        axes.set_xticks(gaps, map(str, gaps))
        axes.minorticks_off()
        axes.set(title=description.capitalize(), xlabel="filler tokens after the key token")
    subplots[0].set(ylabel="accuracy")
    subplots[-1].legend(loc="lower left", bbox_to_anchor=(0, 0.15), fontsize=9)
    return figure
