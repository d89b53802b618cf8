"""Fetches, unpacks and opens files, within limits."""
