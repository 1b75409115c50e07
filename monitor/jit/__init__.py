"""Numba support: JIT decorators, the kernel cache, thread limits and SIMD intrinsics."""
