import numpy as np
import pytest

import malstm

WORDS = ["man", "woman", "dog", "service", "word"]
ROWS = [
    (f"the {a} is here", f"a {b} is there", 5.0 - abs(i - j))
    for i, a in enumerate(WORDS)
    for j, b in enumerate(WORDS)
]
COLUMNS = dict(
    zip(["sentence1", "sentence2", "score"], map(list, zip(*ROWS, strict=True)), strict=True)
)
FRAME_FACTORIES = {
    "pandas": lambda pandas: pandas.DataFrame(COLUMNS, index=range(len(ROWS), 0, -1)),
    "polars": lambda polars: polars.DataFrame(COLUMNS),
    "datasets": lambda datasets: datasets.Dataset.from_dict(COLUMNS),
}


@pytest.mark.parametrize("library", FRAME_FACTORIES)
def test_frame_and_tuples_train_identical_models(library):
    frame = FRAME_FACTORIES[library](pytest.importorskip(library))
    pairs = malstm.read_pairs(frame)
    assert list(zip(pairs.a, pairs.b, pairs.scores, strict=True)) == ROWS
    actual, expected = (
        malstm.train(data, recipe="paper", hidden=4, epochs=2) for data in (frame, ROWS)
    )
    np.testing.assert_array_equal(actual.score(pairs.a, pairs.b), expected.score(pairs.a, pairs.b))
