"""Evaluators for label types whose rows are queries into a set of candidates.

A row is out of scope if no candidate is a correct answer. Data with such rows is evaluated through
`Index.match`, so that a refusal below the threshold is a prediction too.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import NamedTuple, override

import numpy as np
from numpy.typing import NDArray

from malstm.data.pairs import Pairs
from malstm.errors import InputError
from malstm.evaluation.evaluators.base import Evaluator, RowErrors
from malstm.evaluation.nearest import (
    compare_nearest_categories,
    compute_match_ranks,
    find_nearest_texts,
)
from malstm.evaluation.scales import get_decision_threshold
from malstm.metrics.statistics import compute_rate
from malstm.model import Model
from malstm.search.index import Index
from malstm.text.rules import compute_text_key


class _MatchTask(NamedTuple):
    """The answer of `candidates[i]` is `answers[i]`. `expected` has one set for each query."""

    candidates: list[str]
    answers: list[str]
    expected: list[set[str]]  # empty for an out-of-scope query


class _MatchResults(NamedTuple):
    answers: list[str | None]  # None for a refusal
    is_correct: NDArray[np.bool_]
    is_in_scope: NDArray[np.bool_]


class _RetrievalEvaluator(Evaluator):
    @override
    def check_inputs(self, pairs: Pairs, known: Pairs | None) -> None:
        if known is not None and known.shape != pairs.shape:
            raise InputError(f"expected `known` with the label type of {pairs}, got {known}")
        if (task := self._create_match_task(pairs, known)) and not task.candidates:
            raise InputError("there is no candidate to match: give labeled texts as `known`")

    @override
    def compute_metrics(self, model: Model, pairs: Pairs, known: Pairs | None) -> dict[str, float]:
        if not (task := self._create_match_task(pairs, known)):
            return self._compute_rank_metrics(model, pairs, known)
        answers, is_correct, is_in_scope = _run_match_task(model, pairs.a, task)
        is_answered = np.array([answer is not None for answer in answers])
        return {
            "out_of_scope": int((~is_in_scope).sum()),
            "accuracy": float(is_correct.mean()),
            "in_scope_accuracy": compute_rate(is_correct[is_in_scope].sum(), is_in_scope.sum()),
            "out_of_scope_recall": float(is_correct[~is_in_scope].mean()),
            "precision": compute_rate(is_correct[is_answered].sum(), is_answered.sum()),
            "threshold": get_decision_threshold(model),
        }

    @override
    def compute_row_errors(self, model: Model, pairs: Pairs, known: Pairs | None) -> RowErrors:
        if not (task := self._create_match_task(pairs, known)):
            return self._compute_rank_errors(model, pairs, known)
        answers, is_correct, _ = _run_match_task(model, pairs.a, task)
        # A wrong answer is worse than a wrong refusal.
        errors = ~is_correct * np.array([1 if answer is None else 2 for answer in answers])
        return RowErrors(errors, {"text": pairs.a, "expected": pairs.b, "answer": answers})

    @abstractmethod
    def _create_match_task(self, pairs: Pairs, known: Pairs | None) -> _MatchTask | None:
        """Return None if every row is in scope."""

    @abstractmethod
    def _compute_rank_metrics(
        self, model: Model, pairs: Pairs, known: Pairs | None
    ) -> dict[str, float]: ...

    @abstractmethod
    def _compute_rank_errors(
        self, model: Model, pairs: Pairs, known: Pairs | None
    ) -> RowErrors: ...


class PositiveEvaluator(_RetrievalEvaluator):
    """The candidates are `pairs.b` and `known.b`. A row whose `b` is empty is out of scope."""

    @override
    def _create_match_task(self, pairs: Pairs, known: Pairs | None) -> _MatchTask | None:
        if all(pairs.b):
            return None
        texts = filter(None, [*(known.b if known else ()), *pairs.b])
        candidates = {compute_text_key(text): text for text in texts}
        expected: dict[str, set[str]] = {query: set() for query in pairs.a}
        for query, answer in zip(pairs.a, pairs.b, strict=True):
            if answer:
                expected[query].add(candidates[compute_text_key(answer)])
        answers = list(candidates.values())
        rows = zip(pairs.a, pairs.b, strict=True)
        return _MatchTask(answers, answers, [expected[a] if b else set() for a, b in rows])

    @override
    def _compute_rank_metrics(
        self, model: Model, pairs: Pairs, known: Pairs | None
    ) -> dict[str, float]:
        ranks = compute_match_ranks(model, pairs, known.b if known else ())
        return {"recall_at_1": float((ranks == 1).mean()), "mrr": float((1 / ranks).mean())}

    @override
    def _compute_rank_errors(self, model: Model, pairs: Pairs, known: Pairs | None) -> RowErrors:
        ranks = compute_match_ranks(model, pairs, known.b if known else ())
        return RowErrors(ranks - 1, {"a": pairs.a, "b": pairs.b, "rank": ranks})


class CategoryEvaluator(_RetrievalEvaluator):
    """The candidates are `known.a`, or else the other rows of `pairs`.

    A row is out of scope if its category is empty, or absent from `known`.
    """

    @override
    def check_inputs(self, pairs: Pairs, known: Pairs | None) -> None:
        if known is None and len(pairs) < 2:
            raise InputError(f"there are too few rows to evaluate: {len(pairs)}")
        super().check_inputs(pairs, known)

    @override
    def compute_metrics(self, model: Model, pairs: Pairs, known: Pairs | None) -> dict[str, float]:
        return super().compute_metrics(model, _align_categories(pairs, known), known)

    @override
    def compute_row_errors(self, model: Model, pairs: Pairs, known: Pairs | None) -> RowErrors:
        return super().compute_row_errors(model, _align_categories(pairs, known), known)

    @override
    def _create_match_task(self, pairs: Pairs, known: Pairs | None) -> _MatchTask | None:
        if known is None:
            return None if all(pairs.b) else _MatchTask([], [], [])
        known = known.take([row for row, category in enumerate(known.b) if category])
        categories = set(known.b)
        expected = [{category} & categories for category in pairs.b]
        return None if all(expected) else _MatchTask(known.a, known.b, expected)

    @override
    def _compute_rank_metrics(
        self, model: Model, pairs: Pairs, known: Pairs | None
    ) -> dict[str, float]:
        return {"accuracy": float(compare_nearest_categories(model, pairs, known).mean())}

    @override
    def _compute_rank_errors(self, model: Model, pairs: Pairs, known: Pairs | None) -> RowErrors:
        neighbors = (known or pairs).take(find_nearest_texts(model, pairs, known))
        scores = model.score(pairs.a, neighbors.a)
        is_incorrect = np.array(neighbors.b, object) != np.array(pairs.b, object)
        columns = {"text": pairs.a, "category": pairs.b, "answer": neighbors.b}
        return RowErrors(
            is_incorrect * (1 + scores - scores.min()),
            {**columns, "nearest": neighbors.a, "score": scores},
        )


def _align_categories(pairs: Pairs, known: Pairs | None) -> Pairs:
    """Spell each category as `known` does, so that "Refund" for "refund" is not out of scope."""
    if known is None:
        return pairs
    name_by_key = {compute_text_key(name): name for name in dict.fromkeys(known.b) if name}
    unknown_names = filter(None, set(pairs.b) - set(known.b))
    aliases = {name: name_by_key.get(compute_text_key(name), name) for name in unknown_names}
    return replace(pairs, b=[aliases.get(name, name) for name in pairs.b])


def _run_match_task(model: Model, queries: list[str], task: _MatchTask) -> _MatchResults:
    index = Index(model)
    # With the answer as metadata, `match` knows which tied candidates are equivalent.
    index.add(task.candidates, metadata=[{"answer": answer} for answer in task.answers])
    hits = index.match(queries, get_decision_threshold(model))
    answers = [None if hit is None else hit.metadata["answer"] for hit in hits]
    is_correct = [
        answer in expected if expected else answer is None
        for answer, expected in zip(answers, task.expected, strict=True)
    ]
    return _MatchResults(answers, np.array(is_correct), np.array(list(map(bool, task.expected))))
