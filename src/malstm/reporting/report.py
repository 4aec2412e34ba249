"""A report as one HTML page, with no scripts and no external assets."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from malstm.reporting.tables import Table
from malstm.reporting.templating import render_template

_MAX_POINTS = 3000
_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


@dataclass(frozen=True)
class Image:
    png: bytes
    caption: str

    @property
    def data_url(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


@dataclass(frozen=True, eq=False)
class ScatterPlot:
    """Drawn as inline SVG, so it needs no plotting library. Both axes have the same range."""

    x_label: str
    x: NDArray[Any]
    y_label: str
    y: NDArray[Any]

    @property
    def axis_range(self) -> tuple[float, float]:
        return float(min(self.x.min(), self.y.min())), float(max(self.x.max(), self.y.max()))

    @property
    def unit_points(self) -> list[tuple[float, float]]:
        """At most `_MAX_POINTS` evenly spaced points, with `axis_range` scaled to [0, 1]."""
        (low, high), stride = self.axis_range, 1 + len(self.x) // _MAX_POINTS
        x, y = ((values[::stride] - low) / (high - low or 1) for values in (self.x, self.y))
        return list(zip(x.tolist(), y.tolist(), strict=True))


@dataclass(frozen=True)
class Section:
    title: str
    description: str = ""
    table: Table | None = None
    scatter_plot: ScatterPlot | None = None
    images: Sequence[Image] = ()


def render_report(title: str, summary: str, sections: Sequence[Section]) -> str:
    return render_template(
        "reporting/templates/report.html",
        title=title,
        summary=summary,
        sections=sections,
        content_security_policy=_CONTENT_SECURITY_POLICY,
    )
