"""Three views of a text: its embedding, its mean token embedding and its keyword terms.

The embedding holds the meaning of the sentence, the token mean its topic, and the terms the names,
codes and spellings that the model does not know. Saved classifiers hold these features: any
change to them needs a new classifier format version.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from malstm.compute.matrices import Floats, normalize_l2
from malstm.features.sparse import SparseMatrix
from malstm.model import Model
from malstm.search.encoding import iter_encoded_batches
from malstm.search.keyword.analyzer import Hashes
from malstm.search.keyword.weighting import extract_query_terms

VIEW_COUNT = 3
# By `TermKind`: word, number, prefix, word pair, code, trigram, code trigram, ideograph and pair.
_TERM_KIND_WEIGHTS = np.array([1, 1, 0.7, 0.5, 1, 0.5, 0.5, 1, 0.7], np.float32)


class TermMatrix(NamedTuple):
    frequencies: SparseMatrix  # (texts, terms): sublinear, and weighted by the kind of term
    terms: Hashes  # sorted
    background_idf: Floats  # of `terms`, in general text

    def vectorize(self, vocabulary: Hashes, weights: Floats, unknown_weight: float) -> SparseMatrix:
        """Return TF-IDF vectors over the sorted `vocabulary`, whose terms have `weights`.

        Each weight is multiplied by the root of the background IDF. A term outside `vocabulary`
        counts in the norm with `unknown_weight`, which lowers every similarity of its text.
        """
        indices = vocabulary.searchsorted(self.terms)
        is_known = indices < vocabulary.searchsorted(self.terms, "right")
        own_weights = np.full(len(self.terms), unknown_weight, np.float32)
        own_weights[is_known] = weights[indices[is_known]]
        vectors = self.frequencies.weight_and_normalize(own_weights * np.sqrt(self.background_idf))
        return vectors.map_columns(np.where(is_known, indices, -1), len(vocabulary))


def compute_idf_weights(document_counts: ArrayLike, text_count: int) -> Floats:
    """Return the root of the smoothed IDF within a collection."""
    idf = np.log((text_count + 1) / (np.asarray(document_counts) + 1)).clip(0) + 1
    return np.sqrt(idf).astype(np.float32)


def get_dense_width(model: Model) -> int:
    return model.dimensions + int(model.weights.embeddings.shape[1])


def extract_dense_features(model: Model, texts: list[str]) -> Floats:
    """Return each text's embedding followed by its token mean, both of unit length."""
    features = np.zeros((len(texts), get_dense_width(model)), np.float32)
    for start, embeddings in iter_encoded_batches(model, texts, "query", "encoding"):
        rows = slice(start, start + len(embeddings))
        features[rows, : model.dimensions] = normalize_l2(embeddings)
        features[rows, model.dimensions :] = _pool_token_embeddings(model, texts[rows])
    return features


def extract_term_matrix(texts: list[str]) -> TermMatrix:
    """`texts` must not be empty."""
    entries = extract_query_terms(texts)
    values = (1 + np.log(entries.frequencies)) * _TERM_KIND_WEIGHTS[entries.kinds]
    shape = (len(texts), len(entries.terms))
    matrix = SparseMatrix.from_entries(entries.query_indices, entries.term_indices, values, shape)
    return TermMatrix(matrix, entries.terms, entries.background_idf.astype(np.float32))


def _pool_token_embeddings(model: Model, texts: list[str]) -> Floats:
    """A token's norm reflects its importance. The square root keeps rare tokens from dominating."""
    tokens = model.tokenizer.encode(texts)
    token_ids, columns = np.unique(tokens.ids, return_inverse=True)
    embeddings = model.weights.get_embeddings(token_ids)
    weights = np.linalg.norm(embeddings, axis=1).clip(1e-12) ** -0.5
    sums = np.zeros((len(texts), embeddings.shape[1]), np.float32)
    matrix = SparseMatrix(tokens.offsets, columns, weights[columns], len(token_ids))
    matrix.add_product(embeddings, sums)
    return normalize_l2(sums)
