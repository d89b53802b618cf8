"""One module for each group of routes. A route parses, calls and answers."""
