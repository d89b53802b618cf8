"""The load stage: from stored indices to uint8 levels."""
