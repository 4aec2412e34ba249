"""The report's rows. Each trains with one seed, and is then evaluated on the test pairs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from malstm.evaluation.metrics import evaluate
from malstm.heads.calibration import Calibration
from malstm.metrics.statistics import compute_ranking_metrics
from malstm.reproduce import long_range
from malstm.reproduce.baselines import score_bag_of_words
from malstm.reproduce.best import train_best
from malstm.reproduce.comparisons import run_baseline, run_variant
from malstm.reproduce.experiment import Experiment, RunMetrics, RunResult
from malstm.reproduce.sources import SICK_SCALE
from malstm.training.cards import render_model_card

WIKIQA_EPOCHS = 6


class Row(NamedTuple):
    table_name: str
    description: str
    required_sources: tuple[str, ...]  # the attributes of `Sources` that `run` reads
    run: Callable[[Experiment], RunResult]


def _run_full_recipe(experiment: Experiment, **overrides: Any) -> RunResult:
    return experiment.evaluate_model(experiment.train_full_recipe(**overrides))


def _run_without_calibration(experiment: Experiment) -> RunResult:
    model = experiment.train_full_recipe()
    record = {key: value for key, value in model.training.items() if key != "validation"}
    model = replace(model, calibration=Calibration.create_linear(*SICK_SCALE), training=record)
    return experiment.evaluate_model(replace(model, card=render_model_card(model)))


def _run_plain_recipe(experiment: Experiment) -> RunResult:
    return experiment.evaluate_model(experiment.train_model(experiment.sources.sick))


def _run_distilled_recipe(experiment: Experiment) -> RunResult:
    model = train_best(experiment.sources, experiment.seed, checkpoint=experiment.checkpoint)
    return experiment.evaluate_model(model)


def _run_long_range(experiment: Experiment) -> RunResult:
    metrics: RunMetrics = {"gaps": list(long_range.GAPS)}
    for regime in ("direct", "stepwise"):
        metrics[regime] = {
            name: long_range.measure_accuracies(
                name, experiment.seed, curriculum=regime == "stepwise", gaps=long_range.GAPS
            )
            for name in long_range.ENCODER_CONFIGS
        }
    return metrics, None


def _run_wikiqa_lstm(experiment: Experiment, *, tied: bool) -> RunResult:
    train, dev, test = experiment.sources.wikiqa
    model = experiment.train_model(train, validation=dev, tied=tied, epochs=WIKIQA_EPOCHS)
    metrics = evaluate(model, test)
    return {name: metrics[name] for name in ("map", "mrr")}, model


def _run_wikiqa_tfidf(experiment: Experiment) -> RunResult:
    train, _, test = experiment.sources.wikiqa
    scores = score_bag_of_words(test, idf_corpus=train)
    return compute_ranking_metrics(test.a, scores, np.asarray(test.scores) == 1), None


_SICK, _WIKIQA = ("sick", "vector_path"), ("wikiqa", "vector_path")
_VARIANT_DESCRIPTIONS = {
    "manhattan": "LSTM, exp(-Manhattan distance)",
    "euclidean": "LSTM, exp(-Euclidean distance)",
    "squared-euclidean": "LSTM, exp(-squared Euclidean distance)",
    "cosine": "LSTM, cosine",
    "rnn": "tanh RNN, exp(-Manhattan distance)",
}

ROWS = {
    "paper": Row("recipe", "the full recipe", (*_SICK, "sts", "wordnet"), _run_full_recipe),
    "no-calibration": Row(
        "recipe",
        "the same model, scored as 4 x similarity + 1",
        (*_SICK, "sts", "wordnet"),
        _run_without_calibration,
    ),
    "no-augmentation": Row(
        "recipe",
        "without synonyms",
        (*_SICK, "sts"),
        partial(_run_full_recipe, synonyms=None, augment=None),
    ),
    "no-pretraining": Row(
        "recipe", "without STS", (*_SICK, "wordnet"), partial(_run_full_recipe, pretrain=())
    ),
    "plain": Row("recipe", "no options, and 70% of the pairs", _SICK, _run_plain_recipe),
    "best": Row(
        "recipe",
        "the paper's network, distilled from transformers",
        ("filtered_sick", "vector_path"),
        _run_distilled_recipe,
    ),
    **{
        name: Row("comparison", description, _SICK, partial(run_variant, name=name))
        for name, description in _VARIANT_DESCRIPTIONS.items()
    },
    **{
        name: Row("comparison", f"cosine of {features}", sources, partial(run_baseline, name=name))
        for name, features, sources in (
            ("bag-of-words", "word counts", ("sick",)),
            ("tf-idf", "TF-IDF weights", ("sick",)),
            ("averaged-vectors", "mean word vectors", _SICK),
        )
    },
    "long-range": Row("long-range", "long-range dependencies", (), _run_long_range),
    "wikiqa-tied": Row("wikiqa", "one LSTM", _WIKIQA, partial(_run_wikiqa_lstm, tied=True)),
    "wikiqa-untied": Row(
        "wikiqa", "a query LSTM and a document LSTM", _WIKIQA, partial(_run_wikiqa_lstm, tied=False)
    ),
    "wikiqa-tf-idf": Row("wikiqa", "cosine of TF-IDF weights", ("wikiqa",), _run_wikiqa_tfidf),
}
