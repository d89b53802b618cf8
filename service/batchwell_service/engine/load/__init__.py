"""The load stage: from stored indices to uint8 levels.

`levels` serves an array as it is, or resized. For everything else a reader puts images into the
scratch memory of the ops stage: `readers` has those of pixels, and `files` that of kept files.
"""
