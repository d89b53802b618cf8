"""The way back from a model's outputs: pictures, files, and bits per dimension."""
