"""What the service needs to know of the machine and the terminal."""
