"""How each kind of column lies in its files. A module has a kind's reader, its writer, or both."""
