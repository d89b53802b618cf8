"""Datasets by name: those in the store, and those that can be downloaded or drawn."""
