"""Compares a model's samples with the real images."""
