"""The columns that an import keeps beside `image` and `label`."""
