"""Padding of ragged token ids for other runtimes."""

import numpy as np
from numpy.typing import NDArray

from malstm.text.tokens import Tokens


def pad_tokens(tokens: Tokens) -> dict[str, NDArray[np.int64]]:
    """Return input_ids and attention_mask, each (text_count, max_length), zero-padded."""
    mask = np.arange(tokens.lengths.max(initial=0)) < tokens.lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = tokens.ids
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
