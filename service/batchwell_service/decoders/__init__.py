"""From an image file to its levels.

`pillow` defines what those are. `kept` gives the same levels faster, for files that are kept.
"""
