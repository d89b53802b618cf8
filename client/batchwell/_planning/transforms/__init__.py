"""Turns a torchvision transform into a recipe.

`steps` recognises one step, if `stock` finds it unaltered, and writes it as text for `ops`.
`translation` walks the whole transform, and follows the image from PIL to tensor. `division`
settles how many steps the service runs, `local` runs those that are left over, and `edits` notices
later changes. Of the local steps, `generators` seeds what they draw from, and `description` says
what a loader's state holds.
"""
