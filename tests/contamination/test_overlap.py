import csv
import io
import random
import string
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import malstm
from malstm.cli.main import main
from malstm.contamination import sources
from malstm.errors import InputError
from tests.cross_encoder.support import create_random_weights

QUESTION = "How do I transfer money to a savings account?"
CHINESE = "怎么把钱转到另一个储蓄账户？"
FILLER = "The river flooded the lower fields in spring. " * 30


def generate_sentences(count, seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))) for _ in range(900)]
    return [" ".join(rng.choices(words, k=rng.randint(6, 30))) + "." for _ in range(count)]


def find_surface_matches(texts, against, **options):
    return malstm.find_overlap(texts, against, paraphrases=False, **options).matches


@pytest.mark.parametrize(
    ("text", "source", "expected_kind"),
    [
        (QUESTION, "how do i transfer money to a savings account", "exact"),
        (CHINESE, "怎麼把錢轉到另一個儲蓄賬戶", "exact"),
        ("Yes", "yes.", "exact"),
        (QUESTION, "How do I tarnsfer money to a savings account?", "edited"),
        (QUESTION, "How do I transfer money to a account?", "edited"),
        (QUESTION, "How do I money transfer to a savings account?", "edited"),
        (CHINESE, "怎么把钱转到另一个储畜账户？", "edited"),
        (QUESTION, f"Question: {QUESTION}", "contained"),
        (QUESTION, f"Q: {QUESTION}", "contained"),
        (f"Question: {QUESTION}", QUESTION, "contained"),
        (QUESTION, f'{{"prompt": "{QUESTION}", "n": 1}}', "contained"),
        (QUESTION, FILLER + QUESTION.replace("money", "mony") + FILLER, "contained"),
        (CHINESE, f"问题：{CHINESE}请回答。", "contained"),
        ("How do I pay my bill?", "How do I pay my bill with a card from another bank?", None),
        ("What is the capital of France?", "What is the capital of Peru?", None),
        ("Thanks", f"Thanks. {FILLER}", None),
        ("N/A", "N/A", None),
        ("", "", None),
        ("\ud800\0", QUESTION, None),
    ],
)
def test_kind_of_match(text, source, expected_kind):
    matches = find_surface_matches([text], ["Unrelated words stand here.", source])
    assert [(m.source, m.kind) for m in matches] == [(1, expected_kind)] * bool(expected_kind)


def test_planted_leaks_are_found_across_batches(monkeypatch):
    monkeypatch.setattr(sources, "_BATCH_ROWS", 64)
    texts, against = generate_sentences(200, 0), generate_sentences(300, 1)
    planters = {
        "exact": str.upper,
        "edited": lambda text: f"{text[:7]}q{text[7:]}",
        "contained": lambda text: f"{FILLER}{text} {FILLER}",
    }
    expected = [(row, 3 * row, [*planters][row % 3]) for row in range(90)]
    for row, source, kind in expected:
        against[source] = planters[kind](texts[row])
    result = malstm.find_overlap(texts, iter(against), paraphrases=False)
    assert [(m.position, m.source, m.kind) for m in result.matches] == expected
    assert result.shares == {"exact": 0.15, "edited": 0.15, "contained": 0.15, "paraphrase": 0}
    assert (result.clean, result.source_count) == ([*range(90, 200)], 300)
    assert texts[2] in result.matches[2].source_text
    assert len(result.matches[2].source_text) < 700


def test_strongest_kind_then_first_source_is_reported():
    against = [f"Question: {QUESTION}"] * 9 + [QUESTION] * 2
    matches = find_surface_matches([QUESTION, QUESTION], against)
    assert [(m.source, m.kind) for m in matches] == [(9, "exact")] * 2


def test_shared_template_is_not_overlap():
    texts, against = generate_sentences(20, 0), generate_sentences(20, 1)
    prompts = [f"{FILLER}\nQuestion: {text}\nAnswer:" for text in texts + against]
    matches = find_surface_matches(prompts[:20], [*prompts[20:], prompts[3], texts[5]])
    assert [(m.position, m.source) for m in matches] == [(3, 20), (5, 21)]


def test_repetitive_long_texts_finish():
    [match] = find_surface_matches(["ab " * 100_000], ["ab " * 99_000, "ab " * 100_000])
    assert (match.source, match.kind) == (1, "exact")


def test_paraphrase_needs_threshold_and_equal_numbers():
    texts = ["How can I reset my password?", "I would like to order 3 tickets"]
    against = ["What is the way to reset my password?", "Please order 4 tickets for me"]
    model = replace(malstm.load(), cross_encoder=None)
    threshold = float(model.score(texts, against).min()) - 0.01
    [match] = malstm.find_overlap(texts, against, model, threshold=threshold).matches
    assert (match.position, match.source, match.kind) == (0, 0, "paraphrase")
    assert malstm.find_overlap(texts, against, threshold=1).matches == []


@pytest.mark.parametrize(("probability", "match_count"), [(0.9, 1), (0.1, 0)])
def test_cross_encoder_can_reject_paraphrase(monkeypatch, probability, match_count):
    model = malstm.load()
    model = replace(model, cross_encoder=create_random_weights(len(model.tokenizer)))
    monkeypatch.setattr(
        malstm.Model, "predict_duplicate", lambda _, a, b: np.full(len(a), probability)
    )
    texts, against = ["How can I reset my password?"], ["What is the way to reset my password?"]
    assert len(malstm.find_overlap(texts, against, model, threshold=0.3).matches) == match_count


def test_pairs_report_which_texts_recur():
    a, b, c, d, e, f, *others = generate_sentences(30, 0)
    against = [(a, other) for other in others] + [(other, b) for other in others]
    against += [(b, a), (c[1:], d), (others[0], e)]
    texts = malstm.Pairs([a, c, f, f], [b, d, e, f])
    matches = find_surface_matches(texts, against)
    assert [(m.position, m.source, m.kind, m.side) for m in matches] == [
        (0, 48, "exact", "both"),
        (1, 49, "edited", "both"),
        (2, 50, "exact", "b"),
    ]
    [match] = find_surface_matches([(a, b)], [a, f"Premise: {a} Hypothesis: {b}"])
    assert (match.source, match.kind, match.side) == (1, "contained", "both")


def test_tables_series_and_empty_sides():
    frame = pd.DataFrame({"id": [5, 6], "text": [FILLER, QUESTION]})
    assert find_surface_matches(pd.Series([QUESTION], [7]), frame)[0][:2] == (0, 1)
    assert malstm.find_overlap([], [QUESTION]).matches == []
    assert malstm.find_overlap([QUESTION], []).clean == [0]
    assert malstm.find_overlap([""], [""]).clean == [0]


@pytest.mark.parametrize(
    ("texts", "against", "options", "message"),
    [
        (QUESTION, [QUESTION], {}, "one string"),
        ([QUESTION, None], [], {}, "position 1 of `texts`"),
        ([QUESTION], [("a", "b"), "c"], {}, "pair of strings at position 1 of `against`"),
        ([QUESTION], 5, {}, "got int"),
        ([QUESTION], [], {"column": "x"}, "file or table"),
        ([QUESTION], [], {"threshold": 7}, "threshold"),
        ([QUESTION], [], {"threshold": 0.5, "paraphrases": False}, "turned off"),
    ],
)
def test_invalid_input_raises(texts, against, options, message):
    with pytest.raises(InputError, match=message):
        malstm.find_overlap(texts, against, **options)


def test_shards_give_the_matches_of_one_list(tmp_path):
    texts, against = generate_sentences(30, 0), generate_sentences(90, 1)
    against[5::10] = [f"Question: {text}" for text in texts[:9]]
    for part, name in enumerate(["part.1", "part.2", "part.10"]):
        frame = pd.DataFrame({"text": against[30 * part :][:30]})
        frame.to_parquet(tmp_path / f"{name}.parquet")
    matches = malstm.find_overlap(texts, tmp_path, threshold=0.99).matches
    assert [m[:5] for m in matches] == [m[:5] for m in find_surface_matches(texts, against)]
    assert matches[-1][-2:] == (str(tmp_path / "part.10.parquet"), 25)


def test_command_writes_affected_and_clean_rows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    a, b, c, d = generate_sentences(4, 0)
    (tmp_path / "test.csv").write_text(f"sentence1,sentence2,label\n{a},{b},1\n{c},{d},0\n")
    (tmp_path / "train.tsv").write_text(f"sentence1\tsentence2\tlabel\n{d}\t{c}\t0\n")
    assert main(["overlap", "test.csv", "train.tsv", "--clean", "c.csv", "--no-paraphrases"]) == 0
    output = capsys.readouterr()
    [row] = csv.DictReader(io.StringIO(output.out))
    assert [row[name] for name in ("sentence1", "position", "kind", "side", "source")] == [
        *(c, "1", "exact", "both", "0")
    ]
    assert "50.0%" in output.err
    assert (tmp_path / "c.csv").read_text() == f"sentence1,sentence2,label\n{a},{b},1\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "TEST TRAIN"),
        (["missing.txt"], "missing.txt"),
        (["empty.txt"], "empty.txt"),
        (["wide.csv"], "--against-column"),
        (["--against", "wide.csv", "--out", "wide.csv"], "wide.csv"),
        ([".", "--out", "out.parquet"], "inside the input"),
    ],
)
def test_command_prints_single_error(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    wide = "x,y,z,w\n" + ",".join(generate_sentences(4, 0)) + "\n"
    for name, content in {"test.txt": QUESTION, "empty.txt": "", "wide.csv": wide}.items():
        (tmp_path / name).write_text(content)
    assert main(["overlap", "test.txt", *arguments]) == 1
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert message in output.err
    assert (tmp_path / "wide.csv").read_text() == wide
