import logging
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import malstm
from malstm.compute.matrices import normalize_l2
from malstm.errors import InputError, TrainingError
from malstm.heads.link import Link
from malstm.lstm.trainable import Gradient, TrainableEncoder
from malstm.training.core import long_texts, loop, losses
from malstm.training.core.optimizers import Optimizer, OptimizerSettings
from malstm.training.distillation.embedding_distillation import compute_embedding_loss
from malstm.training.heads.link import fit_link
from malstm.training.objectives.class_task import LinearProbe
from tests.support import CONFIGURATIONS, make_ragged_tokens, make_random_weights

EXAMPLE = Path(__file__).parents[2] / "examples" / "pairs.csv"
RNG = np.random.default_rng(0)


def sample_floats(*shape):
    return RNG.uniform(0, 1, shape).astype(np.float32)


LOSSES = {
    "squared error": partial(losses.compute_mse_loss, targets=sample_floats(4), link=Link(2, 2)),
    "all pairs": partial(
        losses.compute_all_pairs_mse_loss,
        targets=sample_floats(8, 8),
        weights=sample_floats(8, 8),
        link=Link(2, 2),
    ),
    "ranking": partial(
        losses.compute_ranking_loss,
        is_relevant=np.eye(3, 5, dtype=bool),
        is_allowed=sample_floats(3, 5) > 0.2,
        temperature=0.5,
    ),
    "cross entropy": partial(
        losses.compute_cross_entropy,
        targets=np.eye(8, 6)[[0, 1, 2, 3, 4, 5, 0, 1]],
        weights=sample_floats(8),
    ),
    "probe": partial(
        LinearProbe([], sample_floats(18, 3), sample_floats(3)).compute_loss,
        targets=np.eye(3)[[0, 1, 2, 0]],
    ),
    "embedding distillation": partial(
        compute_embedding_loss, targets=normalize_l2(sample_floats(8, 4)), axes=sample_floats(4, 6)
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_loss_gradient_matches_finite_differences(name):
    # Values are far apart, so that no step crosses the non-differentiable point of abs().
    embeddings = (np.random.default_rng(1).permutation(48).reshape(8, 6) / 48).astype(np.float32)
    gradient = LOSSES[name](embeddings)[1]
    for index in np.ndindex(embeddings.shape):
        step = np.zeros_like(embeddings)
        step[index] = 0.004
        slope = (LOSSES[name](embeddings + step)[0] - LOSSES[name](embeddings - step)[0]) / 0.008
        assert slope == pytest.approx(gradient[index], abs=0.01 * float(np.abs(gradient).max()))


@pytest.mark.parametrize("name", ["adam", "adadelta"])
def test_optimizers_match_pytorch(name):
    torch = pytest.importorskip("torch")
    parameters = {"input": sample_floats(7, 5)}
    reference_parameter = torch.nn.Parameter(torch.tensor(parameters["input"].copy()))
    reference_optimizer = (
        torch.optim.Adam([reference_parameter])
        if name == "adam"
        else torch.optim.Adadelta([reference_parameter], rho=0.95)
    )
    optimizer = Optimizer([parameters], OptimizerSettings(name))
    for step in range(20):
        gradient = (sample_floats(7, 5) - 0.3) * step / 10 + 0.01  # the later ones are clipped
        reference_parameter.grad = torch.tensor(gradient.copy())
        torch.nn.utils.clip_grad_norm_([reference_parameter], 1.25)
        reference_optimizer.step()
        optimizer.step([{"input": Gradient(gradient)}])
    np.testing.assert_allclose(parameters["input"], reference_parameter.detach(), atol=1e-5)


@pytest.mark.parametrize("name", ["paper", "gated"])
@pytest.mark.parametrize("train_embeddings", [True, False])
def test_chunked_batch_matches_full_batch_gradients(name, train_embeddings, monkeypatch):
    monkeypatch.setattr(long_texts, "MAX_STATES", 1500)  # fewer than the longest text has
    weights, tokens = (
        make_random_weights(**CONFIGURATIONS[name]),
        make_ragged_tokens(20, longest=60),
    )
    expected_embeddings, backward = TrainableEncoder(
        weights, train_embeddings=train_embeddings
    ).forward(tokens)
    expected = backward(d_embeddings := sample_floats(*expected_embeddings.shape))
    sizes, forward = [], TrainableEncoder.forward
    monkeypatch.setattr(
        TrainableEncoder, "forward", lambda s, t: sizes.append(len(t.ids)) or forward(s, t)
    )
    chunked_embeddings, backward = long_texts.ChunkedEncoder(
        weights, train_embeddings=train_embeddings
    ).forward(tokens)
    gradients = backward(d_embeddings)
    assert (
        np.array_equal(chunked_embeddings, expected_embeddings) and max(sizes) < len(tokens.ids) / 2
    )
    assert gradients.keys() == expected.keys()
    for key, (values, rows) in expected.items():
        actual = gradients[key].values[
            ... if rows is None else gradients[key].rows.searchsorted(rows)
        ]
        np.testing.assert_allclose(actual, values, atol=1e-4 * np.abs(values).max())


def test_fit_link_recovers_parameters():
    distances = RNG.uniform(0, 20, 5000)
    link = fit_link(
        distances, Link(9, 2.5).compute_similarity(distances) + RNG.normal(0, 0.05, 5000)
    )
    assert (link.scale, link.power) == pytest.approx((9, 2.5), rel=0.05)


def test_paper_recipe_learns_and_keeps_best_epoch():
    model = malstm.train(EXAMPLE, recipe="paper", epochs=30)
    metrics = [record["validation"] for record in model.training["history"]]
    assert len(metrics) == 31
    assert max(metrics) > metrics[0] + 0.03
    assert model.training["history"][-1]["loss"] < model.training["history"][1]["loss"] / 2
    assert model.training["validation"]["pearson"] == pytest.approx(max(metrics), abs=0.005)
    assert (model.scale, model.training["rows"]) == ((1, 5), 210)


def test_default_schedule_stops_early():
    record = malstm.train(
        EXAMPLE, recipe="paper", hidden=8, optimiser="adam", learning_rate=0.03
    ).training
    assert record["best_epoch"] < record["history"][-1]["epoch"] < 375


@pytest.mark.parametrize("options", [{"recipe": "paper", "hidden": 200, "batch_size": 128}, {}])
def test_seed_determines_model_for_any_thread_count(options):
    options = options | {"epochs": 2}
    script = f"import malstm; print(malstm.train({str(EXAMPLE)!r}, **{options}).fingerprint)"
    environment = os.environ | {"MALSTM_THREADS": "3", "PYTHONHASHSEED": "7"}
    subprocess_fingerprint = subprocess.check_output(
        [sys.executable, "-c", script], env=environment, text=True
    )
    assert malstm.train(EXAMPLE, **options).fingerprint == subprocess_fingerprint.strip()
    assert malstm.train(EXAMPLE, seed=1, **options).fingerprint != subprocess_fingerprint.strip()


def test_interrupted_run_resumes_to_same_model(tmp_path, monkeypatch, caplog):
    train = partial(malstm.train, EXAMPLE, recipe="paper", epochs=4)
    expected, step = train(), Optimizer.step

    def step_or_interrupt(self, *arguments):
        if self.steps > 0.7 * expected.training["history"][-1]["steps"]:
            raise KeyboardInterrupt
        return step(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
        patch.setattr(Optimizer, "step", step_or_interrupt)
        train(checkpoint=tmp_path)
    with caplog.at_level(logging.INFO, "malstm"):
        train(checkpoint=tmp_path, seed=1)
        assert "Resuming" not in caplog.text
        assert train(checkpoint=tmp_path).fingerprint == expected.fingerprint
        assert "Resuming" in caplog.text


@pytest.mark.parametrize("recipe", ["paper", "tune"])
def test_divergence_raises_training_error(recipe):
    with pytest.raises(TrainingError, match="diverged"):
        malstm.train(EXAMPLE, recipe=recipe, learning_rate=1e6, epochs=2)


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 0},
        {"epocs": 3},
        {"vectors": "v"},
        {"validation": 1.5},
        {"scale": (0, 1)},
        {"scale": (5, 1)},
        {"hidden": 1_000_000, "recipe": "paper"},
        {"learning_rate": float("inf")},
        {"optimiser": "sgd"},
        {"seed": None},
        {"unlabelled": ["a text"]},
        {"teacher": [""]},
    ],
)
def test_invalid_option_is_named_in_error(options):
    with pytest.raises(InputError, match=next(iter(options))):
        malstm.train(EXAMPLE, **options)


def test_paper_recipe_reaches_minimum_pearson_on_sick(public_data):
    model = malstm.train(
        public_data / "sick/SICK_train.txt",
        recipe="paper",
        vectors=public_data / "vectors/english-300d.bin.gz",
        epochs=100,
    )
    assert malstm.evaluate(model, public_data / "sick/SICK_test_annotated.txt")["pearson"] > 0.78
