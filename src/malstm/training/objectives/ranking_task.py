"""Training batches for the ranking loss: queries, their positives, and hard negatives."""

from collections.abc import Iterator
from functools import partial
from typing import override

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats, compute_manhattan_distances
from malstm.data.pairs import Pairs
from malstm.training.core.loop import TrainingBatch, encode_tokens
from malstm.training.core.losses import compute_ranking_loss
from malstm.training.core.trainable_model import TrainableModel
from malstm.training.datasets.groups import GroupIds, roll_within_groups

type Indices = NDArray[np.intp]

_MINING_POOL_SIZE = 2048
_MINING_TOP_K = 4  # sampled uniformly, because the nearest negative is often an unlabeled match


class RankingTask:
    """Each query must rank its own group first among the batch's positives and mined negatives.

    Document i belongs to row i, and documents past the last row belong to no group.
    """

    def __init__(
        self,
        student: TrainableModel,
        pairs: Pairs,
        groups: GroupIds,
        batch_size: int,
        temperature: float,
    ) -> None:
        self._student, self._groups, self._temperature = student, groups, temperature
        self._row_count = len(pairs)
        self.steps = -(-len(pairs) // batch_size)
        documents = self._get_documents(pairs)
        self._tokens = student.tokenize_texts([*pairs.a, *documents])
        self._document_groups = np.append(groups, np.full(len(documents) - len(pairs), -1))

    def iter_batches(self, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        positives, negatives = self._select_positives(rng), self._select_negatives(rng)
        for rows in np.array_split(rng.permutation(self._row_count), self.steps):
            documents = np.concatenate([positives[rows], negatives[rows]])
            is_allowed = self._create_candidate_mask(rows, documents)
            is_relevant = is_allowed & (
                self._groups[rows, None] == self._document_groups[documents]
            )
            loss = partial(
                compute_ranking_loss,
                is_relevant=is_relevant,
                is_allowed=is_allowed,
                temperature=self._temperature,
            )
            tokens = self._tokens.take(np.concatenate([rows, self._row_count + documents]))
            yield TrainingBatch(tokens, len(rows), loss)

    def _get_documents(self, pairs: Pairs) -> list[str]:
        return pairs.b

    def _select_positives(self, rng: np.random.Generator) -> Indices:
        return np.arange(self._row_count)

    def _select_negatives(self, rng: np.random.Generator) -> Indices:
        """For each row, mine a document of another group that is currently near its query."""
        negatives = np.empty(self._row_count, np.intp)
        pool_count = -(-self._row_count // _MINING_POOL_SIZE)
        for rows in np.array_split(rng.permutation(self._row_count), pool_count):
            queries = encode_tokens(self._student.encoders[0], self._tokens.take(rows))
            distances = compute_manhattan_distances(queries, self._encode_documents(rows, queries))
            distances[self._groups[rows, None] == self._groups[rows]] = np.inf
            top_k = min(_MINING_TOP_K, len(rows))
            nearest = np.argpartition(distances, top_k - 1, axis=1)[:, :top_k]
            choices = rng.integers(top_k, size=len(rows))
            negatives[rows] = rows[nearest[np.arange(len(rows)), choices]]
        return negatives

    def _encode_documents(self, rows: Indices, queries: Floats) -> Floats:
        return encode_tokens(self._student.encoders[-1], self._tokens.take(self._row_count + rows))

    def _create_candidate_mask(self, rows: Indices, documents: Indices) -> NDArray[np.bool_]:
        return np.ones((len(rows), len(documents)), np.bool_)


class TripletTask(RankingTask):
    """Uses `pairs.negatives` instead of mining."""

    @override
    def _get_documents(self, pairs: Pairs) -> list[str]:
        return [*pairs.b, *(pairs.negatives or ())]

    @override
    def _select_negatives(self, rng: np.random.Generator) -> Indices:
        return self._row_count + np.arange(self._row_count)


class CategoryTask(RankingTask):
    """The documents are the queries themselves, and a positive is another text of the category."""

    @override
    def _get_documents(self, pairs: Pairs) -> list[str]:
        return pairs.a

    @override
    def _select_positives(self, rng: np.random.Generator) -> Indices:
        order = np.lexsort((rng.random(self._row_count), self._groups))
        positives = np.empty_like(order)
        positives[order] = roll_within_groups(self._groups, order, 1)
        return positives

    @override
    def _encode_documents(self, rows: Indices, queries: Floats) -> Floats:
        return queries if self._student.tied else super()._encode_documents(rows, queries)

    @override
    def _create_candidate_mask(self, rows: Indices, documents: Indices) -> NDArray[np.bool_]:
        """Exclude the query itself, except as the positive of a category with one text."""
        is_allowed = rows[:, None] != documents
        np.fill_diagonal(is_allowed, True)
        return is_allowed
