"""Synthetic labeled pairs for the distillation tests."""

import itertools
from random import Random

import numpy as np

from malstm.data.pairs import Pairs
from malstm.training.objectives.registry import get_objective

SLOT_WORDS = (
    ["man", "woman", "dog", "cat"],
    ["eating", "holding", "washing"],
    ["rice", "fish", "hats"],
)
SLOT_VALUES = list(itertools.product(*SLOT_WORDS))
TEXTS = [f"A {subject} is {verb} {noun}" for subject, verb, noun in SLOT_VALUES]


def generate_graded_pairs(count, seed=0):
    """Distinct pairs. The label (1 to 5) depends mostly on the verb, the class on the subject."""
    index_pairs = Random(seed).sample(list(itertools.combinations(range(len(TEXTS)), 2)), count)
    is_equal = np.array([np.equal(SLOT_VALUES[a], SLOT_VALUES[b]) for a, b in index_pairs])
    a, b = ([TEXTS[pair[side]] for pair in index_pairs] for side in (0, 1))
    return Pairs(
        a,
        b,
        1 + is_equal @ [0.5, 3, 0.5],
        ["same" if same_subject else "other" for same_subject in is_equal[:, 0]],
    )


TRAINING_PAIRS, VALIDATION_PAIRS = (
    generate_graded_pairs(200).take(range(140)),
    generate_graded_pairs(200).take(range(140, 200)),
)


def index_examples(pairs, scale, class_names=()):
    return get_objective(pairs).index_pairs(pairs, scale, class_names)
