"""The way back from samples: `reading` an upload, the `inverse` of a recipe, and `encoding`."""
