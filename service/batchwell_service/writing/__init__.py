"""Rows that clients send, from the first part to a listed version.

A `draft` keeps one write's rows on disk, where nobody reads them. `drafts` says which draft a call
belongs to and whether it may add to it, `checks` refuses bad rows as they come, and `assembly`
makes a version of a whole draft.
"""
