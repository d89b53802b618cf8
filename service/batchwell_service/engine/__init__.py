"""Presets, plans, order, randomness, kernels and pictures. Nothing here knows HTTP."""
