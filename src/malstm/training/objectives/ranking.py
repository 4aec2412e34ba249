"""Objectives with a ranking loss: positive pairs, triplets, and texts with categories."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import compute_paired_distances
from malstm.data.pairs import Pairs
from malstm.errors import InputError
from malstm.evaluation.nearest import compare_nearest_categories, compute_match_ranks
from malstm.metrics.statistics import Values
from malstm.model import Model
from malstm.progress import log
from malstm.search.index import Index
from malstm.training.core.loop import Task
from malstm.training.datasets.groups import (
    GroupIds,
    assign_row_groups,
    factorize_keys,
    roll_within_groups,
)
from malstm.training.datasets.indexed_pairs import IndexedPairs, index_texts
from malstm.training.datasets.labels import Scale
from malstm.training.datasets.rows import sample_pairs
from malstm.training.datasets.splits import assign_split_groups
from malstm.training.heads.blend import DESCENDING_WEIGHTS, select_blend
from malstm.training.heads.thresholds import choose_threshold, score_positives_and_hard_negatives
from malstm.training.objectives.base import Objective, TaskInputs
from malstm.training.objectives.ranking_task import CategoryTask, RankingTask, TripletTask
from malstm.training.objectives.validation import ValidationMetric
from malstm.training.settings import Settings

TEMPERATURE = 0.04  # of the ranking loss, as a fraction of the distance between unrelated texts
_MAX_DISTRACTORS = 5000  # training answers that compete with each validation answer
_MAX_KNOWN_TEXTS = 20_000  # training texts searched for a category or a hard negative
_MIN_THRESHOLD_QUERIES = 30
_MAX_BLEND_QUERIES, _BLEND_DEPTH = 1000, 10


class _RankingObjective(Objective):
    rehearsal_weight = 40.0
    _task_type: type[RankingTask] = RankingTask

    @override
    def _assign_split_groups(self, pairs: Pairs) -> GroupIds:
        return assign_split_groups(pairs, by_query=True)

    @override
    def index_pairs(
        self, pairs: Pairs, scale: Scale, class_names: Sequence[str] = ()
    ) -> IndexedPairs:
        return IndexedPairs(*index_texts(pairs))

    @override
    def create_task(self, inputs: TaskInputs) -> Task:
        # The sample is shuffled, so consecutive texts are unrelated.
        queries = inputs.initial_encoder.encode_query(inputs.sample.a)
        documents = inputs.initial_encoder.encode_document(inputs.sample.a)
        distance = float(compute_paired_distances(queries[:-1], documents[1:]).mean()) + 1e-6
        groups = self._assign_match_groups(inputs.pairs)
        return self._task_type(
            inputs.student, inputs.pairs, groups, inputs.batch_size, TEMPERATURE * distance
        )

    @override
    def create_validation_metric(self, pairs: Pairs, validation_pairs: Pairs) -> ValidationMetric:
        # Without the training answers as distractors, a small validation set would be too easy.
        distractors = [
            *(validation_pairs.negatives or ()),
            *sample_pairs(pairs, _MAX_DISTRACTORS).b,
        ]
        return ValidationMetric(
            "MRR", lambda encoder: 1 / compute_match_ranks(encoder, validation_pairs, distractors)
        )

    @override
    def fit_score_heads(
        self, model: Model, pairs: Pairs, validation_pairs: Pairs, scale: Scale, settings: Settings
    ) -> Model:
        if model.cross_encoder is not None:
            model = self._fit_blend(model, pairs, validation_pairs)
        return self.fit_threshold(model, pairs, validation_pairs, settings.precision)

    def _fit_blend(self, model: Model, pairs: Pairs, validation_pairs: Pairs) -> Model:
        """Maximize the MRR among each query's nearest candidates. A tie favors the embeddings,
        since the labels may pair questions with answers, which the cross-encoder does not know.
        """
        queries = sample_pairs(validation_pairs, _MAX_BLEND_QUERIES)
        query_groups, candidates, candidate_groups = self._create_search_task(pairs, queries)
        group_by_text = dict(zip(candidates, candidate_groups.tolist(), strict=True))
        index = Index(model)
        index.add(list(group_by_text))
        results = index.search(queries.a, _BLEND_DEPTH, mode="vector")
        texts, depth = [hit.text for hits in results for hit in hits], len(results[0])
        hit_groups = np.reshape([group_by_text[text] for text in texts], (-1, depth))
        is_relevant = hit_groups == query_groups[:, None]

        def compute_mrr(scores: Values) -> float:
            scores = scores.reshape(-1, depth)
            best_relevant = np.where(is_relevant, scores, -np.inf).max(axis=1, keepdims=True)
            return float(np.mean(1 / (1 + ((scores >= best_relevant) & ~is_relevant).sum(axis=1))))

        repeated_queries = [query for query in queries.a for _ in range(depth)]
        return select_blend(model, repeated_queries, texts, compute_mrr, DESCENDING_WEIGHTS)

    @override
    def fit_threshold(
        self, model: Model, pairs: Pairs, validation_pairs: Pairs, precision: float | None
    ) -> Model:
        """Keep the model's threshold, unless it has none or `precision` is given.

        These labels order candidates but contain no query that should be rejected. The substitutes
        (each query's nearest incorrect candidate) are far harder than real out-of-scope queries, so
        a threshold fitted to them refuses correct matches. Rehearsal preserves the score scale, and
        with it the meaning of the existing threshold.
        """
        if precision is None and model.threshold is not None:
            return model
        scores, labels = score_positives_and_hard_negatives(
            model, validation_pairs.a, *self._create_search_task(pairs, validation_pairs)
        )
        if len(validation_pairs) < _MIN_THRESHOLD_QUERIES or not np.ptp(scores[labels == 0]):
            log.warning(
                "The threshold is unchanged: fitting it needs %d validation rows with incorrect "
                "candidates, got %d rows.",
                _MIN_THRESHOLD_QUERIES,
                len(validation_pairs),
            )
            return model
        # Half of the labels are positive by construction, where accepting everything maximizes F1.
        return replace(model, threshold=choose_threshold(scores, labels, precision, "accuracy"))

    def _create_search_task(
        self, pairs: Pairs, queries: Pairs
    ) -> tuple[GroupIds, list[str], GroupIds]:
        """Return the groups of `queries`, the texts to search, and the groups of those texts."""
        known = sample_pairs(pairs, _MAX_KNOWN_TEXTS)
        combined = Pairs(queries.a + known.a, queries.b + known.b)
        groups = self._assign_match_groups(combined)
        candidates = self._get_candidates(combined, len(queries))
        return groups[: len(queries)], candidates, groups[-len(candidates) :]

    def _assign_match_groups(self, pairs: Pairs) -> GroupIds:
        """Return a group id for each row. Rows of one group are never each other's negatives."""
        return assign_row_groups(pairs)

    def _get_candidates(self, pairs: Pairs, validation_count: int) -> list[str]:
        """Return the searched texts. The first `validation_count` rows are the queries."""
        return pairs.b


class PositiveObjective(_RankingObjective):
    label_type = "positive"
    description = "positive pairs; the loss ranks each match above in-batch and mined negatives"

    @override
    def select_known(self, pairs: Pairs) -> Pairs:
        return sample_pairs(pairs, _MAX_DISTRACTORS)


class TripletObjective(_RankingObjective):
    label_type = "triplets"
    description = "triplets; the loss ranks each match above its own and in-batch negatives"
    _task_type = TripletTask

    @override
    def _fit_blend(self, model: Model, pairs: Pairs, validation_pairs: Pairs) -> Model:
        """Maximize the triplet accuracy."""
        a, b = validation_pairs.a * 2, [*validation_pairs.b, *(validation_pairs.negatives or ())]

        def compute_accuracy(scores: Values) -> float:
            return float(np.greater(*np.split(scores, 2)).mean())

        return select_blend(model, a, b, compute_accuracy, DESCENDING_WEIGHTS)


class CategoryObjective(_RankingObjective):
    label_type = "categories"
    description = "texts with categories; the loss ranks a text's own category above nearby ones"
    _task_type = CategoryTask

    @override
    def _assign_split_groups(self, pairs: Pairs) -> GroupIds:
        return assign_split_groups(pairs, by_query=False)

    @override
    def _get_split_labels(self, pairs: Pairs) -> NDArray[Any]:
        return np.asarray(pairs.b)

    @override
    def _filter_validation_groups(self, groups: GroupIds, strata: GroupIds) -> GroupIds:
        """Reserve the first text of each category for training, so that the rest have a match."""
        candidates = groups[1:][np.diff(strata) == 0]
        if not len(candidates) or not strata.any():
            raise InputError("training needs two or more categories, and one with several texts")
        return candidates

    @override
    def index_pairs(
        self, pairs: Pairs, scale: Scale, class_names: Sequence[str] = ()
    ) -> IndexedPairs:
        """Pair each text with the next one of its category, cyclically."""
        texts, indices = index_texts(pairs)
        categories = np.empty(len(texts), np.intp)
        categories[indices[:, 0]] = np.unique(pairs.b, return_inverse=True)[1]
        order = np.argsort(categories, kind="stable")
        indices = np.stack([order, roll_within_groups(categories, order, -1)], axis=1)
        return IndexedPairs(texts, indices, categories=categories)

    @override
    def select_known(self, pairs: Pairs) -> Pairs:
        """Sample the training texts, with at least one of every category."""
        shuffled = sample_pairs(pairs, len(pairs))
        first_rows = np.unique(shuffled.b, return_index=True)[1]
        return shuffled.take(np.union1d(first_rows, np.arange(min(len(pairs), _MAX_KNOWN_TEXTS))))

    @override
    def create_validation_metric(self, pairs: Pairs, validation_pairs: Pairs) -> ValidationMetric:
        known = self.select_known(pairs)
        return ValidationMetric(
            "Accuracy", lambda encoder: compare_nearest_categories(encoder, validation_pairs, known)
        )

    @override
    def _assign_match_groups(self, pairs: Pairs) -> GroupIds:
        """Group by category alone: a text listed under two categories must not merge them."""
        return factorize_keys(pairs.b)

    @override
    def _get_candidates(self, pairs: Pairs, validation_count: int) -> list[str]:
        return pairs.a[validation_count:]
