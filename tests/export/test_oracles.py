"""The float64 reference against independent LSTM implementations, without the export code."""

import numpy as np
import pytest

from malstm.lstm import reference
from tests.support import CONFIGURATIONS, make_random_weights

all_configurations = pytest.mark.parametrize("shape", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
lengths = pytest.mark.parametrize("length", [1, 7, 200])


def run_onnx_lstm(weights, x):
    """States (tokens, directions, hidden) and last cells (directions, hidden) for inputs `x`."""
    helper, runtime = pytest.importorskip("onnx").helper, pytest.importorskip("onnxruntime")

    def reorder_gates(array):
        i, f, g, o = np.split(array, 4, axis=-1)
        return np.concatenate([i, o, f, g], axis=-1)

    def stack_directions(array, axis):
        return np.stack([reorder_gates(p).T for p in np.split(array, weights.directions, axis)])

    bias = stack_directions(weights.bias, 0)
    feed = {
        "X": x[:, None],
        "W": stack_directions(weights.input, 1),
        "R": stack_directions(weights.recurrent, 0),
    }
    feed["B"] = np.hstack([bias, 0 * bias])
    direction = ["forward", "bidirectional"][weights.directions - 1]
    outputs = ["Y", "Y_h", "Y_c"]
    node = helper.make_node(
        "LSTM", feed, outputs, hidden_size=weights.hidden_size, direction=direction
    )
    ends = ([helper.make_tensor_value_info(n, 1, None) for n in ns] for ns in (feed, outputs))
    model = helper.make_model(
        helper.make_graph([node], "lstm", *ends),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )
    states, _, cells = runtime.InferenceSession(model.SerializeToString()).run(None, feed)
    return states[:, :, 0], cells[:, 0]


@all_configurations
@lengths
def test_states_match_onnx_runtime(shape, length):
    weights = make_random_weights(**shape)
    embedded = weights.get_embeddings(np.random.default_rng(length).integers(40, size=length))
    states, cells = run_onnx_lstm(weights, embedded[:, : len(weights.input)])
    traces = reference.compute_traces(weights.get_arrays(), embedded.astype(np.float64))
    assert len(traces) == weights.directions
    for d, trace in enumerate(traces):
        np.testing.assert_allclose(trace.state[:: -1 if d else 1], states[:, d], atol=1e-5)
        np.testing.assert_allclose(trace.cell[-1], cells[d], atol=1e-5, rtol=1e-5)


def encode_with_torch(torch, p, ids):
    """The encoder as `Weights` describes it, on `nn.LSTM`, in float64."""
    hidden = p["recurrent"].shape[1] // 4
    directions, x = len(p["recurrent"]) // hidden, p["embeddings"][ids]
    named = {}
    for d, suffix in enumerate(["_l0", "_l0_reverse"][:directions]):
        named["weight_ih" + suffix] = p["input"].chunk(directions, 1)[d].T
        named["weight_hh" + suffix] = p["recurrent"].chunk(directions)[d].T
        named["bias_ih" + suffix] = p["bias"].chunk(directions)[d]
        named["bias_hh" + suffix] = torch.zeros(4 * hidden, dtype=torch.float64)
    lstm = torch.nn.LSTM(len(p["input"]), hidden, bidirectional=directions == 2).double()
    states, (last, _) = torch.func.functional_call(lstm, named, x[:, : len(p["input"])])
    if "projection" not in p:
        return last.flatten()
    gates = states @ p["gate"] + p["gate_bias"]
    total = (gates[:, torch.arange(x.shape[1]) % gates.shape[1]] * x).sum(0) / len(ids) ** 0.5
    features = torch.cat([total, states.mean(0), last.flatten()])
    return torch.nn.functional.normalize(features @ p["projection"] + reference.EPSILON, dim=0)


@all_configurations
@lengths
def test_embedding_and_gradients_match_pytorch(shape, length):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(length)
    arrays = {n: a.astype(np.float64) for n, a in make_random_weights(**shape).get_arrays().items()}
    ids = rng.integers(40, size=length)
    vector, backward = reference.encode_sentence(arrays, ids)
    d_vector = rng.normal(size=vector.shape)

    leaves = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    expected = encode_with_torch(torch, leaves, torch.tensor(ids))
    expected.backward(torch.tensor(d_vector))
    np.testing.assert_allclose(vector, expected.detach(), atol=1e-10, rtol=0)
    gradients = backward(d_vector)
    for name, leaf in leaves.items():
        np.testing.assert_allclose(gradients[name], leaf.grad, atol=1e-10, rtol=0, err_msg=name)
