"""The sockets, on loopback: msgpack-rpc on the first port, streams on the second, and a third that is only held."""

import selectors
import socket
import struct
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import msgpack

HOST = "127.0.0.1"
PORTS = 3
STATE_STREAM = 0
TOKEN = struct.Struct("<IHBB16x")  # stream, port, protocol, kind of address
HELD_MESSAGES = 16
MAX_UNSENT_CHUNKS = 600
"""A subscriber that falls this far behind, such as a stopped process, misses messages until it catches up."""

Message = Sequence[bytes | memoryview]


class Connection:
    """Never blocks: what the socket does not take at once waits in a queue."""

    def __init__(self, sock: socket.socket, selector: selectors.BaseSelector) -> None:
        self._socket, self._selector = sock, selector
        self.unsent: deque[memoryview] = deque()
        self.is_open, self._waiting = True, False
        self.on_data: Callable[[bytes], None] = lambda data: None
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        selector.register(sock, selectors.EVENT_READ, self._ready)

    def send(self, message: Message = ()) -> None:
        if not self.is_open:
            return
        unsent = self.unsent
        unsent.extend(map(memoryview, message))
        try:
            while unsent:
                sent = self._socket.sendmsg(islice(unsent, 32))
                while unsent and sent >= len(unsent[0]):
                    sent -= len(unsent.popleft())
                if sent:
                    unsent[0] = unsent[0][sent:]
        except BlockingIOError:
            pass
        except OSError:
            self.close()
            return
        if self._waiting != bool(unsent):
            self._waiting = bool(unsent)
            self._selector.modify(
                self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE * self._waiting, self._ready
            )

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.unsent.clear()
            self._selector.unregister(self._socket)
            self._socket.close()

    def _ready(self, events: int) -> None:
        if events & selectors.EVENT_WRITE:
            self.send()
        if events & selectors.EVENT_READ and self.is_open:
            try:
                data = self._socket.recv(1 << 16)
            except OSError:
                data = b""
            if data:
                self.on_data(data)
            else:
                self.close()


class Network:
    """`on_call` gets a method's name, its arguments, and a function that sends the error and the result."""

    def __init__(self, port: int) -> None:
        """Takes the ports, or raises `OSError`."""
        self._port = port
        self._selector = selectors.DefaultSelector()
        self._listeners = [socket.create_server((HOST, port + offset)) for offset in range(PORTS)]
        self._subscribers: dict[int, list[Connection]] = {STATE_STREAM: []}
        self._held: dict[int, deque[bytes]] = {}
        self._last_state: Message = ()
        self._pack = msgpack.Packer().pack
        self.on_call: Callable[[str, list[Any], Callable[[str | None, object], None]], None] = lambda *call: None
        self.on_connect: Callable[[], None] = lambda: None
        for listener, greet in zip(self._listeners, (self._greet_caller, self._greet_subscriber, None), strict=True):
            self._selector.register(listener, selectors.EVENT_READ, partial(self._accept, listener, greet))

    def poll(self, timeout_s: float | None) -> None:
        for key, events in self._selector.select(timeout_s):
            key.data(events)

    def token(self, stream: int) -> bytes:
        """Names no address, so the client uses the host that it already knows."""
        return TOKEN.pack(stream, self._port + 1, 1, 0)

    def open_stream(self, stream: int) -> None:
        self._subscribers[stream] = []

    def close_stream(self, stream: int) -> None:
        """Its sockets stay until the client closes them: it would answer a hang-up by connecting again and again."""
        self._subscribers.pop(stream, None)
        self._held.pop(stream, None)

    def expect(self, stream: int) -> None:
        """The client's `listen()` returns before its socket connects, so hold what is published meanwhile."""
        if stream != STATE_STREAM and stream in self._subscribers:
            self._held[stream] = deque(maxlen=HELD_MESSAGES)

    def is_heard(self, stream: int) -> bool:
        return stream in self._held or any(connection.is_open for connection in self._subscribers.get(stream, ()))

    def release_buffers(self, stream: int) -> None:
        """Copy what is still unsent, so that the publisher may overwrite its buffers."""
        for connection in self._subscribers[stream]:
            if connection.unsent and not connection.unsent[-1].readonly:
                connection.unsent[-1] = memoryview(bytes(connection.unsent[-1]))

    def publish(self, stream: int, message: Message) -> None:
        """Only the last chunk of the message may be a buffer that changes later."""
        if stream == STATE_STREAM:
            self._last_state = message
        if stream in self._held:
            self._held[stream].append(b"".join(message))
        for connection in self._subscribers.get(stream, ()):
            if len(connection.unsent) < MAX_UNSENT_CHUNKS:
                connection.send(message)

    def _accept(self, listener: socket.socket, greet: Callable[[Connection], None] | None, events: int) -> None:
        connection = Connection(listener.accept()[0], self._selector)
        self.on_connect()
        if greet:
            greet(connection)

    def _greet_caller(self, connection: Connection) -> None:
        unpacker = msgpack.Unpacker()

        def reply(call_id: int, error: str | None, result: object) -> None:
            connection.send([self._pack([1, call_id, error, result])])

        def on_data(data: bytes) -> None:
            try:
                unpacker.feed(data)
                calls = [(call_id, str(method), arguments) for _, call_id, method, (_, *arguments) in unpacker]
            except (ValueError, TypeError, msgpack.UnpackException):
                connection.close()
                return
            for call_id, method, arguments in calls:
                self.on_call(method, arguments, partial(reply, call_id))

        connection.on_data = on_data

    def _greet_subscriber(self, connection: Connection) -> None:
        hello = bytearray()

        def on_data(data: bytes) -> None:
            hello.extend(data)
            if len(hello) < 4:
                return
            connection.on_data = lambda data: None
            stream = int.from_bytes(hello[:4], "little")
            if stream in self._subscribers:
                self._subscribers[stream] = [
                    *(other for other in self._subscribers[stream] if other.is_open),
                    connection,
                ]
                connection.send(self._last_state if stream == STATE_STREAM else list(self._held.pop(stream, ())))

        connection.on_data = on_data
