"""The ops stage: an ordered list of torchvision's operations, from levels to levels.

It runs in two passes over a batch, and in neither does Python run for each sample.

1. Each `Operation` draws its random parameters, without seeing a pixel, and records `Call`s: a
   function, the samples that it applies to, and its arguments. /draws shows these calls.
2. Each call's function hands its samples to one of the shared kernels.

An operation is one file in `geometry`, `colour`, `choice` or `erasing`, where `catalogue` finds it.
`parser` reads a list from text, `spelling` writes it back, and `pipeline` checks and runs it.
"""
