"""Search speed on English sentences from DATA_DIR/unlabelled.

python -m benchmarks.search DATA_DIR [hybrid | keyword | exact | million | shards] [--texts N]

hybrid: beside MiniLM as int8 ONNX with Faiss and bm25s. keyword: the keyword side beside bm25s,
and tantivy if it is installed. exact: vector search beside Faiss and NumPy.
"""

import argparse
import gzip
import importlib.util
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import malstm
from benchmarks.baselines import load_minilm_int8, measure_min_seconds
from malstm.compute.threads import get_thread_count
from malstm.search.corpus import build_inverted_index
from malstm.search.keyword.weighting import extract_query_terms, weight_queries
from malstm.search.shards import embed_shards, search_shards

QUERY_COUNT, K = 1000, 10
MINILM_SAMPLE_SIZE = 10_000


def sample_sentences(data_directory: Path, count: int) -> list[str]:
    lines: list[str] = []
    for path in sorted((data_directory / "unlabelled" / "en").glob("*.txt.gz")):
        lines += gzip.decompress(path.read_bytes()).decode().rstrip("\n").split("\n")
    return [lines[row] for row in np.random.default_rng(0).choice(len(lines), count, replace=False)]


def print_seconds(name: str, seconds: float) -> float:
    print(f"{name:<52} {seconds:8.3f} s", flush=True)
    return seconds


@contextmanager
def print_duration(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print_seconds(name, time.perf_counter() - start)


def print_latency(name: str, search: Callable[[str], object], queries: list[str]) -> None:
    seconds = []
    for query in queries:
        start = time.perf_counter()
        search(query)
        seconds.append(time.perf_counter() - start)
    median, tail = np.percentile(seconds, [50, 99]) * 1000
    print(f"{name:<52} {median:8.2f} ms, and {tail:.2f} ms at the 99th percentile")


def get_hit_ids(results: list[list[Any]]) -> np.ndarray:
    return np.array([[hit.id for hit in hits] for hits in results])


def compute_recall(actual: np.ndarray, expected: np.ndarray) -> float:
    return float((actual[:, :, None] == expected[:, None]).any(axis=1).mean())


def build_index(model: malstm.Model, texts: list[str]) -> malstm.Index:
    """Includes one search, which builds what the index prepares lazily."""
    index = malstm.Index(model)
    index.add(texts)
    index.search("a qurey with a misspeled word")
    return index


def time_bm25s(texts: list[str], queries: list[str], backend: str) -> tuple[float, float]:
    """Seconds to index and to search, with tokenization and its default English stop words."""
    import bm25s

    def build() -> Any:
        retriever = bm25s.BM25(backend=backend)
        retriever.index(bm25s.tokenize(texts, show_progress=False), show_progress=False)
        return retriever

    def search(thread_count: int) -> None:
        tokens = bm25s.tokenize(queries, show_progress=False)
        retriever.retrieve(tokens, k=K, show_progress=False, n_threads=thread_count)

    retriever = build()
    search_seconds = min(
        measure_min_seconds(lambda n=n: search(n), 2) for n in (0, get_thread_count())
    )
    return (
        print_seconds(f"bm25s ({backend}): index", measure_min_seconds(build, 1)),
        print_seconds(f"bm25s ({backend}): search", search_seconds),
    )


def time_tantivy(texts: list[str], queries: list[str]) -> None:
    import tantivy

    builder = tantivy.SchemaBuilder()
    builder.add_text_field("text", index_option="freq")
    schema = builder.build()

    def build() -> Any:
        index = tantivy.Index(schema)
        writer = index.writer(num_threads=get_thread_count())
        for text in texts:
            writer.add_document(tantivy.Document(text=text))
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        return index

    def search() -> None:
        for query in queries:
            words = "".join(c if c.isalnum() else " " for c in query.lower())
            searcher.search(index.parse_query(words, ["text"]), K, count=False)

    index = build()
    searcher = index.searcher()
    print_seconds("tantivy (words only): index", measure_min_seconds(build, 1))
    print_seconds("tantivy (words only): search", measure_min_seconds(search, 2))


def benchmark_hybrid(model: malstm.Model, texts: list[str], queries: list[str]) -> None:
    """The baseline's time is the sum of its parts, without the fusion of their two rankings."""
    import faiss

    index = build_index(model, texts)
    index_seconds = measure_min_seconds(lambda: build_index(model, texts))
    print_seconds(f"malstm: index {len(texts):,} texts", index_seconds)
    search_seconds = measure_min_seconds(lambda: index.search(queries, K), 5)
    print_seconds(f"malstm: search {len(queries):,} queries", search_seconds)
    print_latency("malstm: one query", index.search, queries)

    encode, sample = load_minilm_int8(), texts[:MINILM_SAMPLE_SIZE]
    query_seconds = print_seconds(
        "MiniLM: encode the queries", measure_min_seconds(lambda: encode(queries), 2)
    )
    start = time.perf_counter()
    vectors = encode(sample)
    encode_seconds = (time.perf_counter() - start) * len(texts) / len(sample)
    print_seconds(f"MiniLM: encode the texts, scaled from {len(sample):,}", encode_seconds)
    # The time of a flat scan does not depend on the values, so the sample's vectors are repeated.
    faiss.omp_set_num_threads(get_thread_count())
    flat_index, query_vectors = faiss.IndexFlatIP(vectors.shape[1]), encode(queries)
    flat_index.add(np.resize(vectors, (len(texts), vectors.shape[1])))
    scan_seconds = measure_min_seconds(lambda: flat_index.search(query_vectors, K), 2)
    print_seconds("Faiss flat inner product: search", scan_seconds)
    for backend in ("numpy", "numba"):
        bm25s_index_seconds, bm25s_search_seconds = time_bm25s(texts, queries, backend)
        index_ratio = (encode_seconds + bm25s_index_seconds) / index_seconds
        search_ratio = (query_seconds + scan_seconds + bm25s_search_seconds) / search_seconds
        print(f"speedup over MiniLM, Faiss and bm25s ({backend}):", end=" ")
        print(f"index {index_ratio:.0f}x, search {search_ratio:.1f}x")


def benchmark_keyword(model: malstm.Model, texts: list[str], queries: list[str]) -> None:
    """The first search row ends with rows and scores, as bm25s does. The second is the public call,
    which also cleans and corrects the queries and builds `Hit` objects.
    """
    inverted_index, index = build_inverted_index(texts), build_index(model, texts)

    def search_rows() -> None:
        terms = extract_query_terms(queries)
        weighted = weight_queries(terms, inverted_index.compute_statistics(terms.terms))
        inverted_index.score(weighted, inverted_index.search(weighted, K)[0])

    size = sum(array.nbytes for array in inverted_index.get_arrays().values())
    print(f"{size / len(texts):.0f} bytes per text of {np.mean([*map(len, texts)]):.0f} characters")
    index_seconds = print_seconds(
        "malstm: index", measure_min_seconds(lambda: build_inverted_index(texts))
    )
    rows_seconds = print_seconds("malstm: search, to rows", measure_min_seconds(search_rows, 5))
    hits_seconds = measure_min_seconds(lambda: index.search(queries, K, mode="keyword"), 5)
    print_seconds('malstm: search(mode="keyword")', hits_seconds)
    for backend in ("numpy", "numba"):
        bm25s_index_seconds, bm25s_search_seconds = time_bm25s(texts, queries, backend)
        print(
            f"speedup over bm25s ({backend}): index {bm25s_index_seconds / index_seconds:.1f}x, "
            f"search {bm25s_search_seconds / rows_seconds:.1f}x to rows and "
            f"{bm25s_search_seconds / hits_seconds:.1f}x to hits"
        )
    if importlib.util.find_spec("tantivy"):
        time_tantivy(texts, queries)


def benchmark_exact(model: malstm.Model, texts: list[str], queries: list[str]) -> None:
    """Every row includes encoding the queries. Only malstm's includes building the hits."""
    import faiss

    faiss.omp_set_num_threads(get_thread_count())
    index, vectors = build_index(model, texts), model.encode_document(texts)
    l1_index, inner_product_index = (
        faiss.IndexFlat(model.dimensions, metric)
        for metric in (faiss.METRIC_L1, faiss.METRIC_INNER_PRODUCT)
    )
    l1_index.add(vectors)
    inner_product_index.add(vectors)

    def search_with_numpy() -> np.ndarray:
        products = model.encode_query(queries) @ vectors.T
        return np.argpartition(products, -K)[:, -K:]

    searches = {
        "malstm": lambda: index.search(queries, K, mode="vector"),
        "Faiss flat L1": lambda: l1_index.search(model.encode_query(queries), K)[1],
        "Faiss flat inner product": lambda: inner_product_index.search(
            model.encode_query(queries), K
        ),
        "NumPy product and partition": search_with_numpy,
    }
    expected, actual = searches["Faiss flat L1"](), get_hit_ids(searches["malstm"]())
    query_vectors = model.encode_query(queries).astype(np.float64)[:, None]
    distances = [np.abs(query_vectors - vectors[rows]).sum(axis=2) for rows in (expected, actual)]
    print(f"hits that differ from brute force: {(expected != actual).sum()} of {expected.size:,}")
    print(f"largest difference in distance: {np.abs(distances[0] - distances[1]).max():.1e}")
    for name, search in searches.items():
        print_seconds(name, measure_min_seconds(search, 5 if name == "malstm" else 2))
    recall = compute_recall(search_with_numpy(), expected)
    print(f"inner product's recall of the Manhattan top {K}: {recall:.3f}")
    print_latency("one query", lambda query: index.search(query, mode="vector"), queries)


def benchmark_million(model: malstm.Model, texts: list[str], queries: list[str]) -> None:
    """The queries are not in the index, and are not used to tune it."""
    with print_duration(f"index {len(texts):,} texts"):
        index = build_index(model, texts)
    with print_duration("build the approximate index"):
        index.approximate()
    with tempfile.TemporaryDirectory() as directory:
        with print_duration("save"):
            index.save(directory)
        size = sum(path.stat().st_size for path in Path(directory).rglob("*"))
        with print_duration(f"load {size / 1e9:.2f} GB"):
            index = malstm.Index.load(directory)
        for mode in ("vector", "hybrid"):
            ids = {}
            for method in ("exact", "approximate"):

                def search(items: Any, mode: Any = mode, method: str = method) -> Any:
                    return index.search(items, K, mode=mode, exact=method == "exact")

                with print_duration(f"{mode}, {method}: first query"):
                    search(queries[0])
                with print_duration(f"{mode}, {method}: {len(queries):,} queries"):
                    ids[method] = get_hit_ids(search(queries))
                print_latency(f"{mode}, {method}: one query", search, queries[:300])
            print(f"{mode}: recall@{K} {compute_recall(ids['approximate'], ids['exact']):.3f}")
        print(f"the index states a recall of {index.recall:.3f}")


def benchmark_shards(model: malstm.Model, texts: list[str], queries: list[str]) -> None:
    """Each time includes starting and stopping the local cluster."""
    import pyarrow.parquet

    with tempfile.TemporaryDirectory() as directory:
        source, output_directory = Path(directory, "texts"), Path(directory, "vectors")
        source.mkdir()
        for shard_index in range(8):
            table = pyarrow.table({"text": texts[shard_index::8]})
            pyarrow.parquet.write_table(table, source / f"{shard_index}.parquet")
        with print_duration(f"embed {len(texts):,} texts in 8 shards"):
            paths = embed_shards(source, output_directory, model)
        print(f"{sum(path.stat().st_size for path in paths) / len(texts):.0f} bytes per text")
        for mode in ("vector", "hybrid"):
            with print_duration(f"{mode} search for {len(queries):,} queries"):
                search_shards(output_directory, queries, K, model, mode=mode)


def main() -> None:
    benchmarks = {
        "hybrid": (benchmark_hybrid, 100_000),
        "keyword": (benchmark_keyword, 100_000),
        "exact": (benchmark_exact, 100_000),
        "million": (benchmark_million, 10**6),
        "shards": (benchmark_shards, 10**6),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", nargs="?", choices=benchmarks, default="hybrid")
    parser.add_argument("--texts", type=int)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    run_benchmark, text_count = benchmarks[arguments.part]
    texts = sample_sentences(arguments.data, (arguments.texts or text_count) + QUERY_COUNT)
    model = malstm.load(arguments.model)
    build_index(model, texts[:QUERY_COUNT])  # compiles or loads the kernels
    run_benchmark(model, texts[QUERY_COUNT:], texts[:QUERY_COUNT])


if __name__ == "__main__":
    main()
