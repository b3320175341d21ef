"""Reads one file of a route, which may be damaged or be no plain file at all."""

import os


def read(path: str | os.PathLike[str], max_bytes: int) -> bytes:
    """Raises OSError, or ValueError for a file that is empty or too large."""
    # The size is 0 for a pipe or a device too, which must not be opened.
    if not 0 < (size := os.stat(path).st_size) <= max_bytes:
        raise ValueError(f"the file holds {size} bytes")
    descriptor = os.open(path, os.O_RDONLY)  # a file object costs as much as reading a frame's labels
    try:
        data = os.read(descriptor, size)
        while len(data) < size and (rest := os.read(descriptor, size - len(data))):
            data += rest
        return data
    except IsADirectoryError as error:
        raise IsADirectoryError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        os.close(descriptor)
