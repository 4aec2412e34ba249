"""Cross-encoders with random weights, for tests."""

import numpy as np

from malstm.cross_encoder.weights import CrossEncoderWeights, compute_shapes


def create_random_weights(
    token_count, *, block_count=2, embedding_size=19, width=22, key_size=9, alias_count=0, seed=0
):
    """The default sizes are no multiples of a vector register, to cover the masked loads."""
    rng, row_count = np.random.default_rng(seed), token_count - alias_count
    shapes = compute_shapes(row_count, block_count, embedding_size, width, key_size, 21)
    arrays = {
        name: rng.normal(0, shape[-2] ** -0.5 if len(shape) > 1 else 0.5, shape).astype(np.float16)
        for name, shape in shapes.items()
    }
    arrays["output"] *= np.float16(0.05)
    return CrossEncoderWeights.from_arrays(
        arrays
        | {
            "embeddings": rng.integers(-127, 128, shapes["embeddings"], np.int8),
            "scales": rng.uniform(0.005, 0.02, row_count).astype(np.float16),
            "aliases": rng.integers(256, max(row_count, 257), alias_count, np.int32),
            "output_bias": np.array([-1, 0.3, 2, 0.3], np.float16),
            "combination": np.array([0.5, 0.25, 0.25, 0], np.float32),
        }
    ).quantize()
