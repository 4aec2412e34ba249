"""A batch of tokenized texts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Tokens:
    """Text `i` is `ids[offsets[i] : offsets[i + 1]]`. Nothing is padded."""

    ids: NDArray[np.int32]
    offsets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, text: int) -> NDArray[np.int32]:
        return self.ids[self.offsets[text] : self.offsets[text + 1]]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.offsets[1:] - self.offsets[:-1]

    def take(self, texts: NDArray[np.integer]) -> Tokens:
        """Return the texts at the given indices, in that order."""
        starts = self.offsets[texts]
        lengths = self.offsets[texts + 1] - starts
        offsets = compute_offsets(lengths)
        shift = (starts - offsets[:-1]).repeat(lengths)
        return Tokens(self.ids[np.arange(len(shift)) + shift], offsets)

    @staticmethod
    def from_sequences(
        texts: Sequence[Sequence[int] | NDArray[np.integer]] | NDArray[np.integer],
    ) -> Tokens:
        ids = np.concatenate([np.empty(0, np.int32), *(np.asarray(t, np.int32) for t in texts)])
        return Tokens(ids, compute_offsets(np.array([len(text) for text in texts], np.int64)))

    @staticmethod
    def concatenate(batches: Sequence[Tokens]) -> Tokens:
        lengths = np.concatenate([batch.lengths for batch in batches])
        return Tokens(np.concatenate([batch.ids for batch in batches]), compute_offsets(lengths))


def compute_offsets(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return 0 followed by the cumulative sums of `lengths`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets
