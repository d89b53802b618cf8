"""What torch, torchvision and JAX expect of a dataset, a loader and a batch.

`attributes` and `foreign_options` answer torchvision's habits that would do nothing here.
"""
