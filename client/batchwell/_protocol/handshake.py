"""How a client and a service tell whether they understand each other."""

PROTOCOL = 1
PROTOCOL_HEADER = "Batchwell-Protocol"
VERSION_HEADER = "Batchwell-Version"
