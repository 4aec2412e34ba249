"""The bi-encoder: weights, a NumPy reference implementation, and the equivalent kernels."""
