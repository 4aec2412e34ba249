"""Retrieval tasks made from the broad training corpus."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute
import pyarrow.parquet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from malstm.search.keyword.analyzer import hash_words
from malstm.search.keyword.weighting import get_background_idf

QUERY_COUNT, CORPUS_SIZE = 200, 800
INTENT_CORPUS_SIZE, EXAMPLES_PER_CLASS, MIN_CLASS_SIZE = 400, 8, 5
NO_LABEL = -1
WORD_PATTERN = re.compile(r"[\u4e00-\u9fff]{1,2}|\w+")  # two Chinese characters count as a word
# Language, origin of the pairs, and the kind of task. "long" joins three passages into each text.
PAIR_TASKS = (
    ("en", "pairs/intent_acid_insurance", "intent"),
    ("en", "pairs/intent_bitext_27k", "intent"),
    ("en", "pairs/intent_dstc11", "intent"),
    ("en", "pairs/intent_multidogo", "intent"),
    ("en", "written/support", "paraphrases"),
    ("en", "pairs/intent_acid_insurance", "typos"),
    ("en", "pairs/duplicates_askubuntu", "short"),
    ("en", "pairs/paraphrase_comqa", "short"),
    ("en", "pairs/products_pricerunner", "short"),
    ("en", "pairs/products_wdc", "short"),
    ("en", "pairs/query_product_wands", "short"),
    ("en", "pairs/qa_medquad", "passages"),
    ("en", "pairs/title_body_stackexchange", "passages"),
    ("en", "pairs/title_body_jira", "passages"),
    ("en", "pairs/title_abstract_acl", "long"),
    ("en", "pairs/title_lead_news", "long"),
    ("zh", "pairs/cic_intents", "intent"),
    ("zh", "written/support", "paraphrases"),
    ("zh", "pairs/sku_same_barcode", "short"),
    ("zh", "pairs/medical_qa", "passages"),
    ("zh", "pairs/zhihu_question_detail", "passages"),
    ("zh", "pairs/news_headline_lead", "long"),
    ("zh", "pairs/csl_title_abstract", "long"),
    ("en", "written/contrasts", "equivalent"),
    ("zh", "written/contrasts", "equivalent"),
)
LOOKUP_TASKS = (
    ("en", "company_names"),
    ("en", "products_bestbuy"),
    ("en", "search_queries_trec"),
    ("en", "support_acid_insurance"),
    ("zh", "products_grocery_sku"),
)


class Task(NamedTuple):
    """A text is relevant to the queries with its label. A query with NO_LABEL has no answer."""

    name: str
    kind: str
    texts: list[str]
    text_labels: list[int]
    queries: list[str]
    query_labels: list[int]


def build_tasks(directory: Path, seed: int = 0) -> Iterator[Task]:
    rng = np.random.default_rng(seed)
    texts, pairs = (
        {n: pyarrow.parquet.read_table(directory / f"{n}_{part}.parquet") for n in ("en", "zh")}
        for part in ("texts", "pairs")
    )
    misspellings = defaultdict(list)
    for row in pyarrow.parquet.read_table(directory / "en_misspellings.parquet").to_pylist():
        misspellings[row["correction"]].append(row["misspelling"])
    for language, origin, kind in PAIR_TASKS:
        table = pairs[language].filter(
            (pyarrow.compute.field("origin") == origin)
            & pyarrow.compute.field("label").isin(["same", "same_intent", "answer", "equivalent"])
        )
        edges = np.stack([table["a"].to_numpy(), table["b"].to_numpy()], axis=1)
        rows, edges = np.unique(edges, return_inverse=True)
        items = texts[language]["text"].take(rows).to_pylist()
        task = _build_pair_task(f"{language} {origin} {kind}", kind, items, edges, rng)
        if kind == "typos":
            task = task._replace(queries=[_misspell(q, misspellings, rng) for q in task.queries])
        yield task
    for language, source in LOOKUP_TASKS:
        table = texts[language].filter(pyarrow.compute.field("source") == source)
        items = table["text"].take(rng.permutation(len(table))[:6000]).to_pylist()
        yield _build_lookup_task(f"{language} {source} lookup", items, rng)
    words = rng.choice(sorted(misspellings), 3000, replace=False).tolist()
    queries = [str(rng.choice(misspellings[word])) for word in words[:QUERY_COUNT]]
    yield Task("en words", "words", words, [*range(len(words))], queries, [*range(QUERY_COUNT)])


def _build_pair_task(
    name: str, kind: str, items: list[str], edges: np.ndarray, rng: np.random.Generator
) -> Task:
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(len(items), len(items)))
    labels = connected_components(graph, directed=False)[1]
    if kind in ("intent", "typos", "paraphrases"):
        classes = rng.permutation(np.flatnonzero(np.bincount(labels) >= MIN_CLASS_SIZE))
        text_rows, query_rows = [], []
        for label in classes:
            if len(text_rows) < INTENT_CORPUS_SIZE:
                rows = rng.permutation(np.flatnonzero(labels == label))[:50].tolist()
                example_count = min(EXAMPLES_PER_CLASS, len(rows) // 2)
                text_rows += rows[:example_count]
                query_rows += rows[example_count:]
    else:
        edges = rng.permutation(edges)
        _, first_edges = np.unique(labels[edges[:, 0]], return_index=True)
        # Neighboring rows in sorted order share words, which makes the task harder.
        edges = sorted(edges[first_edges].tolist(), key=lambda edge: items[edge[1]].lower())
        start = rng.integers(max(len(edges) - CORPUS_SIZE, 1)) if kind == "short" else 0
        edges = edges[start:] if kind == "short" else rng.permutation(edges)
        query_rows, text_rows = np.array(edges[:CORPUS_SIZE]).T
    query_rows = rng.permutation(query_rows)[:QUERY_COUNT]
    corpus = [items[row] for row in text_rows]
    if kind == "long":
        fillers = [items[edge[1]] for edge in edges[CORPUS_SIZE:]]
        corpus = [" ".join([text, *fillers[2 * i : 2 * i + 2]]) for i, text in enumerate(corpus)]
    queries = [items[row] for row in query_rows]
    return Task(name, kind, corpus, [*labels[text_rows]], queries, [*labels[query_rows]])


def _misspell(text: str, misspellings: dict[str, list[str]], rng: np.random.Generator) -> str:
    words = text.split()
    if indices := [index for index, word in enumerate(words) if word in misspellings]:
        index = rng.choice(indices)
        words[index] = str(rng.choice(misspellings[words[index]]))
    return " ".join(words)


def _build_lookup_task(name: str, items: list[str], rng: np.random.Generator) -> Task:
    """A query is a text less one common word or, with no answer, with another rarest word."""
    word_lists = [words for item in items if len(words := WORD_PATTERN.findall(item.lower())) >= 3]
    word_lists = word_lists[:CORPUS_SIZE]
    rarest = [int(get_background_idf(hash_words(words)).argmax()) for words in word_lists]
    queries, query_labels = [], []
    for row in range(QUERY_COUNT):
        words = word_lists[row].copy()
        if row % 2:
            words[rarest[row]] = word_lists[-row][rarest[-row]]
        else:
            del words[rng.choice([i for i in range(len(words)) if i != rarest[row]])]
        queries.append(" ".join(words))
        query_labels.append(NO_LABEL if row % 2 else row)
    texts = [" ".join(words) for words in word_lists]
    return Task(name, "lookup", texts, [*range(len(texts))], queries, query_labels)
