"""The analyzer and the inverted index, against plain Python."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from malstm.search.keyword import analyzer, inverted_index, weighting
from malstm.search.keyword.analyzer import TermKind, analyze_texts, hash_words
from malstm.search.keyword.inverted_index import InvertedIndex
from malstm.search.keyword.vocabulary import get_max_edit_count
from malstm.search.keyword.weighting import extract_query_terms, weight_queries
from tests.search.samples import generate_sentences


def count_terms(text, kind=None):
    occurrences = analyze_texts([text]).occurrences.tolist()
    kinds = set(TermKind) - {TermKind.MARKER} if kind is None else {kind}
    return Counter(key >> 24 for key in occurrences if key & 0xFF in kinds)


def count_hashes(words):
    return Counter(hash_words(list(words)).tolist())


def generate_texts(alphabet, count, max_length, seed=0):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(alphabet), rng.integers(max_length))) for _ in range(count)]


def weight_texts(index, queries):
    terms = extract_query_terms(queries)
    return weight_queries(terms, index.compute_statistics(terms.terms))


def test_terms_match_regular_expressions():
    for text in generate_texts("abc12 -/会员", 400, 30):
        chunks = [re.findall("[a-c]+|[12]+", part) for part in re.split("[会员]", text)]
        compounds = [re.findall("[a-c]+|[12]+", part) for part in re.split("[ 会员]", text)]
        compounds = ["".join(runs) for runs in compounds if len(runs) > 1]
        pairs = [a + b for runs in chunks for a, b in pairwise(runs)]
        expected = {
            TermKind.WORD: re.findall("[a-c]+", text),
            TermKind.NUMBER: re.findall("[12]+", text),
            TermKind.CODE: [compound for compound in compounds if not compound.isalpha()],
            TermKind.WORD_PAIR: pairs + [compound for compound in compounds if compound.isalpha()],
            TermKind.IDEOGRAPH: re.findall("[会员]", text),
            TermKind.IDEOGRAPH_PAIR: re.findall("(?=([会员]{2}))", text.replace(" ", "")),
        }
        for kind, words in expected.items():
            assert count_terms(text, kind) == count_hashes(words), (text, kind)


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [("Café ＶＩＰ", "cafe vip"), ("STRAẞE", "strasse"), ("ship\xadping", "shipping")],
)
def test_case_width_and_accents_are_folded(text, equivalent):
    assert count_terms(text) == count_terms(equivalent)


def test_densest_texts_fit_occurrence_buffer():
    for text in [*generate_texts("a1-会 ", 300, 9), "a1" * 500, "a1", "会", "\ud800\0😀"]:
        assert len(analyze_texts([text]).occurrences) <= 4 * len(text) + 1


def test_batches_respect_row_and_character_limits(monkeypatch):
    monkeypatch.setattr(analyzer, "MAX_BATCH_CHARACTERS", 10)
    texts = ["a" * 4, "b" * 6, "c" * 30, "", "", "", "d"]
    assert analyzer.split_into_batches(texts, 3) == [(0, 2), (2, 3), (3, 6), (6, 7)]


def test_document_frequencies_match_counting():
    texts = generate_texts("abc 1会", 300, 25)
    index, mask = InvertedIndex.from_texts(texts), np.arange(300) % 3 > 0
    expected = Counter(term for row in np.flatnonzero(mask) for term in count_terms(texts[row]))
    terms = np.array([*expected, 12345], np.uint64)
    statistics = index.compute_statistics(terms, mask)
    assert statistics.document_frequencies.tolist() == [*expected.values(), 0]
    assert statistics.text_count == 200


def test_scores_match_reference_formula():
    texts, queries = [*generate_sentences(60), "", "dog " * 300], generate_sentences(10, seed=1)
    index = InvertedIndex.from_texts(texts)
    weighted = weight_texts(index, queries)
    actual = index.score(weighted, np.tile(np.arange(len(texts)), (len(queries), 1)))
    parameters, entries = weighted.parameters, weighted.entries
    counts = list(map(count_terms, texts))
    mean_length = np.mean([count.total() for count in counts])
    for query, (start, stop) in enumerate(pairwise(entries.offsets)):
        terms = weighted.terms[entries.term_indices[start:stop]].tolist()
        weights = entries.weights[start:stop]
        for row, count in enumerate(counts):
            frequencies = np.minimum([count[term] for term in terms], 255)
            norm = parameters.k1 * (1 - parameters.b + parameters.b * count.total() / mean_length)
            credits = np.minimum(
                frequencies / (frequencies + norm) / entries.saturations[start:stop], 1
            )
            ratio = (weighted.lengths[query] + 1) / (count.total() + 1)
            exponent = (
                parameters.longer_text_exponent if ratio < 1 else parameters.shorter_text_exponent
            )
            share, factor = weights @ credits, ratio**exponent
            expected = share * factor / (1 + share * max(factor - 1, 0))
            assert actual.similarities[query, row] == pytest.approx(expected, abs=2e-4)
            assert actual.coverages[query, row] == pytest.approx(
                weights @ (frequencies > 0), abs=2e-4
            )


def test_results_do_not_depend_on_segments_or_query_batches(monkeypatch):
    texts, queries = generate_sentences(500), generate_sentences(30, seed=1)
    whole = InvertedIndex.from_texts(texts)
    weighted = weight_texts(whole, queries)
    rows, scores = whole.search(weighted, 7)
    monkeypatch.setattr(inverted_index, "MAX_BATCH_ROWS", 64)
    monkeypatch.setattr(analyzer, "MAX_BATCH_CHARACTERS", 200)
    pieces = InvertedIndex()
    for start in range(0, 500, 5):
        pieces = pieces.concatenate(InvertedIndex.from_texts(texts[start : start + 5]))
    assert 500 / 64 < len(pieces.segments) < 25
    for index in (pieces, InvertedIndex.from_arrays(pieces.get_arrays())):
        np.testing.assert_equal(index.search(weight_texts(index, queries), 7), (rows, scores))
        np.testing.assert_equal(index.score(weighted, rows), whole.score(weighted, rows))


def test_retrieval_skips_frequent_terms_but_scoring_counts_them(monkeypatch):
    monkeypatch.setattr(weighting, "_MIN_POSTING_BUDGET", 20)
    index = InvertedIndex.from_texts(["shared"] * 300 + ["unique", "unique shared"])
    weighted = weight_texts(index, ["unique shared", "shared"])
    rows, _ = index.search(weighted, 3)
    assert rows.tolist() == [[301, 300, -1], [0, 1, 2]]
    assert index.score(weighted, rows).similarities[:, 0].tolist() == [1, 1]


def test_full_segment_addresses_last_row():
    texts = [""] * (analyzer.MAX_BATCH_ROWS - 1) + ["last", "next"]
    index = InvertedIndex(
        tuple(inverted_index.Segment.from_texts(part) for part in (texts[:-1], texts[-1:]))
    )
    rows, _ = index.search(weight_texts(index, ["last", "next"]), 2)
    assert rows.tolist() == [[65535, -1], [65536, -1]]


def test_similar_words_match_rapidfuzz():
    distance = pytest.importorskip("rapidfuzz.distance").OSA.distance
    words = {word for word in generate_texts("abcdя", 3000, 14) if len(word) >= 3}
    queries = [word for word in generate_texts("abcdя", 120, 14, seed=1) if len(word) >= 3]
    results = InvertedIndex.from_texts(sorted(words)).find_similar_words(queries)
    assert sum(map(len, results)) > 100
    for query, similar in zip(queries, results, strict=True):
        limit = 0 if query in words else get_max_edit_count(query)
        expected = {word: d for word in words if (d := distance(query, word)) <= limit}
        assert {word: match.edit_count for word, match in similar.items()} == expected
