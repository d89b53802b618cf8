"""From the wire's arrays to a `Batch`, where the trainer wants it.

With `wire=values` the service has done the work, and the arrays only become tensors. With
`wire=pixels` they hold uint8 levels, and the finish stage runs here.

`destination` checks where the batches are to go, and picks a finisher. `cpu` runs the stage's
kernel, or without numba its `lookup`. `cuda` copies to the GPU, and runs the `gpu_stage` there.
"""
