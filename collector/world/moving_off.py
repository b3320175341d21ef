"""Gets a standing actor moving at once. On a real server, new vehicles, sleeping vehicles and walkers start late."""

from collections.abc import Iterable

import carla

from collector.world import versions
from routestore.frames.clock import TICK_S

_STILL_MPS = 0.001
_WAKING_MPS = 0.3
_WALKER_MPS2 = 5.0
_MAX_WALKER_COMMAND_MPS = 40.0  # CARLA's limit is 40.96


def first_gear() -> carla.VehicleControl:
    """A new vehicle needs this for one tick. Left in neutral, it ignores its first throttle for about 2 s."""
    return carla.VehicleControl(brake=1.0, manual_gear_shift=True, gear=1)


class SleepingVehicles:
    """On Unreal Engine 5 a vehicle that has stood falls asleep. The throttle does not wake it, and a velocity does."""

    def __init__(self, world: carla.World, library: carla.BlueprintLibrary) -> None:
        self._world, self._can_sleep = world, versions.is_ue5(library)
        self._vehicles: dict[int, carla.Actor] = {}

    def wake(self, snapshot: carla.WorldSnapshot, actor_ids: Iterable[int]) -> list[carla.command.ApplyTargetVelocity]:
        """Commands for those that did not move at all on this tick, although their throttle was pressed."""
        commands = []
        for state in map(snapshot.find, actor_ids if self._can_sleep else ()):
            if state is not None and state.get_velocity().length() < _STILL_MPS and self._wants_to_go(state.id):
                forward = state.get_transform().get_forward_vector()
                commands.append(carla.command.ApplyTargetVelocity(state.id, forward * _WAKING_MPS))
        return commands

    def _wants_to_go(self, actor_id: int) -> bool:
        if actor_id not in self._vehicles:
            self._vehicles[actor_id] = self._world.get_actor(actor_id)
        control = self._vehicles[actor_id].get_control()
        return isinstance(control, carla.VehicleControl) and control.throttle > 0 and not control.brake


class WalkerSpeed:
    """A walker accelerates in proportion to its commanded speed, and so takes 0.5 to 6 s to reach any speed.

    This commands a higher speed until it is at its pace, and learns from its response how much higher.
    """

    def __init__(self) -> None:
        self._commanded = self._speed = 0.0
        self._gain = 0.0  # the most speed that a tick has added, for each m/s commanded

    def control(self, direction: complex, pace: float, speed: float) -> carla.WalkerControl:
        """Call it on each tick, with the walker's `speed` on that tick."""
        if self._commanded:
            self._gain = max(self._gain, (speed - self._speed) / self._commanded)
        step = min(pace - speed, _WALKER_MPS2 * TICK_S)
        needed = step / self._gain if self._gain else float("inf")
        boosted = min(needed, 2 * self._commanded, _MAX_WALKER_COMMAND_MPS) if step > 0 else 0.0
        self._commanded, self._speed = max(pace, boosted), speed
        return carla.WalkerControl(carla.Vector3D(direction.real, direction.imag, 0.0), self._commanded)
