"""Advances the simulation, and gets the Traffic Manager out of its deadlock.

`world.tick()` cues the server, waits for the frame, and then waits for the Traffic Manager's step. It runs on a thread
of its own here, so the caller has the frame as soon as it arrives and thinks while the manager does.
"""

import socket
import threading
from queue import Empty, SimpleQueue

import carla
import msgpack

_FIRST_NUDGE_S = 0.2  # a step of the manager takes a few milliseconds
_LONGEST_PAUSE_S = 5.0


class Ticker:
    """For one episode of a synchronous world. Between `advance` and `rest`, never call the Traffic Manager."""

    def __init__(self, world: carla.World, tm_port: int) -> None:
        self.nudges = 0
        self._world, self._tm_port = world, tm_port
        self._cues: SimpleQueue[bool] = SimpleQueue()
        self._frames: SimpleQueue[carla.WorldSnapshot | int | Exception] = SimpleQueue()
        self._in_flight = False
        self._frame: int = world.get_snapshot().frame
        self._callback = world.on_tick(self._frames.put)
        self._thread = threading.Thread(target=self._run, name="ticker", daemon=True)
        self._thread.start()

    def advance(self) -> carla.WorldSnapshot:
        """Runs one tick, and returns its frame while the Traffic Manager may still be at work on it."""
        self.rest()
        self._cues.put(True)
        self._in_flight = True
        while True:
            event = self._take(None)
            snapshot = self._world.get_snapshot() if isinstance(event, int) else event
            if snapshot.frame > self._frame:
                self._frame = snapshot.frame
                return snapshot

    def rest(self) -> None:
        """Waits for the Traffic Manager's step."""
        patience_s = _FIRST_NUDGE_S
        while self._in_flight:
            try:
                self._take(patience_s)
            except Empty:
                self._nudge()
                patience_s = min(2 * patience_s, _LONGEST_PAUSE_S)

    def close(self) -> None:
        self.rest()
        self._cues.put(False)
        self._thread.join()
        self._world.remove_on_tick(self._callback)

    def _take(self, timeout_s: float | None) -> carla.WorldSnapshot | int:
        event = self._frames.get(timeout=timeout_s)
        if isinstance(event, int | Exception):
            self._in_flight = False
        if isinstance(event, Exception):
            raise event
        return event

    def _run(self) -> None:
        while self._cues.get():
            try:
                self._frames.put(self._world.tick())
            except Exception as error:
                self._frames.put(error)

    def _nudge(self) -> None:
        """Repeats the wake-up that the manager has lost, by leaving and entering synchronous mode.

        Its Python handle would wait for a lock that the stuck tick holds, so this goes through its own RPC port. If the
        manager was only slow, it makes one step more than it should, which does no harm.
        """
        self.nudges += 1
        with socket.create_connection(("127.0.0.1", self._tm_port), _LONGEST_PAUSE_S) as connection:
            for number, synchronous in enumerate((False, True)):
                connection.sendall(msgpack.packb([0, number, "set_synchronous_mode", [synchronous]]))
                connection.recv(64)
