"""The rule by which ranks and runs share a set of numbered rows, and never join two sources.

`provenance` is what rows record about their source: settings and keys are simply compared. Without
a key, `runs` says which rows an earlier run left, and `recheck` has a few of those made again.
Nothing here knows what a row holds, or where it is kept.
"""
