"""Labels without a fine-tuned teacher, for a machine without a GPU.

A pair keeps its rule's label, or gets the prior of its kind. A mined pair is labeled by similarity.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.special import expit

from recipes.cross_encoder.files import write_arrays
from recipes.cross_encoder.pretrained import Embedder
from recipes.cross_encoder.settings import Settings

DUPLICATE_MIDPOINTS = {"en": 0.93, "zh": 0.88}  # the similarity of a mined pair at even odds
# Pattern of the kind: the share of duplicates that is assumed. The last match wins.
PRIORS = {
    "^(delete_|substitute_neighbor|edit/(word|delete))": 0.12,
    "/entails$": 0.25,
    "/same$": 0.4,
    "^written/support": 0.55,
    "^paraphrase$": 0.85,
}


def compute_mined_similarities(table: pa.Table, language: str, embedder: str) -> np.ndarray:
    """Return an embedding model's cosines or, in Chinese, the miner's with character overlap."""
    if language == "zh":
        sets = zip(*(map(set, table[name].to_pylist()) for name in "ab"), strict=True)
        overlaps = np.array([2 * len(a & b) / (len(a) + len(b)) for a, b in sets])
        return 0.65 * table["cosine"].to_numpy() + 0.35 * overlaps
    texts = pa.chunked_array(table["a"].chunks + table["b"].chunks).combine_chunks()
    encoded = texts.dictionary_encode()
    vectors = Embedder(embedder).embed_texts(encoded.dictionary)[1].float().cpu().numpy()
    return np.vecdot(*np.split(vectors[encoded.indices.to_numpy()], 2))


def label_pairs(work_directory: Path, language: str, settings: Settings) -> None:
    """Write `language`_labels.npz in place of a teacher's outputs. NaN is a missing label."""
    table = pq.read_table(work_directory / f"{language}_pairs.parquet")
    duplicates, similarities = (
        table[name].to_numpy().copy() for name in ("duplicate", "similarity")
    )
    is_uncertain = table["confidence"].to_numpy() < 0.55
    for pattern, prior in PRIORS.items():
        duplicates[is_uncertain & pc.match_substring_regex(table["kind"], pattern).to_numpy()] = (
            prior
        )
    is_mined = pc.starts_with(table["kind"], "mined/").to_numpy()
    mined = compute_mined_similarities(
        table.filter(is_mined), language, settings.heuristic_embedder
    )
    similarities[is_mined] = mined.clip(0, 1)
    duplicates[is_mined] = 0.95 * expit((mined - DUPLICATE_MIDPOINTS[language]) / 0.03)
    labels = np.stack([duplicates, similarities], 1)
    write_arrays({"labels": labels}, work_directory / f"{language}_labels.npz")
