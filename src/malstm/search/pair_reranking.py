"""The cross-encoder's part in hybrid search: deciding between close candidates.

It reads a query only if the best hit is a match and a runner-up is nearly as good. Elsewhere it
would cost several times the rest of a search, and does not improve the ranking.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.model import Model
from malstm.search.corpus import NO_ROW, Corpus
from malstm.search.keyword.kernels import Integers
from malstm.text.repair import repair_texts

_DEPTH = 3
_MAX_COST_GAP = 0.03
_SIMILARITY_WEIGHT = 0.3
_MAX_TEXT_BYTES = 200  # it is trained on sentences, not on a question against a passage
_HAN = re.compile("[\u3400-\u9fff]")  # in Chinese it does not improve the ranking


def compute_pair_penalties(
    model: Model,
    corpus: Corpus,
    queries: list[str],
    rows: Integers,
    costs: NDArray[Any],
    is_match: NDArray[np.bool_],
) -> NDArray[np.float64]:
    """Return what to add to the ranking `costs`. Like `rows`, they are (queries, candidates), best
    first. A candidate that is not read gets its query's largest penalty, so it stays behind.
    """
    is_close = ((rows != NO_ROW) & (costs <= costs[:, :1] + _MAX_COST_GAP))[:, :_DEPTH]
    query_indices, columns, a, b = list[int](), list[int](), list[str](), list[str]()
    for index in np.flatnonzero(is_match & (is_close.sum(axis=1) > 1)).tolist():
        close_rows = rows[index, : is_close[index].sum()].tolist()
        texts = [corpus.build_hit(row, 0).text for row in close_rows]
        if _is_readable(model, [queries[index], *texts]):
            query_indices += [index] * len(texts)
            columns += range(len(texts))
            a += [queries[index]] * len(texts)
            b += texts
    penalties = np.zeros(costs.shape)
    if a:
        similarities = np.full(costs.shape, np.nan)
        similarities[query_indices, columns] = model.pair_predictor.predict(
            a, repair_texts(b)
        ).similarity
        read = similarities[is_read := ~np.isnan(similarities[:, 0])]
        read = np.where(np.isnan(read), np.nanmin(read, axis=1, keepdims=True), read)
        penalties[is_read] = read.max(axis=1, keepdims=True) - read
    return _SIMILARITY_WEIGHT * (1 - model.blend.embedding_weight) * penalties


def _is_readable(model: Model, texts: list[str]) -> bool:
    is_short = all(len(text.encode(errors="replace")) <= _MAX_TEXT_BYTES for text in texts)
    return is_short and not (
        any(map(_HAN.search, texts)) or model.find_unlearned_texts(texts).any()
    )
