"""Advances the simulation and the Traffic Manager, and gets the manager out of its deadlock.

`world.tick()` cues the server, spins until the frame is there, and then waits without a timeout for the manager's step.
Here a tick's commands carry the cue, the wait for the frame costs nothing, and the step is asked for as a remote client
would, through the manager's port. So the caller thinks while the manager does, and notices if it is stuck.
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
_PATIENCE_S, _MAX_PATIENCE_S = 0.2, 5.0  # a step takes a few milliseconds
_STRAY_STEP_S = 0.05


class Ticker:
    """For one episode of a synchronous world, with a synchronous manager in this process."""

    def __init__(self, client: carla.Client, world: carla.World, manager: carla.TrafficManager) -> None:
        self.nudges = 0
        self._client, self._world, self._manager = client, world, manager
        self._line = socket.create_connection(("127.0.0.1", manager.get_port()))
        self._replies = select.poll()
        self._replies.register(self._line, select.POLLIN)
        self._stepping = self._cued = False
        self._frames: SimpleQueue[carla.WorldSnapshot] = SimpleQueue()
        self._frame: int = world.get_snapshot().frame
        self._callback = world.on_tick(self._on_frame)

    def advance(self, commands: Sequence[object] = ()) -> carla.WorldSnapshot:
        """Applies the commands and runs one tick. Returns its frame while the manager is still at work on it."""
        self._await_step()
        self._cued = True
        self._client.apply_batch(list(commands), True)
        try:
            snapshot = self._frames.get(timeout=_FRAME_TIMEOUT_S)
        except Empty:
            raise RuntimeError(f"The server has sent no frame for {_FRAME_TIMEOUT_S:g} s.") from None
        self._stepping = True
        return snapshot

    def advance_and_rest(self) -> carla.WorldSnapshot:
        """A tick after which actors may be destroyed."""
        snapshot = self.advance()
        self.rest()
        return snapshot

    def _on_frame(self, snapshot: carla.WorldSnapshot) -> None:
        """On the client's stream thread. The server waits for the manager, so that is started before anything else."""
        if self._cued and snapshot.frame > self._frame:
            self._cued, self._frame = False, snapshot.frame
            self._line.sendall(_STEP)
            self._frames.put(snapshot)

    def rest(self) -> None:
        """Waits until the manager is idle. It aborts the process if an actor is destroyed in the middle of a step."""
        unsure = self._stepping and self.nudges  # a manager that was nudged when only slow answers before its step
        self._await_step()
        if unsure:
            time.sleep(_STRAY_STEP_S)

    def close(self) -> None:
        self.rest()
        self._line.close()
        self._world.remove_on_tick(self._callback)

    def _await_step(self) -> None:
        patience_s = _PATIENCE_S
        while self._stepping and not self._replies.poll(1000 * patience_s):
            self._world.get_settings()  # sits out a stall of the server, which the step has to wait for as well
            if not self._replies.poll(1000 * patience_s):
                self._nudge()
                patience_s = min(2 * patience_s, _MAX_PATIENCE_S)
        if self._stepping and (reply := self._line.recv(len(_STEPPED), socket.MSG_WAITALL)) != _STEPPED:
            raise RuntimeError(f"The Traffic Manager did not make its step; it answered {reply!r}.")
        self._stepping = False

    def _nudge(self) -> None:
        """The manager signals its threads without holding their lock, so a wake-up can be lost. This repeats it."""
        self.nudges += 1
        self._manager.set_synchronous_mode(False)
        self._manager.set_synchronous_mode(True)
