"""From trained arrays to a model: rotation, quantization, calibration and thresholds."""

import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import malstm
from malstm.lstm.weights import Weights
from malstm.metrics.statistics import compute_decision_curve
from malstm.training.datasets.groups import label_connected_components
from malstm.training.distillation.projections import sample_rotation
from malstm.training.heads.score_mapping import calibrate_model
from recipes.bundled.corpus import Corpus
from recipes.bundled.training_data import Vocabulary

_GRADED_FILES = ("stsb/sts-train.csv", "zh/stsb_zh_cnsd/STS-B.train.data")
_DUPLICATE_THRESHOLD = 0.8  # STS grade 4 of 5: "mostly equivalent"
_FAQ_COUNT, _FAQ_SIZE = 200, 30
_REHEARSAL_TRIPLES = 4500


def build_model(arrays: dict[str, np.ndarray], vocabulary: Vocabulary) -> malstm.Model:
    """A random rotation of the output makes Manhattan distance rank as the cosine does."""
    rotation = sample_rotation(arrays["projection"].shape[1], np.random.default_rng(0))
    changed = {
        "embeddings": arrays["embeddings"][vocabulary.token_rows],
        "projection": arrays["projection"] @ rotation,
    }
    weights = Weights(**arrays | changed).quantize()
    return malstm.Model(vocabulary.tokenizer, weights, training={"scripts": ["Han"]})


def fit_heads(model: malstm.Model, corpus: Corpus, data_directory: Path) -> malstm.Model:
    """Calibrate on graded pairs, and on random pairs of the corpus as unrelated."""
    graded = [malstm.read_pairs(data_directory / name) for name in _GRADED_FILES]
    grades = np.concatenate([pairs.scores / 5 for pairs in graded])
    rows = np.flatnonzero(corpus.is_validation & ~corpus.is_edited)
    unrelated = np.random.default_rng(0).choice(rows, (2, len(grades) // 3))
    pairs = malstm.Pairs(
        [text for each in graded for text in each.a] + corpus.get_texts(unrelated[0]),
        [text for each in graded for text in each.b] + corpus.get_texts(unrelated[1]),
        np.pad(grades, (0, unrelated.shape[1])),
    )
    model = calibrate_model(model, pairs, (0, 1))
    threshold = _fit_match_threshold(model, corpus)
    return replace(model, threshold=threshold, duplicate_threshold=_DUPLICATE_THRESHOLD)


def _fit_match_threshold(model: malstm.Model, corpus: Corpus) -> float:
    """Return the score that best separates right top hits from wrong ones, on simulated FAQs.

    An FAQ holds one text for each of some intents of one source. Its queries are validation texts:
    other wordings of those intents, intents that it lacks, and random texts.
    """
    rng = np.random.default_rng(0)
    pairs = corpus.pairs[corpus.pairs.label.isin(["same", "same_intent"])]
    pairs = pairs.assign(
        intent=label_connected_components(list(zip(pairs.a, pairs.b, strict=True)))
    )
    sources = [group for _, group in pairs[corpus.is_validation[pairs.a]].groupby("origin")]
    random_rows = np.flatnonzero(corpus.is_validation & ~corpus.is_edited)
    scores, is_right = [], []
    for number in range(_FAQ_COUNT):
        source = sources[number % len(sources)].sample(frac=1, random_state=rng)
        asked = source.drop_duplicates("intent")[: _FAQ_SIZE * 5 // 4]
        entries = asked[: len(asked) * 4 // 5 + 1]
        index = malstm.Index(model)
        index.add(corpus.get_texts(entries.b.to_numpy()))
        queries = np.concatenate([asked.a, rng.choice(random_rows, len(asked) // 4)])
        for position, (hit,) in enumerate(index.search(corpus.get_texts(queries), k=1)):
            scores.append(hit.score)
            is_right.append(hit.id == position)
    curve = compute_decision_curve(np.array(scores), np.array(is_right))
    print(f"match threshold fitted on {len(scores):,} queries")
    return round(float(curve["threshold"][np.argmax(curve["accuracy"])]), 2)


def build_rehearsal_file(corpus: Corpus) -> bytes:
    """Return the triples that fine-tuning rehearses: the project's own rows, so they may ship."""
    written = corpus.pairs[corpus.pairs.origin == "written/contrasts"]
    positives, negatives = (
        written[written.label == label].drop_duplicates("a") for label in ("equivalent", "contrast")
    )
    triples = pd.merge(positives, negatives, on="a")[["a", "b_x", "b_y"]].to_numpy()
    rows = np.random.default_rng(0).permutation(triples)[:_REHEARSAL_TRIPLES]
    lines = ("\t".join(corpus.get_texts(row)) for row in rows)
    return gzip.compress("\n".join(lines).encode(), mtime=0)
