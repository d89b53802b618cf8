"""How a client and a service tell whether they understand each other."""

# Raise it when either side would misread the other's plans, queries or batches, or would make
# other bits from the same pixels.
PROTOCOL = 2
PROTOCOL_HEADER = "Batchwell-Protocol"
AGENT = "batchwell/"  # the client's User-Agent is this and its version


def mismatch(client: str, service: str) -> str:
    """Say what to do about two versions whose protocols differ."""
    return (
        f"the client has version {client:.20} and the service has version {service:.20}, which do "
        f"not work together: install batchwell {service:.20} for the client, or {client:.20} for "
        "the service"
    )
