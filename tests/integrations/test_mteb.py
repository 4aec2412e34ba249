import json
from dataclasses import replace

import numpy as np
import pytest

mteb = pytest.importorskip("mteb")

from datasets import Dataset, DatasetDict  # noqa: E402
from mteb.mocks import mock_tasks  # noqa: E402

import malstm  # noqa: E402
from malstm.heads.link import Link  # noqa: E402
from malstm.integrations.mteb import MalstmEncoder  # noqa: E402


def evaluate_task(encoder, task, cache=None, **options):
    results = mteb.evaluate(
        encoder, task, cache=cache, co2_tracker=False, show_progress_bar=False, **options
    )
    return results.task_results[0].scores["test"][0]


def create_sts_task(pairs):
    task = mock_tasks.MockSTSTask()
    task.load_data()
    columns = {"sentence1": pairs.a, "sentence2": pairs.b, "score": pairs.scores}
    task.dataset = DatasetDict(test=Dataset.from_dict(columns))
    return task


@pytest.fixture
def pairs():
    rng, words = np.random.default_rng(0), ["the", "a", "man", "dog", "is", "not", "会员"]
    a, b = ([" ".join(rng.choice(words, 5)) for _ in range(70)] for _ in range(2))
    return malstm.Pairs(a, b, rng.random(70))


def test_metrics_match_evaluate_and_cache_distinguishes_models(model, pairs, tmp_path):
    cache = mteb.ResultCache(tmp_path)
    other_model = replace(model, weights=replace(model.weights, bias=-model.weights.bias))
    for candidate in (model, other_model, replace(model, link=Link(3.0, 1.0))):
        encoder = MalstmEncoder(candidate)
        assert isinstance(encoder, mteb.EncoderProtocol)
        actual, expected = (
            evaluate_task(encoder, create_sts_task(pairs), cache),
            malstm.evaluate(candidate, pairs),
        )
        assert actual["pearson"] == pytest.approx(expected["pearson"], abs=1e-5)
        assert actual["spearman"] == pytest.approx(expected["spearman"], abs=1e-5)


def test_retrieval_uses_query_and_document_encoders(untied, tmp_path):
    task = mock_tasks.MockRetrievalTask()
    task.load_data()
    data = task.dataset["default"]["test"]
    queries = {row["id"]: row["text"] for row in data["queries"]}
    corpus = {row["id"]: f"{row.get('title', '')} {row['text']}" for row in data["corpus"]}
    evaluate_task(MalstmEncoder(untied), task, prediction_folder=tmp_path)
    (file,) = tmp_path.glob("*.json")
    predictions = json.loads(file.read_bytes())["default"]["test"]
    for query, text in queries.items():
        expected = dict(zip(corpus, untied.score(text, corpus.values()), strict=True))
        assert predictions[query] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "task_type",
    ["BitextMining", "Classification", "Reranking", "PairClassification", "Summarization"],
)
@pytest.mark.filterwarnings("ignore")
def test_other_task_types_run(model, task_type):
    task = getattr(mock_tasks, f"Mock{task_type}Task")()
    assert -1 <= evaluate_task(MalstmEncoder(model), task)["main_score"] <= 1
