"""What every layout shares: the files and flags that it gets, and the contents that it gives."""
