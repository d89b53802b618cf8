"""Import: from files in any layout to a stored version."""
