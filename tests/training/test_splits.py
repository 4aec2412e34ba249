from typing import get_args

import numpy as np
import pytest

import malstm
from malstm.data.pairs import LabelType
from malstm.evaluation.evaluators.registry import EVALUATORS
from malstm.training.datasets.groups import assign_row_groups
from malstm.training.objectives.registry import OBJECTIVES, get_objective

RNG = np.random.default_rng(0)


def split_pairs(pairs, fraction, seed):
    return get_objective(pairs).split_pairs(pairs, fraction, seed)


def test_split_groups_duplicates_and_stratifies_labels():
    a, b = [f"question {n}" for n in range(200)], [f"answer {n}" for n in range(200)]
    labels = np.repeat([0.0, 1.0], 100)
    duplicates = [text.upper() + "?" for text in b]
    rows, validation_pairs = split_pairs(
        malstm.Pairs(a + duplicates, b + a, np.tile(labels, 2)), 0.3, seed=0
    )
    assert (len(validation_pairs), validation_pairs.scores.mean()) == (120, 0.5)
    assert not {*rows.a, *rows.b} & {*validation_pairs.a, *validation_pairs.b}


def test_split_groups_queries_and_swapped_triplets():
    queries, texts = [f"query {n % 20}" for n in range(100)], [f"text {n}" for n in range(100)]
    rows, validation_pairs = split_pairs(
        malstm.Pairs(queries, texts, RNG.uniform(1, 5, 100)), 0.3, seed=0
    )
    assert len(validation_pairs) == 30
    assert not set(rows.a) & set(validation_pairs.a)
    other_texts = [f"other {n}" for n in range(100)]
    rows, validation_pairs = split_pairs(
        malstm.Pairs(texts + other_texts, other_texts + texts, negatives=queries * 2), 0.3, 0
    )
    assert not set(rows.a) & set(validation_pairs.b)


def test_rows_with_shared_texts_form_one_group():
    pairs = malstm.Pairs(["a", "c", "b", "x"], ["b", "d", "c", "y"])
    assert assign_row_groups(pairs).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("fraction", [0.01, 0.3, 0.99])
def test_training_split_keeps_label_type(fraction):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        labels = rng.integers(2, size=rng.integers(4, 12)).astype(float)
        labels[rng.integers(len(labels))] = rng.choice([-1, 0.5, 2])
        texts = [f"text {n}" for n in range(len(labels))]
        rows, validation_pairs = split_pairs(
            malstm.Pairs(texts, list(map(str.upper, texts)), labels), fraction, seed
        )
        assert rows.shape == "graded"
        assert (
            len(rows) >= 2
            and len(validation_pairs) >= 1
            and len(rows) + len(validation_pairs) == len(labels)
        )


def test_every_label_type_has_objective_and_evaluator():
    label_types = get_args(getattr(LabelType, "__value__", LabelType))
    assert set(label_types) == OBJECTIVES.keys() == EVALUATORS.keys()
