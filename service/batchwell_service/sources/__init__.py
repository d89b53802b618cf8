"""The catalogue, downloads, and one reader for each file layout: files in, uint8 arrays out."""
