"""Excluding held-out pairs and texts from the training data of teachers and students."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from malstm.data.pairs import Pairs
from malstm.text.rules import compute_text_key
from malstm.training.datasets.rows import get_text_columns

type TextIds = NDArray[np.intp]


class LeakageFilter:
    """The pairs and texts of `held_out_sets`, plus the unpaired `held_out_texts`.

    Texts are compared by `compute_text_key`, which ignores case, spacing and end punctuation. A
    pair matches in either order.
    """

    def __init__(
        self, held_out_sets: Iterable[Pairs] = (), *, held_out_texts: Sequence[str] = ()
    ) -> None:
        self._id_by_key: dict[str, int] = {}
        self._register_texts(held_out_texts)
        pair_codes: list[TextIds] = [np.array([-1])]  # a sentinel, so the array is never empty
        for pairs in held_out_sets:
            first = self._register_texts(pairs.a)
            for column in get_text_columns(pairs)[1:]:
                second = self._register_texts(column)
                pair_codes += [encode_id_pairs(first, second), encode_id_pairs(second, first)]
        self._pair_codes = np.unique(np.concatenate(pair_codes))

    def contains_text(self, text: str) -> bool:
        return compute_text_key(text) in self._id_by_key

    def get_text_ids(self, texts: Iterable[str]) -> TextIds:
        """Return a positive id for each held-out text, and 0 for any other."""
        return np.array([self._id_by_key.get(compute_text_key(text), 0) for text in texts], np.intp)

    def contains_pairs(self, first_ids: TextIds, second_ids: TextIds) -> NDArray[np.bool_]:
        """Return which pairs of ids from `get_text_ids` are held out. The arrays are broadcast."""
        mask = (first_ids > 0) & (second_ids > 0)
        codes = encode_id_pairs(first_ids, second_ids)[mask]
        indices = self._pair_codes.searchsorted(codes)
        mask[mask] = self._pair_codes.take(indices, mode="clip") == codes
        return mask

    def filter_pairs(self, pairs: Pairs) -> Pairs:
        """Return the rows of `pairs` that contain no held-out pair."""
        first_ids, is_leaked = self.get_text_ids(pairs.a), np.zeros(len(pairs), np.bool_)
        for column in get_text_columns(pairs)[1:]:
            is_leaked |= self.contains_pairs(first_ids, self.get_text_ids(column))
        return pairs.take(np.flatnonzero(~is_leaked))

    def _register_texts(self, texts: Sequence[str]) -> TextIds:
        ids = self._id_by_key
        keys = map(compute_text_key, texts)
        return np.array([ids.setdefault(key, len(ids) + 1) for key in keys], np.intp)


def encode_id_pairs(first_ids: TextIds, second_ids: TextIds) -> TextIds:
    """Pack each ordered pair of ids below 2**31 into one 64-bit integer."""
    return first_ids << 32 | second_ids
