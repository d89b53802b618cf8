"""Who may ask, and for how much memory and time."""
