"""The service's side of the finish stage, whose kernels are in `batchwell._core.values`.

`tables` and `erasing` check a recipe's values. A `backend`, `cpu` or `cuda`, holds a device's
memory and runs its kernel.
"""
