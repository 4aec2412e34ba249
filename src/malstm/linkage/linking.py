"""The public function."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from malstm.errors import InputError
from malstm.linkage.assignment import assign_rows
from malstm.linkage.features import build_candidate_pairs
from malstm.linkage.inference import MAX_LOGIT, infer_probabilities
from malstm.linkage.network import load_network
from malstm.linkage.results import Linkage, RecordLink
from malstm.linkage.reviews import adapt_logits, parse_reviews
from malstm.linkage.tables import Columns, LinkTable, group_records, list_columns, read_link_table
from malstm.model import Model, resolve_model
from malstm.search.corpus import NO_ROW

# The expected F1 is highest at a threshold of half that F1.
DEFAULT_THRESHOLD = 0.45
_EXACT_MATCH_LEAD = 6  # in logits, over the best possible inexact candidate


def link_records(
    left: Any,
    right: Any,
    model: Model | None = None,
    *,
    columns: Columns = None,
    right_columns: Columns = None,
    block_on: Columns = None,
    right_block_on: Columns = None,
    one_to_one: bool = False,
    threshold: float = DEFAULT_THRESHOLD,
    reviewed: Iterable[Any] = (),
) -> Linkage:
    """Find the row of `right`, if any, that describes the same entity as each row of `left`.

    Each side is a sequence of strings, a table, or the `Path` of a file. `columns` are compared
    (default: all but ids), and only between rows that are equal in `block_on`. Both apply to
    `right` too, unless `right_columns` or `right_block_on` is given. With `one_to_one`, no right
    row is matched twice. `threshold` is the lowest estimated probability of a match.

    `reviewed` holds known answers, which are kept and learned from: positions (left, right) of a
    match, (left, right, False) of a wrong pair, and (left, None) for a row without a partner.
    """
    right_block_on = resolve_right_blocks(block_on, right_block_on)
    return link_tables(
        read_link_table(left, "left", columns, block_on),
        read_link_table(right, "right", right_columns, right_block_on, columns),
        model,
        one_to_one=one_to_one,
        threshold=threshold,
        reviewed=reviewed,
    )


def resolve_right_blocks(block_on: Columns, right_block_on: Columns) -> Columns:
    if right_block_on is None:
        return block_on
    left_count, right_count = len(list_columns(block_on)), len(list_columns(right_block_on))
    if left_count != right_count:
        raise InputError(
            f"expected as many blocking columns on each side, got {left_count} and {right_count}"
        )
    return right_block_on


def link_tables(
    left_table: LinkTable,
    right_table: LinkTable,
    model: Model | None = None,
    *,
    one_to_one: bool = False,
    threshold: float = DEFAULT_THRESHOLD,
    reviewed: Iterable[Any] = (),
) -> Linkage:
    if not isinstance(threshold, Real) or not 0 <= threshold <= 1:
        raise InputError(f"expected `threshold` to be a probability from 0 to 1, got {threshold!r}")
    model = resolve_model(model)
    left_count, right_count = len(left_table.blocks), len(right_table.blocks)
    reviews = parse_reviews(reviewed, left_count, right_count, one_to_one=one_to_one)
    left, right = group_records(left_table, right_table)
    links: dict[int, RecordLink] = {}
    if left.records and right.records:
        record_reviews = reviews.map_to_records(left, right)
        known_partners = {a: b for a, b in record_reviews.partners.items() if b is not None}
        candidates, features = build_candidate_pairs(
            model, (left.records, right.records), (left.blocks, right.blocks), known_partners
        )
        network, is_candidate = load_network(), candidates != NO_ROW
        logits = np.where(is_candidate, network.compute_logits(features), -np.inf)
        if record_reviews.partners or record_reviews.rejected:
            features = network.standardize_features(features)
            logits = adapt_logits(logits, features, candidates, record_reviews)
        is_exact = np.array(right.text_ids)[candidates] == np.array(left.text_ids)[:, None]
        logits = np.minimum(logits, MAX_LOGIT - _EXACT_MATCH_LEAD)
        logits[is_exact & is_candidate] = MAX_LOGIT
        logits = record_reviews.constrain_logits(logits, candidates)
        capacities = np.array([*map(len, right.rows)])
        probabilities = infer_probabilities(logits, candidates, capacities, one_to_one=one_to_one)
        links = assign_rows(
            probabilities, candidates, left, right, reviews, threshold, one_to_one=one_to_one
        )
    for row, partner in reviews.partners.items():
        links[row] = RecordLink(row, partner, float(partner is not None), None, 0.0, False)
    return Linkage(
        [
            links.get(row) or RecordLink(row, None, 0.0, None, 0.0, False)
            for row in range(left_count)
        ],
        right_count,
    )
