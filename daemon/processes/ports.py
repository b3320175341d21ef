"""Blocks of ports, held against every other daemon on this host."""

import socket
from collections.abc import Iterable
from contextlib import suppress

import psutil

from routestore.errors import HostNotReadyError

BLOCK = 16
SERVER_PORTS = 3  # RPC, streaming and secondary
BLOCKS_TRIED = 256


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))  # never listens, so it opens nothing
        except OSError:
            return False
    return True


def listened_on(pids: Iterable[int]) -> set[int]:
    found: set[int] = set()
    for pid in pids:
        with suppress(psutil.Error, OSError):
            sockets = psutil.Process(pid).net_connections("tcp")
            found.update(s.laddr[1] for s in sockets if s.status == psutil.CONN_LISTEN and s.laddr)
    return found


def _claim(first: int) -> socket.socket | None:
    """Locks a block, unless it is in use. A name in the abstract namespace needs no file, and dies with its holder."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0routewarden-port-{first}")
    except OSError:
        pass
    else:
        if all(map(is_free, range(first, first + SERVER_PORTS + 1))):
            return claim
    claim.close()
    return None


class Ports:
    """The first free block from `base` on. Programs that hold other ports are left alone."""

    def __init__(self, base: int) -> None:
        for first in range(base, min(base + BLOCK * BLOCKS_TRIED, 65536 - BLOCK), BLOCK):
            if claim := _claim(first):
                self.rpc, self._claim = first, claim
                self._turn = -1
                return
        raise HostNotReadyError(f"No block of {BLOCK} ports is free from {base} on. Set server.port elsewhere.")

    def next_traffic_manager(self) -> int:
        """Another port for each collector: one that a dead collector left registered costs the next 4 s."""
        spare = BLOCK - SERVER_PORTS
        for _ in range(spare):
            self._turn = (self._turn + 1) % spare
            if is_free(self.rpc + SERVER_PORTS + self._turn):
                break
        return self.of_traffic_manager

    @property
    def of_server(self) -> range:
        return range(self.rpc, self.rpc + SERVER_PORTS)

    @property
    def of_traffic_manager(self) -> int:
        """The one last handed out."""
        return self.rpc + SERVER_PORTS + self._turn

    def release(self) -> None:
        self._claim.close()
