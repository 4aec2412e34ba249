"""Plots of a model. Each plot function returns a Matplotlib figure, which `save` writes."""

from malstm.explain.plots.clusters import plot_clusters
from malstm.explain.plots.curves import training_curves
from malstm.explain.plots.embedding_map import sentence_map
from malstm.explain.plots.figures import save
from malstm.explain.plots.precision_coverage import plot_precision_coverage
from malstm.explain.plots.scores import predictions
from malstm.explain.plots.units import along_unit
from malstm.explain.units import negation_unit

__all__ = [
    "along_unit",
    "negation_unit",
    "plot_clusters",
    "plot_precision_coverage",
    "predictions",
    "save",
    "sentence_map",
    "training_curves",
]
