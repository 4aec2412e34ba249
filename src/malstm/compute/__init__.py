"""JIT compilation, SIMD intrinsics, matrix kernels and the thread pool. No text handling."""
