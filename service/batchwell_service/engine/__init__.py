"""Makes batches, in four stages. Nothing here knows HTTP.

    select   which stored samples a step holds, and the key of their randomness
    load     their uint8 levels
    ops      torchvision's operations, from levels to levels
    finish   flip and shift, then levels to values, on the CPU or on CUDA

A `job` has one of the `producers` for each column, and `engine` has them fill its frames. An
image's producer runs the last three stages. `kernels` holds the compiled pieces that they share.
"""
