"""Every feature as a user invokes it: in Python, as a command and over HTTP.

Paths are relative to the directory that `benchmarks.interfaces` prepares.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import malstm
from benchmarks.inputs import create_dummy_labels

TEXTS_PER_REQUEST = 1000
TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
TEXT_A, TEXT_B = "My card was charged twice for one order", "I paid for the same order two times"
CHINESE_TEXT_A, CHINESE_TEXT_B = "同一个订单扣了两次款", "我的订单被重复收费了"
LONG_TEXT_A, LONG_TEXT_B = (
    ". ".join([TEXT_A, TEXT_B] * 10) + end for end in (". Refund it.", ". Keep it.")
)


@dataclass(frozen=True)
class Job:
    feature: str
    input_description: str  # At the default --size.
    run_in_python: Callable[[Any, list[str]], object]  # Takes `load_source()` and the texts.
    command: tuple[str, ...] = ()
    route: str = ""
    create_bodies: Callable[[list[str]], list[dict[str, Any]]] | None = None
    input_name: str = "one"
    source: str | None = None  # A model directory, or an index if its name contains "index".

    def load_source(self) -> Any:
        return malstm.Index.load(self.source) if self.uses_index else malstm.load(self.source)

    @property
    def uses_index(self) -> bool:
        return "index" in (self.source or "")


def _split_into_batches(texts: list[str]) -> list[list[str]]:
    return [
        texts[start : start + TEXTS_PER_REQUEST]
        for start in range(0, len(texts), TEXTS_PER_REQUEST)
    ]


def create_encode_job(input_description: str, input_name: str) -> Job:
    return Job(
        "encode",
        input_description,
        lambda model, texts: model.encode(texts),
        ("embed", f"{input_name}.txt", "--out", "out.npy"),
        "/v1/embeddings" if input_name != "page" else "",  # It exceeds the server's length limit.
        lambda texts: [
            {"input": batch, "encoding_format": "base64"} for batch in _split_into_batches(texts)
        ],
        input_name,
    )


def create_single_pair_job(
    feature: str, input_description: str, a: str, b: str, source: str | None = None
) -> Job:
    return Job(
        feature,
        input_description,
        lambda model, _: getattr(model, feature)(a, b),
        (feature, a, b),
        f"/v1/{feature}",
        lambda _: [{"a": a, "b": b}],
        source=source,
    )


def create_pair_batch_job(
    feature: str, input_description: str, input_name: str, source: str | None = None
) -> Job:
    return Job(
        feature,
        input_description,
        lambda model, texts: getattr(model, feature)(texts[0::2], texts[1::2]),
        (feature, "--pairs", f"{input_name}.csv"),
        f"/v1/{feature}",
        lambda texts: [
            {"a": batch[0::2], "b": batch[1::2]} for batch in _split_into_batches(texts)
        ],
        input_name,
        source,
    )


def create_search_job(input_description: str, input_name: str, source: str) -> Job:
    return Job(
        "search",
        input_description,
        lambda index, texts: index.search(texts, k=10),
        ("search", source, "--queries", f"{input_name}.txt", "-k", "10", "--json"),
        "/v1/search",
        lambda texts: [{"query": texts, "k": 10}],
        input_name,
        source,
    )


def create_dedup_job(input_description: str, input_name: str) -> Job:
    command = "dedup", f"{input_name}.txt", "--out", "out.txt"
    return Job(
        "dedup",
        input_description,
        lambda _, texts: malstm.deduplicate(texts),
        command,
        input_name=input_name,
    )


def create_train_job(input_description: str, path: str, **options: Any) -> Job:
    flags = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    command = "train", path, "--out", "out-model", *flags
    return Job(
        "train",
        input_description,
        lambda *_: malstm.train(path, **options).save("out-model"),
        command,
    )


def _evaluate_pairs(model: Any, texts: list[str]) -> object:
    return malstm.evaluate(
        model, malstm.Pairs(texts[0::2], texts[1::2], create_dummy_labels(len(texts) // 2))
    )


def build_index(model: Any, texts: list[str], output_directory: str = "out-index") -> None:
    index = malstm.Index(model)
    index.add(texts)
    index.save(output_directory)


def _import_lazily(module: str) -> Any:
    """Import on use, so that a cold run includes the time of its own imports only."""
    return importlib.import_module(f"malstm.{module}")


JOBS = [
    create_encode_job("a sentence", "one"),
    create_encode_job("a text of 5,000 sentences", "page"),
    create_encode_job("1,000,000 English", "en"),
    create_encode_job("1,000,000 Chinese", "zh"),
    create_encode_job("100,000 paragraphs", "long"),
    create_single_pair_job("score", "a pair", TEXT_A, TEXT_B),
    create_single_pair_job("score", "a Chinese pair", CHINESE_TEXT_A, CHINESE_TEXT_B),
    create_pair_batch_job("score", "500,000 English pairs", "en"),
    create_pair_batch_job("score", "500,000 Chinese pairs", "zh"),
    create_pair_batch_job("score", "50,000 pairs of paragraphs", "long"),
    Job(
        "rerank",
        "1,000 texts",
        lambda model, texts: model.score(TEXT_A, texts).argsort(),
        ("search", "queries.txt", TEXT_A, "-k", "1000"),
        "/v2/rerank",
        lambda texts: [{"query": TEXT_A, "documents": texts}],
        "queries",
    ),
    create_single_pair_job("classify", "a pair", TEXT_A, TEXT_B, "classifier"),
    create_pair_batch_job("classify", "50,000 pairs", "en-tenth", "classifier"),
    create_single_pair_job("explain", "a pair", TEXT_A, TEXT_B),
    create_single_pair_job("explain", "a pair of 160 words each", LONG_TEXT_A, LONG_TEXT_B),
    Job("evaluate", "500,000 pairs", _evaluate_pairs, ("evaluate", "en.csv"), input_name="en"),
    Job(
        "index",
        "1,000,000",
        build_index,
        ("index", "en.txt", "--out", "out-index"),
        input_name="en",
    ),
    create_search_job("a query in 1,000", "one", "small-index"),
    create_search_job("a query in 1,000,000", "one", "large-index"),
    create_search_job("1,000 queries in 1,000,000", "queries", "large-index"),
    create_dedup_job("1,000", "queries"),
    create_dedup_job("100,000 English", "en-tenth"),
    create_dedup_job("100,000 Chinese", "zh-tenth"),
    create_dedup_job("10,000 paragraphs", "long-tenth"),
    create_train_job("300 pairs", str(Path(__file__).parents[1] / "examples" / "pairs.csv")),
    create_train_job("4,316 Chinese pairs", "data/zh/afqmc/dev.txt"),
    create_train_job(
        "8,000 pairs, the paper's recipe", "data/paws/dev.tsv", recipe="paper", epochs=10
    ),
    Job(
        "distill",
        "1,000 texts",
        lambda _, texts: malstm.distill(texts, TEACHER).save("out-model"),
        ("distill", "queries.txt", "--teacher", TEACHER, "--out", "out-model"),
        input_name="queries",
    ),
    Job(
        "export",
        "the bundled model",
        lambda model, _: _import_lazily("export.onnx").export_onnx(model, "out-onnx"),
        ("export", "--out", "out-onnx"),
    ),
    Job(
        "plot",
        "a map of 1,000 texts",
        lambda model, texts: (
            _import_lazily("explain.plots").sentence_map(model, texts).savefig("out.png")
        ),
        ("plot", "map", "queries.txt", "--out", "out.png"),
        input_name="queries",
    ),
]
