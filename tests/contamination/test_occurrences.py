import random

import numpy as np
import pytest
from rapidfuzz.distance import OSA

from malstm.contamination import occurrences
from malstm.contamination.normalization import normalize_texts


def search(patterns, hosts, *, per_host=False):
    index = occurrences.build_pattern_index(normalize_texts(patterns), np.ones(len(patterns), bool))
    return occurrences.find_occurrences(index, normalize_texts(hosts), per_host=per_host)


def generate_string(rng, length):
    return "".join(rng.choices("abcdefghijklmnop", k=length))


def test_edit_count_equals_brute_force_substring_distance():
    rng = random.Random(0)
    patterns = [generate_string(rng, rng.randint(45, 64)) for _ in range(60)]
    hosts = []
    for pattern in patterns:
        for _ in range(rng.randint(0, 2)):
            index = rng.randrange(len(pattern) - 1)
            pair = pattern[index : index + 2]
            edit = rng.choice([pair[0], pair[::-1], f"z{pair}", f"z{pair[1]}"])
            pattern = pattern[:index] + edit + pattern[index + 2 :]
        hosts.append(generate_string(rng, rng.randint(0, 9)) + pattern + generate_string(rng, 5))
    found = search(patterns, hosts)
    assert [(o.pattern, o.host) for o in found] == [(row, row) for row in range(60)]
    for occurrence, pattern, host in zip(found, patterns, hosts, strict=True):
        substrings = (host[a:b] for a in range(15) for b in range(len(host) - 10, len(host) + 1))
        assert occurrence.edit_count == min(OSA.distance(pattern, s) for s in substrings)


def test_long_pattern_is_located_in_long_host():
    rng = random.Random(1)
    host = generate_string(rng, 50_000)
    assert search([host[20_000:21_000]], [host]) == [(0, 0, 0, 21_000)]


@pytest.mark.parametrize("per_host", [False, True])
def test_result_does_not_depend_on_thread_count(monkeypatch, per_host):
    rng = random.Random(2)
    stem = generate_string(rng, 30)
    texts = [stem + generate_string(rng, rng.randint(0, 6)) for _ in range(40)]
    results = []
    for thread_count in (1, 3):
        monkeypatch.setattr(occurrences, "get_thread_count", lambda count=thread_count: count)
        results.append(search(texts[:10], texts[10:], per_host=per_host))
    assert results[0] == results[1] != []


def test_normalization_ignores_case_accents_spaces_and_punctuation():
    normalized = normalize_texts(["Café, can't  STOP 12x!", "", "怎么 退款？"])
    assert normalized.get_words(0) == ["cafe", "can", "t", "stop", "12", "x"]
    assert normalized.sizes.tolist() == [15, 0, 12]
    assert normalized.is_terminated.tolist() == [True, False, True]
