"""The finish stage: from levels to the values in a response, in one pass over each sample.

A recipe without noise is two `tables`, which the kernel looks levels up in. One with noise is a few
numbers. `arguments` holds either, and a `backend`, `cpu` or `cuda`, runs its kernel on them. The
same kernel does `flip`, `pad_crop` and `translate` as it reads the levels.
"""
