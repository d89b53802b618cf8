"""Services that this program ran and has stopped. A pass left open may still be reading ahead."""

stopped_here: set[str] = set()
