"""The encoder, the score and the classifier as ONNX graphs of standard operators."""

import numpy as np

from malstm.export.graph_builder import GraphBuilder
from malstm.heads.calibration import Calibration
from malstm.heads.classifier import Classifier
from malstm.heads.link import Link
from malstm.lstm.reference import EPSILON
from malstm.lstm.weights import GATES, Floats, Weights

_ONNX_GATES = [GATES.index(gate) for gate in ("input", "output", "forget", "candidate")]
_ONE = np.float32(1)


def build_encoder_graph(weights: Weights) -> bytes:
    """Map input_ids and attention_mask (batch, tokens) to sentence_embedding (batch, d)."""
    graph = GraphBuilder("encoder")
    ids, mask = (
        graph.add_input(name, np.int64, ["batch", "tokens"])
        for name in ("input_ids", "attention_mask")
    )
    batch = graph("Shape", ids, end=1)
    ids, mask = _to_time_major(graph, ids, mask)
    embedded = graph("Gather", weights.embeddings, ids)  # (tokens, batch, width)
    if weights.scales is not None:
        scales = graph("Gather", weights.scales[:, None], ids)
        embedded = graph("Mul", graph.cast(embedded, np.float32), scales)
    counts = graph("ReduceSum", mask, [0], keepdims=0)  # (batch, 1)
    # ONNX leaves a length of 0 undefined, so an empty text reads one token, whose output is zeroed.
    lengths = graph("Max", counts, _ONE)
    states, last = _add_lstm(graph, weights, embedded, lengths)
    vectors = graph("Mul", last, graph("Min", counts, _ONE))

    if weights.projection is not None:
        assert weights.gate is not None
        states = graph("Mul", states, mask)
        gates = graph("Add", graph("MatMul", states, weights.gate), weights.gate_bias)
        repeats = weights.embeddings.shape[1] // weights.gate.shape[1]
        gates = graph("Tile", graph("Mul", gates, mask), [1, 1, repeats])
        total = graph("ReduceSum", graph("Mul", gates, embedded), [0], keepdims=0)
        total = graph("Div", total, graph("Sqrt", lengths))
        mean = graph("Div", graph("ReduceSum", states, [0], keepdims=0), lengths)
        vectors = graph("MatMul", graph("Concat", total, mean, vectors, axis=1), weights.projection)
        vectors = graph("Add", vectors, np.float32(EPSILON))
        vectors = graph("Div", vectors, graph("ReduceL2", vectors, axes=[1]))
    vectors = graph("Slice", vectors, [0], batch, [0])
    graph.add_output("sentence_embedding", vectors, np.float32, ["batch", weights.dimensions])
    return graph.to_bytes()


def build_score_graph(dimensions: int, link: Link, calibration: Calibration) -> bytes:
    """Map vectors u and v to each pair's score, similarity and distance, in float64."""
    graph = GraphBuilder("score")
    difference = graph("Sub", *_add_vector_inputs(graph, dimensions))
    distance = graph.cast(graph("ReduceL1", difference, axes=[1], keepdims=0), np.float64)
    ratio = graph("Div", distance, np.float64(link.scale))
    similarity = graph("Exp", graph("Neg", graph("Pow", ratio, np.float64(link.power))))

    x, y = calibration.similarities.astype(np.float64), calibration.scores.astype(np.float64)
    is_above = graph("Greater", graph("Unsqueeze", similarity, [1]), x[1:])
    segment = graph("ReduceSum", graph.cast(is_above, np.int64), [1], keepdims=0)
    # Interpolate from the segment's upper end, so that equal vectors get exactly the highest score.
    end, top, slope = (graph("Gather", a, segment) for a in (x[1:], y[1:], np.diff(y) / np.diff(x)))
    score = graph("Sub", top, graph("Mul", slope, graph("Sub", end, similarity)))
    for name, value in {"score": score, "similarity": similarity, "distance": distance}.items():
        graph.add_output(name, value, np.float64, ["pairs"])
    return graph.to_bytes()


def build_classifier_graph(classifier: Classifier) -> bytes:
    """Map vectors u and v to probabilities (pairs, classes)."""
    graph = GraphBuilder("classifier")
    u, v = _add_vector_inputs(graph, int(classifier.dimensions))
    difference = graph("Sub", u, v)
    parts = [graph("Abs", difference), graph("Mul", u, v), *[difference] * classifier.signed]
    x = graph("Mul", graph("Concat", *parts, axis=1), classifier.scales)
    support = classifier.support
    exponents = graph("Gemm", x, support, -np.vecdot(support, support), alpha=2.0, transB=1)
    kernel = graph("Exp", graph("Sub", exponents, graph("ReduceSumSquare", x, axes=[1])))
    logits = graph("Gemm", kernel, classifier.coefficients, classifier.intercepts)
    shape: list[int | str] = ["pairs", len(classifier.classes)]
    graph.add_output("probabilities", graph("Softmax", logits), np.float32, shape)
    return graph.to_bytes()


def _to_time_major(graph: GraphBuilder, ids: str, mask: str) -> tuple[str, str]:
    """Return ids (tokens, batch) and a float mask (tokens, batch, 1), padded at the end."""
    # ONNX Runtime's LSTM crashes on an empty array, so there is at least one row and one column.
    shortfall = graph("Max", graph("Sub", 1, graph("Shape", ids)), 0)
    pads = graph("Concat", [0, 0], shortfall, axis=0)
    ids, mask = graph("Pad", ids, pads), graph("Pad", mask, pads)
    # TopK is a stable sort, so it moves padding from the left to the right and keeps word order.
    mask, order = graph.add_node("TopK", 2, mask, graph("Shape", mask, start=1))
    ids = graph("Mul", graph("GatherElements", ids, order, axis=1), mask)
    mask = graph("Unsqueeze", graph("Transpose", graph.cast(mask, np.float32)), [2])
    return graph("Transpose", ids), mask


def _add_lstm(
    graph: GraphBuilder, weights: Weights, embedded: str, lengths: str
) -> tuple[str, str]:
    """Return the states (tokens, batch, directions * hidden) and the final states."""
    directions, hidden, inputs = weights.directions, weights.hidden_size, len(weights.input)

    def reorder_gates(array: Floats) -> Floats:
        """Return (directions, 4 * hidden, ...), with the gates in ONNX's order."""
        gates = array.reshape(directions, 4, hidden, -1)[:, _ONNX_GATES]
        return gates.reshape(directions, 4 * hidden, -1)

    states, last = graph.add_node(
        "LSTM",
        2,
        graph("Slice", embedded, [0], [inputs], [2]),
        reorder_gates(weights.input.T),
        reorder_gates(weights.recurrent.reshape(directions, hidden, -1).mT),
        np.pad(
            reorder_gates(weights.bias)[..., 0], ((0, 0), (0, 4 * hidden))
        ),  # ONNX has two biases
        graph.cast(graph("Squeeze", lengths, [1]), np.int32),
        hidden_size=hidden,
        direction="forward" if directions == 1 else "bidirectional",
    )
    return (
        graph(
            "Reshape", graph("Transpose", states, perm=[0, 2, 1, 3]), [0, 0, directions * hidden]
        ),
        graph("Reshape", graph("Transpose", last, perm=[1, 0, 2]), [0, directions * hidden]),
    )


def _add_vector_inputs(graph: GraphBuilder, dimensions: int) -> list[str]:
    """Either side may be a single row, which is paired with every row of the other."""
    return [graph.add_input(name, np.float32, [f"{name}_rows", dimensions]) for name in "uv"]
