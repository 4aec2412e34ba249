"""The flat index against SciPy's brute force."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from malstm.search.vector import flat_index
from malstm.search.vector.flat_index import FlatIndex, compute_row_distances
from malstm.search.vector.quantizer import ScalarQuantizer

DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "far from zero": lambda rng, shape: 1000 + rng.normal(0, 0.01, shape),
    "tiny": lambda rng, shape: rng.normal(0, 1e-20, shape),
    "uneven": lambda rng, shape: rng.normal(size=shape) * np.logspace(-4, 2, shape[1]),
    "many ties": lambda rng, shape: rng.integers(0, 2, shape),
    "all equal": lambda rng, shape: np.zeros(shape),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_search_matches_brute_force(distribution):
    rng = np.random.default_rng(0)
    for width in (1, 7, 8, 50, 256, 1101):
        row_count, query_count, k = rng.integers(1, 900), rng.integers(1, 20), rng.integers(1, 40)
        rows, queries = (
            DISTRIBUTIONS[distribution](rng, (n, width)).astype("f4")
            for n in (row_count, query_count)
        )
        k, expected = min(k, row_count), cdist(queries, rows, "cityblock")
        actual, distances = FlatIndex(rows).search(queries, k)
        np.testing.assert_allclose(distances, np.sort(expected)[:, :k], rtol=1e-5)
        np.testing.assert_allclose(distances, np.take_along_axis(expected, actual, 1), rtol=1e-5)
        if distribution in ("many ties", "all equal"):
            np.testing.assert_array_equal(actual, np.argsort(expected, kind="stable")[:, :k])


def test_rows_far_outside_the_fitted_range_are_found():
    rng = np.random.default_rng(1)
    rows = (rng.normal(size=(300, 20)) * np.repeat([1, 100], [200, 100])[:, None]).astype("f4")
    index = FlatIndex(rows[:200])
    index.snapshot()
    for start in range(200, 300, 7):
        index.append(rows[start : start + 7])
        actual = index.search(rows, 3).rows
        expected = cdist(rows, index.vectors, "cityblock")
        np.testing.assert_array_equal(actual, np.argsort(expected)[:, :3])


@pytest.mark.parametrize("width", [67, 256])
def test_projected_codes_find_rows_at_radius_boundary(width):
    rng = np.random.default_rng(2)
    rows, radius = rng.normal(size=(600, width)).astype("f4"), 0.2 * width
    quantizer = ScalarQuantizer.fit(rows, radius)
    assert quantizer.projection.shape[1] < width
    # The projection preserves the length of these offsets, which makes the bound tight.
    offsets = rng.normal(size=(600, quantizer.projection.shape[1])) @ quantizer.projection.T
    inside = rng.random(600) < 0.5
    offsets *= (radius * np.where(inside, 0.9999, 1.0001) / np.abs(offsets).sum(axis=1))[:, None]
    actual = FlatIndex(rows, quantizer).search((rows + offsets).astype("f4"), 1, radius=radius).rows
    np.testing.assert_array_equal(actual[:, 0], np.where(inside, range(600), -1))


@pytest.mark.parametrize("query_count", [1, 100])
def test_result_is_independent_of_thread_count(monkeypatch, query_count):
    rng = np.random.default_rng(3)
    index = FlatIndex(rng.integers(0, 3, (1000, 9)).astype("f4"))
    mask = np.arange(1000) % 3 != 0
    queries = rng.integers(0, 3, (query_count, 9)).astype("f4")
    serial = index.search(queries, 20, mask=mask)
    monkeypatch.setattr(flat_index, "get_thread_count", lambda: 5)
    monkeypatch.setattr(flat_index, "_MIN_WORDS_PER_THREAD", 1)
    np.testing.assert_array_equal(index.search(queries, 20, mask=mask), serial)
    assert (serial.rows % 3 != 0).all()


def test_mask_restricts_search_to_selected_rows():
    rng = np.random.default_rng(4)
    rows, queries = rng.normal(size=(500, 16)).astype("f4"), rng.normal(size=(9, 16)).astype("f4")
    mask = rng.random(500) < 0.02
    actual, distances = FlatIndex(rows).search(queries, 30, mask=mask)
    expected = np.flatnonzero(mask)[cdist(queries, rows[mask], "cityblock").argsort()]
    np.testing.assert_array_equal(actual[:, : mask.sum()], expected)
    assert (actual[:, mask.sum() :] == -1).all()
    np.testing.assert_array_equal(compute_row_distances(queries, rows, actual), distances)
    assert (FlatIndex.empty(16).search(queries, 3).rows == -1).all()
    with pytest.raises(ValueError, match="mask of shape"):
        FlatIndex(rows).search(queries, 3, mask=mask[1:])


SEARCH_SCRIPT = """
import numpy as np
from malstm.search.vector.flat_index import FlatIndex
rows = np.random.default_rng(0).normal(size=(400, 1037)).astype("f4")
actual = FlatIndex(rows[20:]).search(rows[:20], 5).rows
assert (actual == np.abs(rows[:20, None] - rows[20:]).sum(2).argsort()[:, :5]).all()
"""


@pytest.mark.parametrize("features", ["", "+sse2,+avx,+avx2"])
def test_search_is_correct_on_other_cpu_features(features):
    if features and not np._core._multiarray_umath.__cpu_features__.get("AVX2"):
        pytest.skip("this processor cannot run AVX2")
    environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    process = subprocess.run([sys.executable, "-c", SEARCH_SCRIPT], env=os.environ | environment)
    assert process.returncode == 0
