"""Numba kernels. They allocate nothing and check no bounds, so callers must validate every argument."""
