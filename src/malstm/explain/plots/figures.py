"""Creating, labeling and saving Matplotlib figures in one style."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import wcwidth

from malstm.data.formats.parallel import expand_input_paths
from malstm.errors import InputError, import_optional
from malstm.filesystem.atomic_writes import open_atomic_file
from malstm.text.rules import is_han

type Figure = Any  # matplotlib.figure.Figure, created without pyplot: no window or global state
type Axes = Any  # matplotlib.axes.Axes

BLUE, ORANGE, GRAY = "#1f6fb2", "#d9620f", "#6b7280"
IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
_FONT_FAMILIES = (
    "DejaVu Sans",  # bundled with Matplotlib; the others are the Chinese fonts of common systems
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Noto Sans SC",
    "Source Han Sans SC",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "SimHei",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
)


def create_figure(width: float, height: float, **subplot_options: Any) -> tuple[Figure, list[Axes]]:
    """Return a figure of `width` by `height` inches, and the axes from `Figure.subplots`."""
    figure_module = import_optional("matplotlib.figure", extra="plot")
    figure = figure_module.Figure((width, height), dpi=130, layout="constrained")
    subplots = list(figure.subplots(squeeze=False, **subplot_options).flat)
    for axes in subplots:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(alpha=0.25)
    return figure, subplots


def get_text_style() -> dict[str, Any]:
    """Return the text properties for users' text: fallback fonts, and no mathtext for `$`."""
    return {"fontfamily": list(_load_font_charmaps()), "parse_math": False}


def format_label(text: str, max_width: int = 60) -> str:
    """Truncate `text` to one line of `max_width` columns. A missing glyph becomes `[U+XXXX]`."""
    charmaps, label, width = _load_font_charmaps(), "", 0
    for character in " ".join(text.split()):
        width += max(wcwidth.wcwidth(character), 1)
        if width > max_width:
            return label + "…"
        if any(ord(character) in charmap for charmap in charmaps.values()):
            label += character
        elif is_han(character) and len(charmaps) == 1:
            cache_directory = import_optional("matplotlib", extra="plot").get_cachedir()
            raise InputError(
                "plotting Chinese text requires a CJK font. Install Noto Sans CJK (on Debian: "
                f"apt install fonts-noto-cjk), then delete the font list in {cache_directory}"
            )
        else:
            label += f"[U+{ord(character):04X}]"
    return label


def add_legend(axes: Axes, **legend_options: Any) -> None:
    for entry in axes.legend(fontsize=9, **legend_options).get_texts():
        entry.set(**get_text_style())


def save(
    figure: Figure, path: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]] = ()
) -> None:
    """Write `figure` atomically, in the format of `path`'s suffix, never over one of `inputs`."""
    image_format = get_image_format(path)
    with open_atomic_file(path, expand_input_paths(inputs)) as file:
        figure.savefig(file, format=image_format)


def get_image_format(path: str | os.PathLike[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in IMAGE_SUFFIXES:
        raise InputError(
            f"expected an output path ending in {', '.join(IMAGE_SUFFIXES)}; got {path}"
        )
    return suffix[1:]


@cache
def _load_font_charmaps() -> dict[str, frozenset[int]]:
    """Return the code points of the first two installed `_FONT_FAMILIES`.

    Matplotlib warns about any requested family that is not installed.
    """
    font_manager = import_optional("matplotlib.font_manager", extra="plot")
    installed_families = set(font_manager.get_font_names())
    families = [family for family in _FONT_FAMILIES if family in installed_families][:2]
    paths = [font_manager.findfont(font_manager.FontProperties(family=name)) for name in families]
    return {
        family: frozenset(font_manager.get_font(path).get_charmap())
        for family, path in zip(families, paths, strict=True)
    }
