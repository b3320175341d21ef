"""The errors that reach users as one message, without a traceback."""


class InputError(Exception):
    """Bad input or set-up. The message names the file, the place and the remedy. Trying again cannot help."""


class HostNotReadyError(Exception):
    """A GPU, a mount or another part of the host is missing for now. Trying later may help."""


class WorkerDiedError(HostNotReadyError):
    """A process that had a share of a command's work was killed, or crashed."""
