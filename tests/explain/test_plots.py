from dataclasses import replace

import numpy as np
import pytest

from malstm.cli.main import main
from malstm.errors import InputError
from malstm.explain import plots
from malstm.explain.plots import figures
from malstm.explain.units import compute_final_states, detect_negation, negation_unit
from tests.support import CONFIGURATIONS, make_random_model

pytest.importorskip("matplotlib")
metrics = pytest.importorskip("sklearn.metrics")
# Matplotlib reports a missing glyph as a UserWarning.
pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "error::DeprecationWarning", "error::FutureWarning"
)

TEXTS = [
    f"{article} {subject} is {negation}{predicate}"
    for article in ("the", "a")
    for subject in ("man", "woman", "dog")
    for negation in ("", "not ")
    for predicate in ("approved", "denied")
]
ROWS = [
    (a, b, index % 5 + 0.5) for index, (a, b) in enumerate(zip(TEXTS, TEXTS[::-1], strict=True))
]
HISTORY = [
    {"epoch": 0, "validation": 0.1},
    {"epoch": 1, "loss": 0.5, "validation": 0.7},
    {"epoch": 2, "loss": 0.3, "validation": 0.6},
]
MODEL = replace(make_random_model(hidden=6), training={"history": HISTORY})


def test_detect_negation_matches_english_and_chinese_words():
    texts = ["I can’t", "No way", "我没有钱", "a knot, a note", "这个不错"]
    assert detect_negation(texts).tolist() == [True, True, True, False, False]


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_negation_unit_has_highest_auc(name):
    model = make_random_model(**CONFIGURATIONS[name])
    negated = [" not " in text for text in TEXTS]
    result, states = negation_unit(model, TEXTS), compute_final_states(model, TEXTS)
    auc = metrics.roc_auc_score(np.tile(negated, (2, 1)).T, states[:, [result.unit] * 2])
    margins = [abs(metrics.roc_auc_score(negated, column) - 0.5) for column in states.T[:8]]
    assert result.auc == pytest.approx(max(auc, 1 - auc))
    assert result.auc >= 0.5 + max(margins) - 1e-9


def test_negation_unit_finds_constructed_detector():
    weights = MODEL.weights
    embeddings, inputs, bias = weights.embeddings.copy(), weights.input.copy(), weights.bias.copy()
    recurrent, columns = weights.recurrent.copy(), slice(4, None, 6)
    embeddings[:, 0] = inputs[0] = inputs[:, columns] = recurrent[:, columns] = 0
    embeddings[MODEL.tokenizer.encode(["not"])[0], 0] = 1
    inputs[0, columns], bias[columns] = [0, 0, 5, 0], [5, 5, 0, 5]
    detector_weights = replace(
        weights, embeddings=embeddings, input=inputs, bias=bias, recurrent=recurrent
    )
    assert negation_unit(replace(MODEL, weights=detector_weights), TEXTS) == (4, 1.0)


def test_training_curves_show_history_and_best_epoch():
    loss, validation = plots.training_curves(MODEL).axes
    assert loss.lines[0].get_xydata().tolist() == [[1, 0.5], [2, 0.3]]
    assert validation.lines[1].get_xydata().tolist() == [[1, 0.7]]
    legend = plots.training_curves({"one": MODEL, "two": HISTORY}).axes[0].get_legend()
    assert [entry.get_text() for entry in legend.get_texts()] == ["one", "two"]


def test_predictions_use_label_scale():
    a, b, labels = zip(*ROWS, strict=True)
    points = plots.predictions(MODEL, ROWS).axes[0].collections[0].get_offsets()
    expected = sorted(zip(labels, 5 * MODEL.score(a, b), strict=True))
    assert np.array(sorted(points.tolist())) == pytest.approx(np.array(expected), abs=1e-5)


def test_along_unit_plots_texts_at_final_state():
    axes = plots.along_unit(MODEL, TEXTS, 3).axes[1]
    labels = [entry.get_text() for entry in axes.get_yticklabels()]
    values = axes.collections[0].get_offsets()[:, 0].tolist()
    assert len(set(labels)) == 20
    assert values == sorted(values) == pytest.approx(MODEL.encode(labels)[:, 3])


def test_labels_render_chinese_and_disable_mathtext(tmp_path):
    if len(figures._load_font_charmaps()) < 2:
        pytest.skip("needs a Chinese font")
    texts = ["我不想退款", "怎么开会员", r"$\nope{$", "not \ud800\x00", "hi"]
    for figure in (plots.along_unit(MODEL, texts), plots.sentence_map(MODEL, texts, texts)):
        plots.save(figure, tmp_path / "figure.svg")
        assert "我不想退款" in (tmp_path / "figure.svg").read_text("utf-8")


def test_missing_chinese_font_error_names_package(monkeypatch):
    monkeypatch.setattr(
        figures, "_load_font_charmaps", lambda: {"DejaVu Sans": frozenset(range(128))}
    )
    with pytest.raises(InputError, match="fonts-noto-cjk"):
        plots.along_unit(MODEL, ["不好", "hi"])


@pytest.mark.parametrize(
    ("create_plot", "message"),
    [
        (lambda: plots.training_curves(make_random_model()), "no training history"),
        (lambda: plots.predictions(MODEL, [row[:2] for row in ROWS]), "graded or binary"),
        (lambda: plots.along_unit(MODEL, ["hi", "a dog"]), "with and without a negation"),
        (lambda: plots.along_unit(MODEL, TEXTS, 6), "from 0 to 5"),
        (lambda: plots.sentence_map(MODEL, ["hi", "Hi", "a", "the"]), "at least 4"),
    ],
)
def test_invalid_input_raises_input_error(create_plot, message):
    with pytest.raises(InputError, match=message):
        create_plot()


@pytest.mark.parametrize(
    "arguments",
    ["training", "scores pairs.txt", "unit texts.txt", "map pairs.txt", "scores binary.tsv"],
)
def test_command_writes_each_plot_kind(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.save("model")
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    (tmp_path / "pairs.txt").write_text("".join(f"{a}\t{b}\t{y}\n" for a, b, y in ROWS))
    (tmp_path / "binary.tsv").write_text("".join(f"{a}\t{b}\t{int(y > 2)}\n" for a, b, y in ROWS))
    assert main(["plot", *arguments.split(), "--model", "model"]) == 0
    assert (tmp_path / f"{arguments.split()[0]}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("training pairs.csv", "takes no file"),
        ("training --header", "--header does not apply"),
        ("map", "requires a file"),
        ("map pairs.csv --unit 1", "--unit applies to plot unit"),
        ("map pairs.csv --column text --a text", "mutually exclusive"),
        ("map pairs.csv --out map.bmp", ".png, .svg, .pdf"),
    ],
)
def test_command_rejects_inapplicable_arguments(arguments, message, capsys):
    assert main(["plot", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
