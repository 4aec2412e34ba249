"""The public function, and its result."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import numpy as np

from malstm.deduplication.exact import assign_exact_representatives
from malstm.errors import InputError
from malstm.text.batches import Texts, to_text_list
from malstm.text.tokenizer import check_texts

if TYPE_CHECKING:
    from malstm.model import Model

Level = Literal["exact", "semantic"]
type Reason = Literal["exact", "semantic", "embedding"]

SURE_PROBABILITY = 0.9  # the default threshold of the semantic level


class Duplicate(NamedTuple):
    """A dropped row's position, and its score against the row that represents it."""

    id: int
    score: float


class Group(NamedTuple):
    """The position of a kept row (in `against`, if that was given), and the rows it represents."""

    kept: int
    dropped: list[Duplicate]


@dataclass(frozen=True, repr=False)
class Deduplication:
    """Each row is either in `kept` or dropped in exactly one of `groups`. Both are sorted.

    `threshold` is None at the exact level. `reasons` says why each dropped row was dropped: it is
    an "exact" duplicate of its kept row, the cross-encoder found it a "semantic" one, or its
    "embedding" is near.
    """

    kept: list[int]
    groups: list[Group]
    threshold: float | None
    reasons: dict[int, Reason]

    @property
    def dropped(self) -> list[int]:
        return sorted(row.id for group in self.groups for row in group.dropped)

    def __repr__(self) -> str:
        criterion = "exact" if self.threshold is None else f"threshold {self.threshold:.3g}"
        return f"Deduplication({len(self.kept):,} kept, {len(self.dropped):,} dropped, {criterion})"


def deduplicate(
    texts: Texts,
    model: Model | None = None,
    *,
    level: Level | None = None,
    threshold: float | None = None,
    against: Texts | None = None,
    guards: bool | None = None,
    cross_encoder: bool = True,
) -> Deduplication:
    """Drop each text that duplicates an earlier kept text or, with `against`, one of those texts.

    The default is `level="exact"`, which uses no model: the same text except for sentence case,
    whitespace, meaningless punctuation, omitted accents, invisible characters, character width,
    markup, or Traditional for Simplified Chinese. Blank texts and placeholders are always kept.

    `level="semantic"` also drops a text if the cross-encoder is sure that it means the same as a
    kept text. `threshold` implies that level, and is the lowest such probability, mapped linearly
    to `model.scale`. A stricter one drops a subset of the rows. Unless `guards` is false, two texts
    are kept if their numbers or symbols differ, or only the order of their words.

    With `cross_encoder=False` or a model without one, `threshold` is the embeddings' score (default
    `model.duplicate_threshold`), and `guards` is off unless it is true.
    """
    if isinstance(texts, str) or isinstance(against, str):
        raise InputError("expected a list of texts, got one string. For a file, run: malstm dedup")
    if level not in (None, *get_args(Level)):
        raise InputError(f"expected `level` to be 'exact' or 'semantic', got {level!r}")
    has_model_options = threshold is not None or guards is not None or not cross_encoder
    if level == "exact" and has_model_options:
        raise InputError(
            "level 'exact' takes no `threshold`, `guards` or `cross_encoder`. Omit them, or `level`"
        )
    uses_model = has_model_options or level == "semantic"
    if uses_model or model is not None:
        from malstm.model import resolve_model

        model = resolve_model(model)
        cross_encoder = cross_encoder and model.cross_encoder is not None
        if uses_model:
            threshold = _resolve_threshold(model, level, threshold, cross_encoder=cross_encoder)
    items, references = to_text_list(texts), [] if against is None else to_text_list(against)
    check_texts(items)
    check_texts(references)
    reference_count = None if against is None else len(references)
    all_texts = references + items if references else items

    representatives = exact = assign_exact_representatives(all_texts, reference_count)
    scores = np.ones(len(all_texts))
    if model is not None and threshold is not None:
        from malstm.deduplication.similarity import assign_similar_representatives

        representatives, scores = assign_similar_representatives(
            model,
            all_texts,
            exact,
            reference_count,
            threshold,
            cross_encoder=cross_encoder,
            guards=cross_encoder if guards is None else guards,
        )

    is_exact = (representatives == exact)[len(references) :]
    representatives, scores = representatives[len(references) :], scores[len(references) :]
    dropped = np.flatnonzero(representatives >= 0)
    dropped = dropped[np.argsort(representatives[dropped], kind="stable")]
    duplicates = list(map(Duplicate, dropped.tolist(), scores[dropped].tolist(), strict=True))
    group_rows, starts = np.unique(representatives[dropped], return_index=True)
    ranges = pairwise([*starts.tolist(), len(duplicates)])
    groups = [
        Group(row, duplicates[start:stop])
        for row, (start, stop) in zip(group_rows.tolist(), ranges, strict=True)
    ]
    reasons: dict[int, Reason] = dict.fromkeys(np.sort(dropped).tolist(), "exact")
    for row in dropped[~is_exact[dropped]].tolist():
        reasons[row] = "semantic" if cross_encoder else "embedding"
    return Deduplication(np.flatnonzero(representatives < 0).tolist(), groups, threshold, reasons)


def _resolve_threshold(
    model: Model, level: Level | None, threshold: float | None, *, cross_encoder: bool
) -> float:
    from malstm.search.thresholds import resolve_threshold

    if level == "semantic" and not cross_encoder:
        raise InputError(
            "level 'semantic' needs a cross-encoder, which this model lacks or `cross_encoder` "
            "disables. To deduplicate by the embeddings, omit `level` and give a `threshold`"
        )
    sure_score = float(np.interp(SURE_PROBABILITY, (0, 1), model.scale))
    default = sure_score if cross_encoder else model.duplicate_threshold
    return resolve_threshold(model, threshold, default, "duplicates")
