"""The stand-in's two kinds of failure."""


class UsageError(Exception):
    """A bad command line or map folder: one message, and exit 2."""


class RefusedError(Exception):
    """A call that the server turns down. It reaches the client as `RuntimeError`."""
