import copy
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

import malstm
from malstm.errors import InputError
from malstm.heads.link import Link
from malstm.lstm.trainable import TrainableEncoder
from tests.support import CONFIGURATIONS, add_cross_encoder, make_random_model

torch = pytest.importorskip("torch")

all_configurations = pytest.mark.parametrize("shape", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
GATED = CONFIGURATIONS["gated"]
A = ["the man is not a dog", "", "hi", "ＶＩＰ会员怎么退", "word " * 200, "\x00 👍"]
B = ["the man is a dog", "a", "hi", "vip 会员", "the word", ""]


def quantize_model(model):
    return replace(model, weights=model.weights.quantize())


def encode(module, texts, side="query"):
    return module(**module.tokenize(texts), side=side)


def apply_gradient_step(module, loss, rate):
    loss.backward()
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.grad is not None:
                parameter -= rate * parameter.grad
    module.zero_grad()


@all_configurations
@pytest.mark.parametrize("tied", [True, False], ids=["tied", "untied"])
def test_module_matches_native_model(shape, tied):
    model = quantize_model(make_random_model(tied=tied, **shape))
    module = model.to_torch().requires_grad_(False)
    u, v = encode(module, A), encode(module, B, "document")
    floats = replace(model)  # the same weights, with encoders that are made without integers
    with patch("malstm.lstm.encoder.INT16_MULTIPLY_ADD", ""):
        np.testing.assert_allclose(u, floats.encode_query(A), atol=1e-5)
        np.testing.assert_allclose(v, floats.encode_document(B), atol=1e-5)
        np.testing.assert_allclose(module.similarity_pairwise(u, v), floats.score(A, B), atol=1e-5)
    np.testing.assert_allclose(u, model.encode_query(A), atol=1e-4)
    np.testing.assert_allclose(v, model.encode_document(B), atol=1e-4)
    np.testing.assert_allclose(module.similarity(u, v), model.similarity(u, v), atol=1e-5)
    np.testing.assert_allclose(module.similarity_pairwise(u, v), model.score(A, B), atol=1e-4)


def test_bundled_model_converts():
    model = malstm.load()
    np.testing.assert_allclose(encode(model.to_torch(), A).detach(), model.encode(A), atol=1e-4)


@all_configurations
def test_gradient_step_matches_kernels(shape):
    model = make_random_model(**shape)
    texts = [text for text in A if text]
    d_vectors = np.random.default_rng(0).normal(size=(len(texts), model.dimensions)).astype("f4")
    module = model.to_torch()
    apply_gradient_step(module, (encode(module, texts) * torch.tensor(d_vectors)).sum(), rate=1)
    after = malstm.from_torch(module).weights.get_arrays()

    _, backward = TrainableEncoder(model.weights, train_embeddings=True).forward(
        model.tokenizer.encode(texts)
    )
    for name, (values, rows) in backward(d_vectors).items():
        expected = model.weights.get_arrays()[name].copy()
        expected[slice(None) if rows is None else rows] -= values
        limit = 1e-4 * np.abs(values).max()
        np.testing.assert_allclose(after[name], expected, atol=limit, err_msg=name)


@pytest.mark.parametrize("tied", [True, False], ids=["tied", "untied"])
def test_trained_module_round_trips(tmp_path, tied):
    model = quantize_model(make_random_model(tied=tied, **GATED))
    before, module, targets = model.score(B, B[::-1]), model.to_torch(), torch.linspace(0, 1, 6)

    def compute_similarities():
        return module.similarity_pairwise(encode(module, B), encode(module, B[::-1], "document"))

    for _ in range(10):
        apply_gradient_step(module, (compute_similarities() - targets).square().mean(), rate=0.01)
    malstm.from_torch(module).save(tmp_path / "tuned")
    after = malstm.load(tmp_path / "tuned").score(B, B[::-1])
    np.testing.assert_allclose(after, compute_similarities().detach(), atol=1e-5)
    assert np.square(after - targets.numpy()).sum() < np.square(before - targets.numpy()).sum()
    np.testing.assert_array_equal(replace(model).score(B, B[::-1]), before)


@all_configurations
def test_unchanged_module_restores_model(add_heads, shape):
    model = quantize_model(add_heads(make_random_model(tied=False, **shape)))
    restored = malstm.from_torch(copy.deepcopy(model.to_torch()).double())
    assert (restored.fingerprint, restored.classes) == (model.fingerprint, model.classes)
    np.testing.assert_array_equal(restored.score(A, B), model.score(A, B))


def test_heads_are_dropped_unless_keep_heads(add_heads):
    model = quantize_model(add_heads(make_random_model()))
    module = model.to_torch()
    module.query.embeddings.requires_grad_(False)
    apply_gradient_step(module, encode(module, B).sum(), rate=0.1)
    restored, kept = malstm.from_torch(module), malstm.from_torch(module, keep_heads=True)
    assert (restored.classifier, restored.threshold, restored.duplicate_threshold) == (
        None,
        None,
        None,
    )
    similarities = restored.similarity_pairwise(restored.encode(A), restored.encode(B))
    np.testing.assert_allclose(restored.score(A, B), 1 + 4 * similarities, atol=1e-5)
    assert (kept.classes, kept.threshold) == (model.classes, 3)
    assert kept.calibration is model.calibration
    assert (kept.card, kept.training) == ("", {})
    assert restored.weights.embeddings.dtype == np.int8


def test_both_lstm_biases_are_restored():
    module = make_random_model(**GATED).to_torch().requires_grad_(False)
    module.query.lstm.bias_hh_l0_reverse += 0.5
    np.testing.assert_allclose(malstm.from_torch(module).encode(A), encode(module, A), atol=1e-5)


def test_restored_model_shares_no_memory():
    module = make_random_model().to_torch().requires_grad_(False)
    module.query.embeddings.weight += 1
    restored = malstm.from_torch(module)
    expected = restored.weights.embeddings.copy()
    module.query.embeddings.weight += 1
    np.testing.assert_array_equal(restored.weights.embeddings, expected)


def test_state_dict_resumes_training(tmp_path):
    model = make_random_model(tied=False, **GATED)
    module, resumed = model.to_torch(), model.to_torch()
    apply_gradient_step(module, encode(module, B, "document").sum(), rate=0.1)
    torch.save(module.state_dict(), tmp_path / "step.pt")
    resumed.load_state_dict(torch.load(tmp_path / "step.pt", weights_only=True))
    assert malstm.from_torch(resumed).fingerprint == malstm.from_torch(module).fingerprint
    assert malstm.from_torch(resumed).fingerprint != model.fingerprint


def test_left_padding_empty_texts_and_an_empty_batch():
    model = make_random_model(**GATED)
    module = model.to_torch().requires_grad_(False)
    inputs = module.tokenize(B)
    left = {name: torch.nn.functional.pad(x, (3, 0)) for name, x in inputs.items()}
    np.testing.assert_allclose(module(**left), model.encode(B), atol=1e-5)
    np.testing.assert_allclose(encode(module, ["", " "]), model.encode(["", " "]), atol=1e-6)
    assert encode(module, []).shape == (0, model.dimensions)


@pytest.mark.parametrize("power", [0.5, 1.0, 2.0])
def test_equal_and_empty_texts_give_finite_gradients(power):
    module = replace(make_random_model(**GATED), link=Link(8.0, power)).to_torch()
    module.similarity_pairwise(encode(module, A), encode(module, B)).sum().backward()
    assert all(p.grad.isfinite().all() for p in module.parameters() if p.requires_grad)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_stays_close(dtype):
    model = make_random_model(**GATED)
    vectors = encode(model.to_torch().to(dtype), B).detach()
    np.testing.assert_allclose(vectors, model.encode(B), atol=0.02)


def test_conversion_preserves_random_state():
    state = torch.get_rng_state()
    make_random_model(**GATED).to_torch()
    assert torch.equal(torch.get_rng_state(), state)


def test_invalid_input_is_rejected():
    module = make_random_model().to_torch().requires_grad_(False)
    with pytest.raises(InputError, match="'query' or 'document'"):
        encode(module, B, "passage")
    with pytest.raises(InputError, match="got Sequential"):
        malstm.from_torch(torch.nn.Sequential(module))
    module.query.lstm.weight_hh_l0[0, 0] = torch.nan
    with pytest.raises(InputError, match=r"diverged: .*recurrent.*NaN"):
        malstm.from_torch(module)
    module.query.embeddings = torch.nn.Embedding(5, 38)
    with pytest.raises(InputError, match="embeddings to keep the shape"):
        malstm.from_torch(module)


def test_only_embedding_stage_is_converted(caplog):
    model = add_cross_encoder(make_random_model())
    module = model.to_torch()
    assert "embedding stage only" in caplog.text
    assert malstm.from_torch(module) is model
    apply_gradient_step(module, encode(module, A).sum(), 0.1)
    assert malstm.from_torch(module).cross_encoder is None
    assert malstm.from_torch(module, keep_heads=True).cross_encoder is model.cross_encoder
