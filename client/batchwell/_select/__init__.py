"""The trainer's part of the select stage: which rank it is, and how far it has come."""
