"""Tables and lists that name image files, and give them labels and splits."""
