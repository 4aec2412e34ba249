"""Precision against coverage, as the match threshold varies."""

from malstm.explain.plots.figures import BLUE, GRAY, ORANGE, Figure, add_legend, create_figure
from malstm.search.threshold_calibration import ThresholdReport


def plot_precision_coverage(report: ThresholdReport) -> Figure:
    """Plot the result of `Index.calibrate_threshold`, with its interval and chosen point."""
    figure, [axes] = create_figure(5.6, 4)
    coverages = [point.coverage for point in report.curve]
    bounds = zip(*(point.interval for point in report.curve), strict=True)
    axes.fill_between(coverages, *bounds, color=BLUE, alpha=0.15, lw=0, label="95% interval")
    axes.plot(coverages, [point.precision for point in report.curve], color=BLUE)
    axes.axhline(report.target_precision, color=GRAY, linestyle="--", label="target")
    label = f"threshold {report.threshold:.4f}"
    axes.plot(report.coverage, report.precision, "o", color=ORANGE, label=label, clip_on=False)
    axes.set(xlabel="coverage: in-scope queries answered", ylabel="precision: correct answers")
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    add_legend(axes, loc="lower left")
    return figure
