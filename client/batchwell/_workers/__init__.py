"""Runs the steps of a loader's transform that the service does not.

`delivery` takes a frame's images to the `pool` of processes, and joins what comes back with the
other columns. There a `runner` puts each sample through the steps, and `collation` makes one batch
of their results. `messages` is what crosses between the processes.
"""
