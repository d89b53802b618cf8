"""The select stage. `members` filters a split, and `sampler` orders it and cuts it into steps."""
