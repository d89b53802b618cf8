"""Decodes a window of a baseline JPEG, to the levels that libjpeg-turbo gives.

Import compares each file's levels with Pillow's, and only those that agree are ever served by this.
The files are untrusted and compiled code checks no bounds, so every access here is guarded.
"""
