"""Advances the simulation and the Traffic Manager, and gets the manager out of its deadlock.

`world.tick()` asks for a tick, spins until the frame arrives, and then waits for the manager's step with no timeout.
Here the batch of commands asks for the tick, and the wait for the frame uses no CPU. The manager's step is requested
through its port, as a remote client would do. So the caller works during that step, and notices if the manager hangs.
"""

import select
import socket
from collections.abc import Sequence
from queue import Empty, SimpleQueue

import carla
import msgpack

from collector.world.threads import ThreadWatcher

_STEP = msgpack.packb([0, 0, "synchronous_tick", []])
_STEPPED = msgpack.packb([1, 0, None, True])
_FRAME_TIMEOUT_S = 900.0  # the watchdog gives up long before
_STEP_WAIT_S = 0.2  # a step takes a few milliseconds
_REST_WAIT_S = 0.005


class Ticker:
    """For one episode of a synchronous world, with a synchronous manager in this process."""

    def __init__(
        self, client: carla.Client, world: carla.World, manager: carla.TrafficManager, manager_threads: ThreadWatcher
    ) -> None:
        self.nudges = 0
        self._client, self._world, self._manager = client, world, manager
        self._manager_threads = manager_threads
        self._socket = socket.create_connection(("127.0.0.1", manager.get_port()))
        self._replies = select.poll()
        self._replies.register(self._socket, select.POLLIN)
        self._manager_is_stepping = self._tick_requested = False
        self._frames: SimpleQueue[carla.WorldSnapshot] = SimpleQueue()
        self.snapshot: carla.WorldSnapshot = world.get_snapshot()  # of the latest tick
        self._callback = world.on_tick(self._on_frame)

    def advance(self, commands: Sequence[object] = ()) -> carla.WorldSnapshot:
        """Applies the commands and runs one tick. Returns its frame while the manager is still at work on it."""
        self.await_manager()
        self._tick_requested = True
        self._client.apply_batch(list(commands), True)
        try:
            self.snapshot = self._frames.get(timeout=_FRAME_TIMEOUT_S)
        except Empty:
            raise RuntimeError(f"The server has sent no frame for {_FRAME_TIMEOUT_S:g} s.") from None
        self._manager_is_stepping = True
        return self.snapshot

    def advance_and_rest(self) -> carla.WorldSnapshot:
        """A tick after which actors may be destroyed."""
        snapshot = self.advance()
        self.rest()
        return snapshot

    def _on_frame(self, snapshot: carla.WorldSnapshot) -> None:
        """On the client's stream thread. The server waits for the manager, so that is started before anything else."""
        if self._tick_requested and snapshot.frame > self.snapshot.frame:
            self._tick_requested = False
            self._socket.sendall(_STEP)
            self._frames.put(snapshot)

    def rest(self) -> None:
        """Waits until the manager is idle. It aborts the process if an actor is destroyed in the middle of a step."""
        self.await_manager()
        # A nudge can set off a further step, which no reply announces.
        while self.nudges and not self._manager_is_idle(_REST_WAIT_S):
            pass

    def close(self) -> None:
        self.rest()
        self._socket.close()
        self._world.remove_on_tick(self._callback)

    def await_manager(self) -> None:
        """Waits for the manager's step, so that a change to its settings always meets the same, next step."""
        if not self._manager_is_stepping:
            return
        while not self._has_replied(_STEP_WAIT_S):
            if self._manager_is_idle(_STEP_WAIT_S) and not self._has_replied(0):
                self._nudge()
        if (reply := self._socket.recv(len(_STEPPED), socket.MSG_WAITALL)) != _STEPPED:
            raise RuntimeError(f"The Traffic Manager did not make its step; it answered {reply!r}.")
        self._manager_is_stepping = False

    def _has_replied(self, wait_s: float) -> bool:
        return bool(self._replies.poll(1000 * wait_s))

    def _manager_is_idle(self, wait_s: float) -> bool:
        """Whether its threads sleep through a call to the server and this long after. Slow is not the same as idle.

        Our call shares the manager's connection. Once it is answered, so is any call that the manager was waiting for.
        """

        def ask_server() -> None:
            self._world.get_settings()
            self._has_replied(wait_s)

        return self._manager_threads.slept_through(ask_server)

    def _nudge(self) -> None:
        """The manager signals its threads without holding their lock, so a wake-up can be lost. This repeats it.

        Only for an idle manager. A busy one would make a second step, and answer each later request too early.
        """
        self.nudges += 1
        self._manager.set_synchronous_mode(False)
        self._manager.set_synchronous_mode(True)
