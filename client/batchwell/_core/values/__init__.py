"""The finish stage: from levels to values, in one pass over each sample.

The service runs it for `wire=values`, and a trainer for `wire=pixels`. A recipe without noise is
two `tables`, which a kernel looks levels up in. One with noise is a few numbers, and the `keys` of
its randomness. `arguments` holds either. `cpu` needs numba, and `cuda` needs Triton. On the
service, the same kernels do `flip`, `pad_crop` and `translate` as they read the levels.
Erased boxes are written last, with a constant or with `normals`.
"""
