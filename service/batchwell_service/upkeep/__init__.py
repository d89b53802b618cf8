"""Verifies stored versions: when asked to, and when their files change."""
