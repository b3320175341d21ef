"""Standard output and error that keep working when their reader has gone.

A closed pipe or terminal loses the text, and nothing else: the command goes on, and ends with its own exit code.
"""

import errno
import io
import os
import select
import sys
from typing import Any

_READER_GONE = (errno.EPIPE, errno.EIO, errno.EBADF, errno.ECONNRESET)


class _ProtectedStream(io.FileIO):
    failed = False

    def write(self, data: Any) -> int:
        try:
            while not self.failed:
                if (written := super().write(data)) is not None:
                    return written
                select.select([], [self], [])  # another program has made the shared pipe non-blocking
        except OSError as error:
            self.failed = True
            if error.errno not in _READER_GONE and self.fileno() == 1:  # results that a full disk has cut short
                raise OSError(error.errno, error.strerror, "standard output") from None
        return len(data)


def _wrapped(descriptor: int, original: Any) -> io.TextIOWrapper:
    raw = _ProtectedStream(descriptor, "w", closefd=False)
    by_line = descriptor == 2 or raw.isatty() or bool(original and original.write_through)
    encoding = original.encoding if original else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=by_line)


def protect() -> None:
    """Streams that a caller has replaced stay as they are."""
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # or the next file opened would take a closed stream's place
        os.set_inheritable(spare, True)
    os.close(spare)
    if sys.stdout is sys.__stdout__:
        sys.stdout = _wrapped(1, sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _wrapped(2, sys.stderr)


def reader_has_left() -> bool:
    """For commands that print until they are told to stop."""
    watch = select.poll()
    watch.register(1, select.POLLERR | select.POLLHUP)
    return bool(watch.poll(0))
