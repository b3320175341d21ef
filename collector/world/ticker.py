"""Advances the simulation and the Traffic Manager, and gets the manager out of its deadlock.

`world.tick()` asks for a tick, spins until the frame arrives, and then waits for the manager's step with no timeout.
Here the batch of commands asks for the tick, and the wait for the frame uses no CPU. The manager's step is requested
through its port, as a remote client would do. So the caller works during that step, and notices if the manager hangs.
"""

import select
import socket
import time
from collections.abc import Sequence
from queue import Empty, SimpleQueue

import carla
import msgpack

_STEP = msgpack.packb([0, 0, "synchronous_tick", []])
_STEPPED = msgpack.packb([1, 0, None, True])
_FRAME_TIMEOUT_S = 900.0  # the watchdog gives up long before
_FIRST_WAIT_S, _MAX_WAIT_S = 0.2, 5.0  # a step takes a few milliseconds
_STRAY_STEP_S = 0.05


class Ticker:
    """For one episode of a synchronous world, with a synchronous manager in this process."""

    def __init__(self, client: carla.Client, world: carla.World, manager: carla.TrafficManager) -> None:
        self.nudges = 0
        self._client, self._world, self._manager = client, world, manager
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
        # A manager that was nudged although it was only slow answers before it has finished its step.
        may_answer_early = self._manager_is_stepping and self.nudges > 0
        self.await_manager()
        if may_answer_early:
            time.sleep(_STRAY_STEP_S)

    def close(self) -> None:
        self.rest()
        self._socket.close()
        self._world.remove_on_tick(self._callback)

    def await_manager(self) -> None:
        """Waits for the manager's step, so that a change to its settings always meets the same, next step."""
        wait_s = _FIRST_WAIT_S
        while self._manager_is_stepping and not self._replies.poll(1000 * wait_s):
            self._world.get_settings()  # blocks while the server stalls, which delays the step too
            if not self._replies.poll(1000 * wait_s):
                self._nudge()
                wait_s = min(2 * wait_s, _MAX_WAIT_S)
        if self._manager_is_stepping and (reply := self._socket.recv(len(_STEPPED), socket.MSG_WAITALL)) != _STEPPED:
            raise RuntimeError(f"The Traffic Manager did not make its step; it answered {reply!r}.")
        self._manager_is_stepping = False

    def _nudge(self) -> None:
        """The manager signals its threads without holding their lock, so a wake-up can be lost. This repeats it."""
        self.nudges += 1
        self._manager.set_synchronous_mode(False)
        self._manager.set_synchronous_mode(True)
