"""How well the terms of two records agree, given how reliable each term is in these two tables.

A term's reliability is the probability that a record's partner has it too: the m-probability of
Fellegi and Sunter. It is estimated from probable matches, so that a missing word of a title counts
against a candidate, and a missing word of a description that only one table has does not.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel
from malstm.compute.matrices import Floats
from malstm.compute.threads import get_thread_count, run_parallel, split_range
from malstm.linkage.terms import GROUP_COUNT, IndexedTerms, Integers, TermMatrix

_PRIOR_RELIABILITY = 0.7
_CLASS_PRIOR_WEIGHT, _TERM_PRIOR_WEIGHT = 30, 3  # in observations
_IDF_BIN_COUNT = 4
_MAX_RELIABILITY = 0.98
# The values that are summed over a record's terms.
_VALUE_COUNT = 5
_WEIGHT, _PENALTY, _CONFLICT, _SQUARED_WEIGHT, _EXCLUSIVITY = range(_VALUE_COUNT)


class Anchors(NamedTuple):
    """Probable matches. A right record that occurs several times is compared with the last one."""

    left: Integers
    right: Integers
    weights: Floats


class Agreement(NamedTuple):
    """The first two axes are (left records, candidates)."""

    cosines: Floats
    coverages: Floats  # (..., side, group): the share of the side's weight that the other has
    penalties: Floats  # (..., side, group): the surprisal of the side's terms that the other lacks
    conflicts: Floats  # as `penalties`, but only of terms that the other table has elsewhere
    shared_weights: Floats  # (..., group)
    exclusivities: Floats  # (..., group): about the number of terms that only these two have


def estimate_reliabilities(terms: IndexedTerms, anchors: Anchors | None) -> tuple[Floats, Floats]:
    """Return the reliability of each entry of the left and of the right matrix."""
    sides = terms.left, terms.right
    reliabilities = [np.full(len(side.term_ids), _PRIOR_RELIABILITY, np.float32) for side in sides]

    def estimate_side(side: int) -> None:
        assert anchors is not None
        matrix, other = sides[side], sides[1 - side]
        partners, weights = (
            np.full(len(matrix.offsets) - 1, -1),
            np.zeros(len(matrix.offsets) - 1, np.float32),
        )
        records = anchors.left, anchors.right
        partners[records[side]], weights[records[side]] = records[1 - side], anchors.weights
        class_count = (int(matrix.classes.max(initial=0)) + 1) * _IDF_BIN_COUNT
        buffers = (
            np.full(len(terms.idf), -1, np.int32),
            np.zeros((len(terms.idf), 2), np.float32),
            np.zeros((class_count, 2)),
        )
        _estimate_entries(matrix, other, terms.idf, partners, weights, buffers, reliabilities[side])

    run_parallel(estimate_side, [] if anchors is None else [(0,), (1,)])
    return reliabilities[0], reliabilities[1]


def compute_agreement(
    terms: IndexedTerms, reliabilities: tuple[Floats, Floats], candidates: Integers
) -> Agreement:
    """`candidates` (left records, width) holds right records, and -1 where there is none."""
    sides = terms.left, terms.right
    values = [np.empty((len(side.term_ids), _VALUE_COUNT), np.float32) for side in sides]
    totals = [
        np.zeros((len(side.offsets) - 1, GROUP_COUNT, _VALUE_COUNT), np.float32) for side in sides
    ]
    run_parallel(
        _write_values,
        [
            (sides[i], terms.idf, terms.exclusivities, reliabilities[i], values[i], totals[i])
            for i in (0, 1)
        ],
    )
    shared: NDArray[Any] = np.zeros((*candidates.shape, 2, GROUP_COUNT, _VALUE_COUNT), np.float32)
    dot_products: NDArray[Any] = np.zeros(candidates.shape, np.float32)

    def sum_range(start: int, stop: int) -> None:
        entry_by_term = np.full(len(terms.idf), -1, np.int32)
        _sum_shared_values(
            *sides, *values, candidates, (start, stop), entry_by_term, shared, dot_products
        )

    run_parallel(sum_range, split_range(len(candidates), get_thread_count()))
    norms = [np.sqrt(total[..., _SQUARED_WEIGHT].sum(axis=1)) + 1e-6 for total in totals]
    weights, penalties, conflicts = (
        np.stack(
            np.broadcast_arrays(totals[0][:, None, :, value], totals[1][..., value][candidates]),
            axis=2,
        )
        for value in (_WEIGHT, _PENALTY, _CONFLICT)
    )
    return Agreement(
        dot_products / (norms[0][:, None] * norms[1][candidates]),
        (shared[..., _WEIGHT] + 0.05) / (weights + 0.1),
        np.maximum(penalties - shared[..., _PENALTY], 0),
        np.maximum(conflicts - shared[..., _CONFLICT], 0),
        shared[:, :, 0, :, _WEIGHT] / 2 + shared[:, :, 1, :, _WEIGHT] / 2,
        shared[:, :, 0, :, _EXCLUSIVITY] / 2 + shared[:, :, 1, :, _EXCLUSIVITY] / 2,
    )


@kernel
def _estimate_entries(
    matrix: TermMatrix,
    other: TermMatrix,
    idf: Floats,
    partners: Integers,
    weights: Floats,
    buffers: tuple[NDArray[np.int32], Floats, NDArray[np.float64]],
    reliabilities: Floats,
) -> None:
    """Each term's estimate is smoothed toward its class's, and leaves out the record itself."""
    last_records, term_counts, class_counts = buffers  # counts: observed, and shared with a partner
    for is_counting in (True, False):
        for record in range(len(partners)):
            partner, weight = partners[record], weights[record]
            if is_counting and partner >= 0:
                for entry in range(other.offsets[partner], other.offsets[partner + 1]):
                    last_records[other.term_ids[entry]] = record
            for entry in range(matrix.offsets[record], matrix.offsets[record + 1]):
                term = matrix.term_ids[entry]
                idf_bin = min(int(idf[term] * _IDF_BIN_COUNT), _IDF_BIN_COUNT - 1)
                class_index = matrix.classes[entry] * _IDF_BIN_COUNT + idf_bin
                if is_counting:  # `reliabilities` holds the record's own contribution for now
                    reliabilities[entry] = shared_weight = weight * (last_records[term] == record)
                    term_counts[term, 0] += weight
                    term_counts[term, 1] += shared_weight
                    class_counts[class_index, 0] += weight
                    class_counts[class_index, 1] += shared_weight
                    continue
                prior = (
                    class_counts[class_index, 1] + _CLASS_PRIOR_WEIGHT * _PRIOR_RELIABILITY
                ) / (class_counts[class_index, 0] + _CLASS_PRIOR_WEIGHT)
                shared_count = (
                    term_counts[term, 1] - reliabilities[entry] + _TERM_PRIOR_WEIGHT * prior
                )
                reliability = shared_count / (term_counts[term, 0] - weight + _TERM_PRIOR_WEIGHT)
                reliabilities[entry] = min(max(reliability, 0.0), _MAX_RELIABILITY)


@kernel
def _write_values(
    matrix: TermMatrix,
    idf: Floats,
    exclusivities: Floats,
    reliabilities: Floats,
    values: Floats,
    totals: Floats,
) -> None:
    for record in range(len(totals)):
        for entry in range(matrix.offsets[record], matrix.offsets[record + 1]):
            term, reliability = matrix.term_ids[entry], reliabilities[entry]
            values[entry, _WEIGHT] = weight = idf[term] * reliability
            values[entry, _PENALTY] = -np.log(np.float32(1) - reliability) * idf[term]
            values[entry, _CONFLICT] = values[entry, _PENALTY] * (exclusivities[term] > 0)
            values[entry, _SQUARED_WEIGHT] = weight * idf[term]
            values[entry, _EXCLUSIVITY] = exclusivities[term]
            for column in range(_VALUE_COUNT):
                totals[record, matrix.groups[entry], column] += values[entry, column]


@kernel
def _sum_shared_values(
    left: TermMatrix,
    right: TermMatrix,
    left_values: Floats,
    right_values: Floats,
    candidates: Integers,
    record_range: tuple[int, int],
    entry_by_term: NDArray[np.int32],
    shared: Floats,
    dot_products: Floats,
) -> None:
    for record in range(record_range[0], record_range[1]):
        first_entry = left.offsets[record]
        for entry in range(first_entry, left.offsets[record + 1]):
            entry_by_term[left.term_ids[entry]] = entry
        for slot in range(candidates.shape[1]):
            other, sums, dot_product = candidates[record, slot], shared[record, slot], np.float32(0)
            if other < 0:
                continue
            for other_entry in range(right.offsets[other], right.offsets[other + 1]):
                entry = entry_by_term[right.term_ids[other_entry]]
                if entry >= first_entry:
                    group, other_group = left.groups[entry], right.groups[other_entry]
                    for column in range(_VALUE_COUNT):
                        sums[0, group, column] += left_values[entry, column]
                        sums[1, other_group, column] += right_values[other_entry, column]
                    dot_product += np.sqrt(
                        left_values[entry, _SQUARED_WEIGHT]
                        * right_values[other_entry, _SQUARED_WEIGHT]
                    )
            dot_products[record, slot] = dot_product
