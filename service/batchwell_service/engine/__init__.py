"""Makes batches, in four stages. Nothing here knows HTTP.

    select   which stored samples a step holds, and the key of their randomness
    load     their uint8 levels
    ops      torchvision's operations, from levels to levels
    finish   flip and shift, then levels to values, on the CPU or on CUDA

`engine` checks a request, makes a `job` of it, and runs the stages.
`kernels` holds the compiled pieces that they share.
"""
