"""Closes our children's ports to other hosts.

CARLA and its Traffic Manager listen on every interface, with no authentication and no option against it. So we borrow
each listening socket (pidfd_getfd) and tie it to the loopback device (SO_BINDTODEVICE). That takes Linux 5.7.
"""

import ctypes
import errno
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from stat import S_ISSOCK

from daemon.process import Stat, stat

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # the same on every architecture
_GONE = (errno.ENOENT, errno.ESRCH, errno.EBADF)  # the process or its descriptor, since we looked
_libc = ctypes.CDLL(None, use_errno=True)


def _descriptor(call: int, *arguments: int) -> int:
    if (found := int(_libc.syscall(call, *arguments, 0))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return found


def _socket_numbers(pid: int) -> Iterator[int]:
    for name in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            if os.readlink(f"/proc/{pid}/fd/{name}").startswith("socket:"):
                yield int(name)


def _tie(descriptor: int) -> None:
    if not S_ISSOCK(os.fstat(descriptor).st_mode):  # its number has gone to a file since we looked
        os.close(descriptor)
        return
    # The mode is shared with its owner. Declaring it non-blocking is what keeps Python from setting it.
    with socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=descriptor) as borrowed:
        listens = borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        if listens and borrowed.family in (socket.AF_INET, socket.AF_INET6):
            everywhere = borrowed.getsockname()[0] in ("0.0.0.0", "::")
            if everywhere and not borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
                borrowed.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")


def _seal(member: Stat) -> None:
    if os.readlink(f"/proc/{member.pid}/ns/net") != os.readlink("/proc/self/ns/net"):
        return  # a container: its ports are as open as its owner made them, and we reach them from outside
    process = _descriptor(_PIDFD_OPEN, member.pid)
    try:
        now = stat(member.pid)
        for number in _socket_numbers(member.pid) if now and now.start == member.start else ():
            try:
                _tie(_descriptor(_PIDFD_GETFD, process, number))
            except OSError as error:
                if error.errno not in _GONE:
                    raise
    finally:
        os.close(process)


def seal(members: Iterable[Stat]) -> str | None:
    """Returns why the kernel refused, if it did. Ports that are sealed already stay so."""
    refusal = None
    for member in members:
        try:
            _seal(member)
        except OSError as error:
            if error.errno not in _GONE and (now := stat(member.pid)) and not now.exiting:
                refusal = f"process {member.pid}: {error.strerror}"
    return refusal
