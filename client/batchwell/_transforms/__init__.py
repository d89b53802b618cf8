"""Turns a torchvision transform into a recipe.

`steps` recognises one step, and writes it as text for `ops`. `translation` walks the whole
transform, and follows the image from PIL to tensor. `division` settles how many steps the service
runs, and `local` runs those that are left over.
"""
