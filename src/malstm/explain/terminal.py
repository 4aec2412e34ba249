"""An explanation as plain-text tables."""

from collections.abc import Sequence

from malstm.explain.alignment import WordLink
from malstm.explain.explanation import Explanation, TextExplanation
from malstm.reporting.tables import align_columns

_MAX_BAR_WIDTH = 10  # characters, for the word with the largest absolute effect
_TOP_UNIT_COUNT = 5
_TRACE_FIELDS = ("forget", "input", "candidate", "output", "cell", "state")


def render_text(explanation: Explanation, unit: int) -> str:
    low, high = explanation.scale
    words = [*explanation.a.words, *explanation.b.words]
    max_effect = max((abs(word.effect) for word in words), default=0)
    is_backward = explanation.directions == 2 and 2 * unit >= len(explanation.units)
    summary = (
        f"Score {explanation.score:.3f} ({low:g} to {high:g}), "
        f"Manhattan distance {explanation.distance:.3f}\n"
    )
    if explanation.alignment is not None:
        summary += (
            f"{explanation.verdict}: a duplicate with probability "
            f"{explanation.duplicate_probability:.3f}. "
            f"The embeddings alone score {explanation.embedding_score:.3f}.\n\n"
            f"{_format_alignment_table(explanation, explanation.alignment)}\n\n"
        )
    return "\n\n".join(
        [
            summary + "An effect is the score minus the score without the word or unit.\n"
            f"The gates are those of unit {unit}{', which runs bottom to top' * is_backward}.",
            _format_word_table("A", explanation.a, unit, max_effect),
            _format_word_table("B", explanation.b, unit, max_effect),
            _format_unit_table(explanation),
        ]
    )


def _format_alignment_table(explanation: Explanation, links: Sequence[WordLink]) -> str:
    rows = [
        [
            "" if link.a is None else explanation.a.words[link.a].text,
            "" if link.b is None else explanation.b.words[link.b].text,
            f"{link.weight:.2f}" if link.weight else "",
            link.relation,
        ]
        for link in links
    ]
    table = _format_table([["in A", "in B", "attention", "relation"], *rows], "<<><")
    return "\n".join(map(str.rstrip, table.split("\n")))


def _format_word_table(name: str, side: TextExplanation, unit: int, max_effect: float) -> str:
    effect_cells: list[list[str]] = []
    for word in side.words:
        bar_width = round(_MAX_BAR_WIDTH * abs(word.effect) / max_effect) if max_effect else 0
        effect_cells.append([f"{word.effect:+.3f}", ("+" if word.effect > 0 else "-") * bar_width])
        effect_cells += [["", ""]] * (word.tokens - 1)
    rows = [
        [step, *cells, *(f"{getattr(side.trace, field)[row, unit]:.3f}" for field in _TRACE_FIELDS)]
        for row, (step, cells) in enumerate(zip(side.steps, effect_cells, strict=True))
    ]
    header = [name, "effect", " " * _MAX_BAR_WIDTH, *_TRACE_FIELDS]
    return _format_table([header, *rows], "<><" + ">" * len(_TRACE_FIELDS))


def _format_unit_table(explanation: Explanation) -> str:
    rows = [
        [
            str(unit.number),
            f"{unit.effect:+.4f}",
            *(f"{value:.3f}" for value in (unit.distance, unit.a, unit.b)),
        ]
        for unit in explanation.units[:_TOP_UNIT_COUNT]
    ]
    return _format_table([["unit", "effect", "distance", "last in A", "last in B"], *rows], "<>>>>")


def _format_table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    return "\n".join("  ".join(row) for row in align_columns(rows, alignments))
