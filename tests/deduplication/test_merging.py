from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from malstm.deduplication.merging import Edges, merge_groups


def merge_rows(matrix, threshold, is_candidate=True):
    earlier, later = np.nonzero(np.triu((matrix >= threshold) & is_candidate, 1))
    edges = Edges(earlier, later, matrix[earlier, later])
    return merge_groups(len(matrix), edges, lambda a, b: matrix[a, b], threshold)


@pytest.mark.parametrize("seed", range(40))
def test_stricter_threshold_drops_subset_and_each_row_matches_kept_row(seed):
    rng = np.random.default_rng(seed)
    points = rng.random((40, 1 + seed % 4))
    matrix = (1 - cdist(points, points)).round(1 + seed % 3)  # with ties
    is_candidate = rng.random(matrix.shape) < (1 if seed % 2 else 0.3)
    dropped_sets = []
    for threshold in np.linspace(1, 0, 21):
        representatives, scores = merge_rows(matrix, threshold, is_candidate)
        dropped = np.flatnonzero(representatives >= 0)
        kept = representatives[dropped]
        assert (representatives[kept] < 0).all()
        assert (kept < dropped).all()
        assert (scores[dropped] == matrix[kept, dropped]).all()
        assert (scores[dropped] >= threshold).all()
        dropped_sets.append(set(dropped))
    assert all(stricter <= looser for stricter, looser in pairwise(dropped_sets))
    assert len(dropped_sets[-1]) > 30


def test_closest_pair_is_merged_first():
    # Row by row, 0.8 would drop row 1 alone, and 0.9 rows 2 and 3.
    matrix = np.array([[1, 0.8, 0, 0], [0.8, 1, 0.9, 0.9], [0, 0.9, 1, 0], [0, 0.9, 0, 1]])
    for threshold in (0.8, 0.9):
        assert merge_rows(matrix, threshold)[0].tolist() == [-1, -1, 1, 1]


def test_group_joins_earlier_row_that_matches_all_its_rows():
    matrix = np.array([[1, 0.8, 0.7], [0.8, 1, 0.9], [0.7, 0.9, 1]])
    assert merge_rows(matrix, 0.75)[0].tolist() == [-1, -1, 1]
    assert merge_rows(matrix, 0.7)[0].tolist() == [-1, 0, 0]
