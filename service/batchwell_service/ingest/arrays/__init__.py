"""What the layouts of arrays share."""
