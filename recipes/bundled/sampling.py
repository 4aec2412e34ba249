"""Random rows for each objective: groups of near neighbors, positive pairs and contrast triples."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recipes.bundled.corpus import MEANING_CHANGING_EDITS, MEANING_PRESERVING_EDITS, Corpus
from recipes.bundled.ragged import DEVICE

_POSITIVE_LABELS = ("same", "answer", "same_intent", "translation", "equivalent")
_CLUSTER_SIZES = (12, 200)  # mean texts in a fine and in a coarse cluster


class Groups:
    """Draws a random member for a key, given the (key, member) rows."""

    def __init__(self, keys: Tensor, members: Tensor, key_count: int) -> None:
        self.members = members[keys.argsort()]
        self.sizes = torch.bincount(keys, minlength=key_count)
        self.starts = self.sizes.cumsum(0) - self.sizes

    def draw_members(self, keys: Tensor) -> Tensor:
        """Return -1 for a key that has no members."""
        offsets = torch.randint_like(keys, 1 << 30) % self.sizes[keys].clamp(min=1)
        members = self.members[(self.starts[keys] + offsets).clamp(max=len(self.members) - 1)]
        return members.where(self.sizes[keys] > 0, -1)


class Sampler:
    """Draws from the training rows of `corpus`, or from its validation rows."""

    def __init__(self, corpus: Corpus, targets: Tensor, *, is_validation: bool) -> None:
        in_split = corpus.has_target & (corpus.is_validation == is_validation)
        self.language_rows = [
            _to_tensor(np.flatnonzero(in_split & mask))
            for mask in (~corpus.is_chinese, corpus.is_chinese)
        ]
        self.clusterings = [self._cluster_rows(targets, size) for size in _CLUSTER_SIZES]

        pairs = corpus.pairs
        pairs = pairs[
            (corpus.is_validation[pairs.a] | corpus.is_validation[pairs.b]) == is_validation
        ]
        is_preserving = pairs.origin.isin(MEANING_PRESERVING_EDITS)
        is_equivalent = pairs.label.isin(["same", "equivalent", "entails"]) | is_preserving
        self.equivalents, self.hard_negatives = (
            Groups(*_to_pair_tensor(pairs[mask]).T, len(corpus.texts))
            for mask in (is_equivalent, pairs.label == "different")
        )
        self.positive_pairs = _to_pair_tensor(pairs[pairs.label.isin(_POSITIVE_LABELS)])
        self.preserving_pairs = _to_pair_tensor(pairs[is_preserving])
        is_written = pairs.origin == "written/contrasts"
        is_labelled = pairs.label.isin(["contradicts", "different"])
        self.labelled_negatives = _to_pair_tensor(pairs[is_labelled])
        self.written_negatives = _to_pair_tensor(pairs[is_written & (pairs.label == "contrast")])
        self.edited_negatives = _to_pair_tensor(pairs[pairs.origin.isin(MEANING_CHANGING_EDITS)])

    def draw_anchors(self, count: int, chinese_share: float) -> Tensor:
        english, chinese = (draw_rows(rows, count) for rows in self.language_rows)
        return chinese.where(torch.rand(count, device=DEVICE) < chinese_share, english)

    def draw_neighbors(self, rows: Tensor, *, is_fine: bool) -> Tensor:
        """Return a row from the cluster of each of `rows`."""
        assignments, groups = self.clusterings[0 if is_fine else 1]
        return groups.draw_members(assignments[rows])

    def draw_triples(self, negative_pairs: Tensor, count: int) -> Tensor:
        """Return (3, count) anchors, positives and negatives. A missing positive is -1."""
        anchors, negatives = draw_rows(negative_pairs, count).T
        return torch.stack([anchors, self.equivalents.draw_members(anchors), negatives])

    def _cluster_rows(self, targets: Tensor, mean_size: int) -> tuple[Tensor, Groups]:
        """Assign each row to the nearest of a random subset of the rows of its language."""
        assignments = torch.zeros(len(targets), dtype=torch.long, device=DEVICE)
        for rows in self.language_rows:
            centers = draw_rows(rows, len(rows) // mean_size + 1)
            center_targets = targets[centers].T
            for chunk in rows.split(2048):
                assignments[chunk] = centers[(targets[chunk] @ center_targets).argmax(1)]
        rows = torch.cat(self.language_rows)
        return assignments, Groups(assignments[rows], rows, len(targets))


def draw_rows(table: Tensor, count: int) -> Tensor:
    return table[torch.randint(len(table), (count,), device=DEVICE)]


def _to_tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(np.array(values, np.int64, order="C"), device=DEVICE)


def _to_pair_tensor(pairs: pd.DataFrame) -> Tensor:
    return _to_tensor(pairs[["a", "b"]].to_numpy())
