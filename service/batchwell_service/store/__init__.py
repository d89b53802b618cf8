"""The on-disk format, fingerprints and statistics."""
