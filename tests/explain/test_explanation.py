import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import wcwidth
from hypothesis import example, given, settings
from hypothesis import strategies as st

import malstm
from benchmarks.faithfulness import measure_score_changes
from malstm.cli.main import main
from malstm.errors import InputError
from malstm.explain.words import escape_control_characters
from malstm.text.rules import normalize_text
from tests.support import CONFIGURATIONS, make_random_model

A, B = "The man is approved", "a woman is not zxq"
MODEL = make_random_model(hidden=4)


@pytest.fixture(params=[(name, tied) for name in CONFIGURATIONS for tied in (True, False)], ids=str)
def model(request):
    name, tied = request.param
    return make_random_model(tied=tied, **CONFIGURATIONS[name])


def get_word_texts(side):
    return [word.text for word in side.words]


def remove_word(text, word_index):
    return " ".join(word for index, word in enumerate(text.split()) if index != word_index)


def test_word_effect_equals_score_change_after_removal(model):
    explanation, score = model.explain(A, B), model.score(A, B)
    assert explanation.score == pytest.approx(score, abs=1e-6)
    assert (get_word_texts(explanation.a), get_word_texts(explanation.b)) == (A.split(), B.split())
    expected = [score - model.score(remove_word(A, index), B) for index in range(4)]
    expected += [score - model.score(A, remove_word(B, index)) for index in range(5)]
    effects = [word.effect for word in explanation.a.words + explanation.b.words]
    assert effects == pytest.approx(expected, abs=1e-6)


def ablate_unit(weights, unit):
    gate, projection = weights.gate.copy(), weights.projection.copy()
    gate[unit] = projection[weights.embeddings.shape[1] + unit :: len(gate)] = 0
    return replace(weights, gate=gate, projection=projection)


def test_unit_effect_equals_score_change_after_ablation(model):
    explanation = model.explain(A, B)
    magnitudes = [abs(unit.distance) for unit in explanation.units]
    assert magnitudes == sorted(magnitudes, reverse=True)
    if model.weights.pooling == "last":
        differences = np.abs(model.encode_query(A) - model.encode_document(B))
        assert magnitudes == pytest.approx(
            [differences[unit.number] for unit in explanation.units], abs=1e-3
        )
        return
    for unit in explanation.units[:3]:
        document = model.document_weights and ablate_unit(model.document_weights, unit.number)
        ablated_model = replace(
            model, weights=ablate_unit(model.weights, unit.number), document_weights=document
        )
        assert unit.effect == pytest.approx(explanation.score - ablated_model.score(A, B), abs=2e-5)


def test_trace_satisfies_lstm_equations_and_matches_kernel_state(model):
    weights = model.document_weights or model.weights
    unpooled_model = malstm.Model(
        model.tokenizer, replace(weights, gate=None, gate_bias=None, projection=None)
    )
    side, hidden = model.explain(A, B).b, weights.hidden_size
    trace = side.trace
    assert len(side.steps) == len(trace.cell) == len(model.tokenizer.encode([B])[0])
    previous_cells = np.zeros_like(trace.cell)
    previous_cells[1:, :hidden], previous_cells[:-1, hidden:] = (
        trace.cell[:-1, :hidden],
        trace.cell[1:, hidden:],
    )
    assert trace.cell == pytest.approx(
        trace.forget * previous_cells + trace.input * trace.candidate
    )
    assert trace.state == pytest.approx(trace.output * np.tanh(trace.cell))
    final_states = np.concatenate([trace.state[-1, :hidden], trace.state[0, hidden:]])
    assert final_states == pytest.approx(unpooled_model.encode(B), abs=1e-4)


@pytest.mark.parametrize("texts", [("", ""), (" ", "hi"), ("hi", "hi")])
def test_empty_and_identical_texts_give_finite_effects(model, texts):
    explanation = model.explain(*texts)
    assert explanation.to_dict()["score"] == pytest.approx(model.score(*texts), abs=1e-6)
    assert np.isfinite([unit.effect for unit in explanation.units]).all()
    assert "nan" not in str(explanation)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ＶＩＰ会 员怎么退饕餮", ["ＶＩＰ", "会 员", "怎么", "退", "饕", "餮"]),
        ("service 👍🏽 👨‍👩‍👧🇳🇴🇮🇹❤️", ["service", "👍🏽", "👨‍👩‍👧", "🇳🇴", "🇮🇹", "❤️"]),
        ("Can’t C++\n256GB", ["Can’t", "C", "+", "+", "256", "GB"]),
        ("cafe\u0301 ﬁne", ["café", "fine"]),
        ("a\x1b[2J\ud800\u202e", ["a", "\\x1b", "[", "2", "J", "\\ud800", "\\u202e"]),
    ],
)
def test_words_preserve_graphemes_and_escape_control_characters(text, words):
    explanation = MODEL.explain(text, "hi")
    assert get_word_texts(explanation.a) == words
    assert all(word in str(explanation) for word in words)


def test_byte_fallback_character_is_removed_as_one_word():
    words = MODEL.explain("饕餮会员", "会员").a.words
    expected = [MODEL.score(ablated_text, "会员") for ablated_text in ("餮会员", "饕会员", "饕餮")]
    assert [MODEL.score("饕餮会员", "会员") - word.effect for word in words] == pytest.approx(
        expected
    )


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text(st.characters() | st.sampled_from(" \t\u3000会员'aΣİ¨…\u0301\u200d"), max_size=12))
@example("x" * 250 + "饕" * 120)
def test_word_spans_cover_arbitrary_text(text):
    explanation = MODEL.explain(text, "hi")
    assert explanation.score == pytest.approx(MODEL.score(text, "hi"), abs=1e-6)
    assert len(explanation.a.steps) == len(MODEL.tokenizer.encode([text])[0])
    assert json.loads(explanation.to_json())["a"]["steps"] == explanation.a.steps
    if escape_control_characters(text) == text:
        output = "".join(normalize_text(word) for word in get_word_texts(explanation.a))
        assert "".join(output.split()) == "".join(normalize_text(text).split())


def test_long_text_is_never_truncated_and_rejected_over_limit():
    explanation = MODEL.explain("word " * 600 + "approved", "word " * 600 + "denied")
    assert max(explanation.a.words, key=lambda word: abs(word.effect)).text == "approved"
    with pytest.raises(InputError, match=r"second text has 1,001 tokens.*1,000 at most"):
        MODEL.explain("hi", "word " * 1001)
    with pytest.raises(InputError, match="expected a string at position 1"):
        MODEL.explain("hi", None)


def test_removing_top_ranked_words_changes_score_most():
    path = Path(__file__).parents[2] / "benchmarks" / "contrasts_dev.tsv"
    pairs = malstm.read_pairs(path, a="anchor", b="same_meaning", negative="other_meaning")
    score_changes = measure_score_changes(
        malstm.load(), list(zip(pairs.a, pairs.negatives, strict=True))[::10]
    )
    assert score_changes["top"].mean() > 1.3 * score_changes["random"].mean()
    assert score_changes["random"].mean() > score_changes["bottom"].mean()


def test_command_outputs_tables_json_and_html(tmp_path, capsys):
    MODEL.save(tmp_path / "model")
    command = ["explain", A, B, "--model", str(tmp_path / "model")]
    assert main([*command, "--unit", "2"]) == 0
    output = capsys.readouterr().out
    assert "unit 2" in output
    assert f"{MODEL.explain(A, B).a.trace.forget[1, 2]:.3f}" in output
    assert main([*command, "--json", "--html", str(tmp_path / "page.html")]) == 0
    assert json.loads(capsys.readouterr().out) == MODEL.explain(A, B).to_dict()
    assert (tmp_path / "page.html").read_text("utf-8") == MODEL.explain(A, B).to_html()
    assert main([*command, "--unit", "4"]) == 1
    assert "a unit from 0 to 3" in capsys.readouterr().err


@pytest.mark.parametrize("texts", [("", ""), (" \t", "hi"), ("hi", "\u3000\u200b")])
@pytest.mark.parametrize("flags", [[], ["--json"], ["--html", "page.html"]])
def test_command_asks_for_texts_instead_of_scoring_empty_ones(
    texts, flags, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(["explain", *texts, *flags]) == 1
    captured = capsys.readouterr()
    assert captured.out == ""
    assert "Give two texts" in captured.err
    assert not (tmp_path / "page.html").exists()


def test_effects_in_unlearned_script_match_capped_scores():
    a, b = "Где моя посылка", "Где оплатить заказ"
    explanation, score = MODEL.explain(a, b), MODEL.score(a, b)
    assert explanation.score == pytest.approx(score, abs=1e-6)
    assert score < MODEL.distance_to_score(explanation.distance)
    expected = [score - MODEL.score(a, remove_word(b, index)) for index in range(3)]
    assert [word.effect for word in explanation.b.words] == pytest.approx(expected, abs=1e-6)


def test_table_rows_have_equal_display_width():
    word_table = MODEL.explain("会员 👨‍👩‍👧 ❤️ ＶＩＰ ok", "hi").to_text().split("\n\n")[1]
    assert len({wcwidth.wcswidth(line) for line in word_table.splitlines()}) == 1
