"""The parts of `batchwell.DataLoader`.

`order` runs the user's sampler for one pass, and can do so again. `readers` finds what a dataset
holds at some indices. For torchvision's, `known` reads the object, `copies` stores its images, and
`service` serves them. The batches then come as a `stream`, or as `tasks` for torch's workers.
"""
