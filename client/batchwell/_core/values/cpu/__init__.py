"""The CPU's kernels, in numba. Each gives the same bits on every CPU."""
