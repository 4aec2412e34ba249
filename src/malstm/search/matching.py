"""The last step of the pipeline: deciding which hits are matches."""

import math
import re

from malstm.model import Model
from malstm.search.documents.records import omit_location
from malstm.search.ranking import Ranking
from malstm.search.records import Hit

RIVAL_DEPTH = 10  # the hits among which a margin is checked

# Metadata fields that hold the answer for which a text stands, in order of precedence.
_ANSWER_FIELD_PATTERNS = (
    re.compile("answer|reply|response|答案|回答|回复", re.IGNORECASE),
    re.compile("intent|label|意图|标签", re.IGNORECASE),
)


def passes_threshold(query: str, hit: Hit, threshold: float) -> bool:
    """A blank text matches only a blank text: its zero embedding is fairly near every other."""
    return hit.score >= threshold and bool(query.strip()) == bool(hit.text.strip())


def select_match(model: Model, ranking: Ranking, threshold: float) -> Hit | None:
    """The best hit, unless it is below `threshold` or ties with a different answer."""
    query, hits, tied_hits = ranking
    if not hits or not passes_threshold(query, hits[0], threshold):
        return None
    is_ambiguous = any(_have_different_answers(model, hits[0], other) for other in tied_hits)
    return None if is_ambiguous else hits[0]


def apply_margin(ranking: Ranking, margin: float, field: str | None, k: int) -> Ranking:
    """Count the hits within `margin` of the best score as ties, and keep the top `k`."""
    query, hits, tied_hits = ranking
    close_hits = _select_close_hits(hits, margin, field)
    return Ranking(query, hits[:k], tied_hits + close_hits)


def measure_margin(model: Model, hits: list[Hit], max_margin: float, field: str | None) -> float:
    """Return the best hit's lead over a different answer, or infinity if at least `max_margin`."""
    for hit in _select_close_hits(hits, max_margin, field):
        if _have_different_answers(model, hits[0], hit):
            return hits[0].score - hit.score
    return math.inf


def _select_close_hits(hits: list[Hit], margin: float, field: str | None) -> list[Hit]:
    """Return the runners-up within `margin`, except those with the best hit's value of `field`."""
    return [
        hit
        for hit in hits[1:RIVAL_DEPTH]
        if hits[0].score - hit.score < margin
        and (field is None or hit.metadata.get(field) != hits[0].metadata.get(field))
    ]


def compare_answers(first: Hit, second: Hit) -> bool | None:
    """Return whether two rows have the same answer, or None if their metadata has none."""
    for pattern in _ANSWER_FIELD_PATTERNS:
        answers = [
            (value, second.metadata[field])
            for field, value in first.metadata.items()
            if pattern.fullmatch(field) and field in second.metadata
        ]
        if any(value not in (None, "") for pair in answers for value in pair):
            return all(a == b for a, b in answers)
    return None


def _have_different_answers(model: Model, best: Hit, other: Hit) -> bool:
    if (is_same := compare_answers(best, other)) is not None:
        return not is_same
    if best.text == other.text:
        return omit_location(best.metadata) != omit_location(other.metadata)
    # Two texts that are closer to each other than to the query are paraphrases of one answer.
    distance = model.score_to_distance(model.score(best.text, other.text, cross_encoder=False))
    return model.hybrid_distance_factor * distance > model.score_to_distance(best.score)
