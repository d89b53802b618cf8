"""Names from users' files and requests must not reach a terminal or a log as controls."""


def printable(text: str, keep: str = "") -> str:
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)
