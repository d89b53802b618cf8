"""What the client and the service agree on: parameters, plans, and the bytes of a batch."""
