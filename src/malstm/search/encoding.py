"""Validating texts, and encoding them in batches with progress reports."""

from collections.abc import Iterator

from malstm.compute.matrices import Floats, allocate_aligned
from malstm.model import Model, Side
from malstm.progress import report_progress
from malstm.text.batches import Texts, to_text_list
from malstm.text.tokenizer import check_texts

BATCH_SIZE = 8192


def validate_texts(texts: Texts) -> list[str]:
    """Return `texts` as a list, or raise for the first invalid item before any is encoded."""
    items = to_text_list(texts)
    check_texts(items)
    return items


def iter_encoded_batches(
    model: Model, texts: list[str], side: Side, stage: str
) -> Iterator[tuple[int, Floats]]:
    """Yield each batch's start index and embeddings. A single batch reports no progress."""
    check_texts(texts)
    for start in range(0, len(texts), BATCH_SIZE):
        yield start, model.encode(texts[start : start + BATCH_SIZE], side=side)
        if len(texts) > BATCH_SIZE:
            report_progress(stage, min(start + BATCH_SIZE, len(texts)), len(texts))


def encode_in_batches(model: Model, texts: list[str], side: Side, stage: str) -> Floats:
    vectors = allocate_aligned((len(texts), model.dimensions))
    for start, batch in iter_encoded_batches(model, texts, side, stage):
        vectors[start : start + len(batch)] = batch
    return vectors
