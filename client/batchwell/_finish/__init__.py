"""The trainer's part of the finish stage: from the wire's arrays to a `Batch`.

With `wire=values` the service has done the work, and the arrays only become tensors. With
`wire=pixels` they hold uint8 levels, and each is looked up in the plan's `tables`. Then any
erased boxes get the plan's `erased_values`.

`destination` checks where the batches are to go, and picks a finisher: `cpu`, which works in numpy,
or `cuda`, which copies the levels to the GPU and works there.
"""
