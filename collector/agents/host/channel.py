"""Messages between the collector and the agent's process: a JSON object, then any number of raw buffers."""

from __future__ import annotations

import json
import socket
import struct
from collections.abc import Callable, Sequence
from typing import Any

_LENGTH = struct.Struct("<Q")


def _plain(value: Any) -> object:
    """Agents put NumPy's numbers into their lists of sensors."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


class Channel:
    """Raises EOFError or ConnectionError once the other side has gone."""

    def __init__(self, connection: socket.socket, on_timeout: Callable[[], None] = lambda: None) -> None:
        """`on_timeout` is called whenever the socket's own timeout passes. Unless it raises, the wait goes on."""
        self._socket, self._on_timeout = connection, on_timeout

    def send(self, message: dict[str, Any], buffers: Sequence[bytes | memoryview] = ()) -> None:
        views = [memoryview(buffer) for buffer in buffers]
        text = json.dumps([message, [view.nbytes for view in views]], default=_plain).encode()
        for view in (memoryview(_LENGTH.pack(len(text)) + text), *views):
            if view.nbytes:
                self._move(self._socket.send, view.cast("B"))

    def receive(self) -> tuple[dict[str, Any], list[bytearray]]:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        message, sizes = json.loads(self._read(length))
        return message, [self._read(size) for size in sizes]

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        self._move(self._socket.recv_into, memoryview(data))
        return data

    def _move(self, transfer: Callable[[memoryview], int], rest: memoryview) -> None:
        while rest.nbytes:
            try:
                count = transfer(rest)
            except socket.timeout:
                self._on_timeout()
                continue
            if not count:
                raise EOFError
            rest = rest[count:]
