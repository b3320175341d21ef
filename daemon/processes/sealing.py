"""Closes our children's ports to other hosts.

CARLA and its Traffic Manager listen on every interface, with no authentication and no option against it. So we borrow
each listening socket (pidfd_getfd) and tie it to the loopback device (SO_BINDTODEVICE). That takes Linux 5.7.
"""

import ctypes
import errno
import ipaddress
import os
import socket
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from stat import S_ISSOCK

import psutil

from daemon.processes.identity import ProcessStat, stat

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


def _is_local(host: str) -> bool:
    return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback


def _internet_sockets(process: int, pid: int) -> Iterator[socket.socket]:
    """Each is borrowed until the next is asked for."""
    for number in _socket_numbers(pid):
        try:
            descriptor = _descriptor(_PIDFD_GETFD, process, number)
        except OSError as error:
            if error.errno in _GONE:
                continue
            raise
        if not S_ISSOCK(os.fstat(descriptor).st_mode):  # its number has gone to a file since we looked
            os.close(descriptor)
            continue
        # The mode is shared with its owner. Declaring it non-blocking is what keeps Python from setting it.
        with socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=descriptor) as borrowed:
            if borrowed.family in (socket.AF_INET, socket.AF_INET6):
                yield borrowed


def _seal(member: ProcessStat, closed: set[int]) -> None:
    """Adds the ports that it listens on to `closed`."""
    if os.readlink(f"/proc/{member.pid}/ns/net") != os.readlink("/proc/self/ns/net"):
        return  # a container: its ports are as open as its owner made them, and we reach them from outside
    process = _descriptor(_PIDFD_OPEN, member.pid)
    try:
        now = stat(member.pid)
        if now is None or now.start != member.start:  # the PID has passed to another process
            return
        connected: set[int] = set()
        for borrowed in _internet_sockets(process, member.pid):
            host, port, *_ = borrowed.getsockname()
            if _is_local(host):
                continue
            if not _listens(borrowed):
                connected.add(port)
                continue
            if borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) != b"lo\0":
                borrowed.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            closed.add(port)
        if not connected & closed:
            return
        # Another host may have connected in the moment before a port was closed.
        for borrowed in _internet_sockets(process, member.pid):
            host, port, *_ = borrowed.getsockname()
            is_tcp = borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == socket.SOCK_STREAM
            if port in closed and is_tcp and not _is_local(host) and not _listens(borrowed):
                with suppress(OSError):  # it has ended already
                    borrowed.shutdown(socket.SHUT_RDWR)
    finally:
        os.close(process)


def _listens(borrowed: socket.socket) -> bool:
    return bool(borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))


def _listeners() -> list[tuple[int, int | None]]:
    """Each port that listens on more than loopback, with its process if we may see that."""
    sockets = (s for s in psutil.net_connections("tcp") if s.status == psutil.CONN_LISTEN)
    return sorted(((s.laddr[1], s.pid) for s in sockets if s.laddr and not _is_local(s.laddr[0])), key=lambda s: s[0])


def open_among(ports: Collection[int]) -> int | None:
    return next((port for port, _ in _listeners() if port in ports), None)


def seal(members: Iterable[ProcessStat], ports: Collection[int]) -> str | None:
    """Closes every port of `members`. Returns an error message if one stays open.

    If the kernel hides a listener's process from us, it counts as one of `members` when its port is among `ports`.
    """
    refusals: dict[int, str] = {}
    closed: set[int] = set()
    for member in members:
        try:
            _seal(member, closed)
        except OSError as error:
            if error.errno not in _GONE and (now := stat(member.pid)) and not now.exiting:
                refusals[member.pid] = f"the kernel refuses us the sockets of process {member.pid} ({error.strerror})"
    if not refusals:
        return None
    for port, pid in _listeners():
        if port not in closed and (pid in refusals or (pid is None and port in ports)):
            return open_port_message(port, refusals.get(pid or 0) or next(iter(refusals.values())))
    return None


def open_port_message(port: int, reason: str) -> str:
    return (
        f"Port {port} is open to other hosts, with no password, and cannot be closed: {reason}. If a firewall, a "
        "container's own network or a system unit keeps them out, set server.open_ports = true."
    )
