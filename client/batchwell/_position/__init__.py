"""The trainer's part of the select stage: its rank, its seed, and how far it has come."""
