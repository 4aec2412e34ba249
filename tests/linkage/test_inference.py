import itertools

import numpy as np
import pytest

from malstm.linkage import inference
from malstm.linkage.agreement import Anchors, compute_agreement, estimate_reliabilities
from malstm.linkage.reviews import Reviews, adapt_logits
from malstm.linkage.terms import index_terms


def test_probabilities_equal_enumeration_on_acyclic_graph():
    candidates = np.array([[0, 1], [1, 2], [2, 3], [2, 4]])
    logits = np.random.default_rng(0).normal(1, 2, candidates.shape)
    actual = inference.infer_probabilities(logits, candidates, one_to_one=True)
    ratios = np.exp(logits) * inference.estimate_match_odds(actual.sum(), len(logits))
    expected, total = np.zeros(logits.shape), 0
    for slots in itertools.product([None, 0, 1], repeat=len(logits)):
        pairs = [(row, slot) for row, slot in enumerate(slots) if slot is not None]
        if len({candidates[pair] for pair in pairs}) == len(pairs):
            weight = np.prod([ratios[pair] for pair in pairs])
            total += weight
            for pair in pairs:
                expected[pair] += weight
    np.testing.assert_allclose(actual, expected / total, atol=1e-4)


@pytest.mark.parametrize(("other_logit", "is_match"), [(8, True), (-8, False)])
def test_same_evidence_is_judged_by_the_share_of_matches(other_logit, is_match):
    logits = np.array([[0.0]] + [[other_logit]] * 200)
    probabilities = inference.infer_probabilities(logits, np.arange(201)[:, None], one_to_one=True)
    assert probabilities[0, 0] > 0.9 if is_match else probabilities[0, 0] < 0.1


def test_cosine_equals_dense_computation():
    left, right = [("red oak table", "x12"), ("pine chair", "")], [("oak table x12",), ("lamp",)]
    terms = index_terms(left, right)
    vectors = np.zeros((4, len(terms.idf)))
    for row, (matrix, record) in enumerate(itertools.product(terms[:2], (0, 1))):
        ids = matrix.term_ids[matrix.offsets[record] : matrix.offsets[record + 1]]
        vectors[row, ids] = terms.idf[ids] / np.linalg.norm(terms.idf[ids])
    candidates = np.array([[0, 1], [0, 1]])
    actual = compute_agreement(terms, estimate_reliabilities(terms, None), candidates).cosines
    np.testing.assert_allclose(actual, vectors[:2] @ vectors[2:].T, atol=1e-5)


def test_column_that_partners_never_share_becomes_unreliable():
    left = [(f"{100 + row}", f"{500 + row}") for row in range(200)]
    terms = index_terms(left, [(name,) for name, _ in left])
    anchors = Anchors(np.arange(200), np.arange(200), np.ones(200, np.float32))
    first_record = estimate_reliabilities(terms, anchors)[0][: terms.left.offsets[1]]
    shared, unshared = np.array_split(first_record, 2)
    assert unshared.max() < 0.2 < 0.8 < shared.min()


def test_reviews_teach_a_feature_to_unreviewed_rows():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 4, 3)).astype(np.float32)
    candidates, slots = np.arange(1600).reshape(400, 4), features[..., 1].argmax(axis=1)
    reviews = Reviews({row: candidates[row, slots[row]] for row in range(100)}, set())
    logits = adapt_logits(np.zeros((400, 4), np.float32), features, candidates, reviews)
    assert (logits.argmax(axis=1) == slots)[100:].mean() > 0.85
