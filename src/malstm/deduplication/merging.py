"""Grouping rows by descending score, so that a stricter threshold drops a subset of the rows.

The sequence of merges does not depend on the threshold, which only ends it. Two groups merge when
every row of the later one reaches the current score against the earlier one's kept row. So each
dropped row matches its own representative, and is never merely connected to it by a chain.
"""

import heapq
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Rows = NDArray[np.int64]
type Scores = NDArray[np.float64]
type ScorePairs = Callable[[Rows, Rows], Scores]
type _Pair = tuple[int, int]

_BATCH_SIZE = 512
_PROBE_ROW_COUNT = 8  # a merge that fails usually does so within a group's first rows


class Edges(NamedTuple):
    """Pairs of row positions, with `earlier < later`, and their scores."""

    earlier: Rows
    later: Rows
    scores: Scores

    def select_edges(self, selection: NDArray[np.bool_] | Rows | slice) -> Edges:
        return Edges(self.earlier[selection], self.later[selection], self.scores[selection])


def merge_groups(
    row_count: int, edges: Edges, score_pairs: ScorePairs, threshold: float
) -> tuple[Rows, Scores]:
    """Return each row's representative, or -1 if it is kept, and its score against that row.

    `edges` must be all the candidates that reach `threshold`, out of a set that does not depend on
    it. `score_pairs(earlier, later)` scores the other pairs that a merge needs.
    """
    groups = _Groups(row_count, score_pairs, threshold)
    edges = edges.select_edges(np.lexsort((edges.later, edges.earlier, -edges.scores)))
    for start in range(0, len(edges.scores), _BATCH_SIZE):
        groups.process_edges(edges.select_edges(slice(start, start + _BATCH_SIZE)))
    groups.process_postponed(-np.inf)
    is_kept = groups.representatives == np.arange(row_count)
    return np.where(is_kept, -1, groups.representatives), groups.scores


def select_best_edges(row_count: int, edges: Edges) -> tuple[Rows, Scores]:
    """Like `merge_groups`, if no `earlier` row can be dropped. A tie goes to the earliest."""
    representatives, scores = np.full(row_count, -1), np.zeros(row_count)
    edges = edges.select_edges(np.lexsort((edges.earlier, -edges.scores)))
    best = edges.select_edges(np.unique(edges.later, return_index=True)[1])
    representatives[best.later], scores[best.later] = best.earlier, best.scores
    return representatives, scores


class _Groups:
    """A partition of the rows. The representative of a group is its earliest row."""

    def __init__(self, row_count: int, score_pairs: ScorePairs, threshold: float) -> None:
        self.representatives, self.scores = np.arange(row_count), np.zeros(row_count)
        self._score_pairs, self._threshold = score_pairs, threshold
        self._members: dict[int, list[int]] = {}  # of each group with several rows
        # By two representatives: an upper bound on the score of their merge, since groups grow.
        self._max_scores: dict[_Pair, float] = {}
        self._postponed: list[tuple[float, int, int]] = []  # a heap of (-score, row, row)
        self._cached_scores: dict[_Pair, float] = {}  # for the current batch of edges

    def process_edges(self, edges: Edges) -> None:
        """`edges` are sorted by descending score, and continue the previous call's."""
        pairs = list(zip(edges.earlier.tolist(), edges.later.tolist(), strict=True))
        self._cached_scores = dict(zip(pairs, edges.scores.tolist(), strict=True))
        # One call scores what most of these merges need, since a call has a high fixed cost.
        self._cache_scores(
            (kept, row)
            for kept, dropped in set(map(self._get_representatives, pairs))
            if kept != dropped and (kept, dropped) not in self._max_scores
            for row in self._members.get(dropped, [dropped])[:_PROBE_ROW_COUNT]
        )
        for pair, score in zip(pairs, edges.scores.tolist(), strict=True):
            self.process_postponed(score)
            self._try_merge(pair, score)

    def process_postponed(self, min_score: float) -> None:
        while self._postponed and -self._postponed[0][0] >= min_score:
            negated_score, first, second = heapq.heappop(self._postponed)
            self._try_merge((first, second), -negated_score)

    def _try_merge(self, pair: _Pair, score: float) -> None:
        """Merge the groups of two rows, or postpone that until `score` is as low as it requires."""
        kept, dropped = key = self._get_representatives(pair)
        if kept == dropped or self._max_scores.get(key, score) < score:
            return
        rows = self._members.get(dropped, [dropped])
        probes = [(kept, row) for row in rows[:_PROBE_ROW_COUNT]]
        self._cache_scores(probes)
        row_scores = [self._cached_scores[probe] for probe in probes]
        if min(row_scores) >= self._threshold and (remaining := rows[_PROBE_ROW_COUNT:]):
            scores = self._score_pairs(np.full(len(remaining), kept), np.array(remaining))
            row_scores += scores.tolist()
        if (min_score := min(row_scores)) >= score:
            self.representatives[rows], self.scores[rows] = kept, row_scores
            self._members.setdefault(kept, [kept]).extend(self._members.pop(dropped, rows))
        else:
            self._max_scores[key] = min_score
            if min_score >= self._threshold:
                heapq.heappush(self._postponed, (-min_score, kept, dropped))

    def _get_representatives(self, pair: _Pair) -> _Pair:
        first, second = self.representatives.item(pair[0]), self.representatives.item(pair[1])
        return (first, second) if first < second else (second, first)

    def _cache_scores(self, pairs: Iterable[_Pair]) -> None:
        if missing := [pair for pair in pairs if pair not in self._cached_scores]:
            scores = self._score_pairs(*np.array(missing).T)
            self._cached_scores.update(zip(missing, scores.tolist(), strict=True))
