"""From an image file to its levels.

`_core.pillow` defines the levels of a kept file, and `kept` gives the same faster. Import reads
through `pages`, which also sees what Pillow would drop: further pages, low bits and other bands.
`masks` and `npy` read the files of the other kinds of column.
"""
