"""One vehicle, walker or prop of a scenario, from its declaration until it is removed."""

import math
from collections.abc import Callable
from functools import reduce
from operator import or_

import carla

from collector.scenarios.movers import Mover, Surroundings
from collector.scenarios.paths import Path
from collector.scenarios.places import Place
from collector.scenarios.registry import ScenarioType
from collector.scenarios.user_faults import blamed_on
from collector.world.scene import Body, Scene

_LAMP = carla.VehicleLightState
LAMPS = {
    "": (),
    "beacons": (_LAMP.Special1, _LAMP.Special2, _LAMP.Position),
    "hazard": (_LAMP.LeftBlinker, _LAMP.RightBlinker, _LAMP.Position),
    "brake": (_LAMP.Brake,),
}
_MAX_CROSSING_M = 45.0


class StagedActor:
    """It stands at its place until it is given a mover. `actor` is None until it has been spawned."""

    def __init__(
        self, names: tuple[str, ...], place: Place, *, lamps: str = "", hidden_by: "StagedActor | None" = None
    ) -> None:
        if lamps not in LAMPS:
            raise ValueError(f"lamps must be one of {', '.join(map(repr, LAMPS))}, not {lamps!r}")
        self.names, self.place, self.hidden_by = names, place, hidden_by
        self.actor: carla.Actor | None = None
        self.mover: Mover | None = None
        self.position = place.position  # where it was last measured
        self.problem = "its place was never out of the cameras' view"  # why it has not been spawned, or empty
        self.is_done = False  # it is to be removed as soon as that goes unseen
        self.joins_traffic = False  # once it is done, if it is still in view
        self.has_headlights = False
        self.declared_by: ScenarioType | None = None  # whose script gives its speed
        self._lamps, self._lamps_set = LAMPS[lamps], 0
        self._effects: list[Callable[[carla.Actor], None]] = []
        self._ticks = 0

    def body(self, scene: Scene) -> Body | None:
        """None before it is spawned, after it is removed, and for a flat prop."""
        body = scene.find(self.actor) if self.actor is not None else None
        if body is not None:
            self.position = body.box.centre
        return body

    def cross(self, speed: float, metres: float, far_side: Place) -> Path:
        """Goes straight ahead and blind for `metres`, and then on to the far side with care. Returns its line."""
        across_m = abs(((far_side.position - self.place.position) / self.place.heading).real)
        path = Path.straight(self.place, max(min(across_m, _MAX_CROSSING_M), metres) + 4, metres)
        stop_at_m = path.length_m - 2.5
        self.mover = Mover(path, speed, blind_to="everyone", acceleration_mps2=math.inf, gap_m=1.0, stop_at_m=stop_at_m)
        return path

    def open_door(self, side: int) -> None:
        """The front one."""
        door = carla.VehicleDoor.FR if side > 0 else carla.VehicleDoor.FL
        self._effects.append(lambda actor: actor.open_door(door))

    def drive_off(self) -> None:
        """It becomes part of the background traffic."""
        self._lamps, self.is_done, self.joins_traffic = (), True, True

    def commands(self, around: Surroundings) -> list[object]:
        """For this tick's batch."""
        if self.actor is None:
            return []
        while self._effects:
            self._effects.pop()(self.actor)
        self._ticks += 1
        commands: list[object] = []
        if self.mover is not None and (body := self.body(around.scene)) is not None:
            with blamed_on(self.declared_by):
                commands += self.mover.commands(body, around)
        elif self.mover is None and self._ticks == 2 and isinstance(self.actor, carla.Vehicle):  # it is in gear by now
            commands.append(carla.command.ApplyVehicleControl(self.actor.id, carla.VehicleControl(hand_brake=True)))
        return commands + self.lamp_commands()

    def lamp_commands(self) -> list[object]:
        if not isinstance(self.actor, carla.Vehicle):
            return []
        lamps = list(self._lamps)
        if self.mover is not None:
            lamps += [_LAMP.Brake] * self.mover.is_braking + [_LAMP.Position, _LAMP.LowBeam] * self.has_headlights
        mask = reduce(or_, map(int, lamps), 0)
        if mask == self._lamps_set:
            return []
        self._lamps_set = mask
        return [carla.command.SetVehicleLightState(self.actor.id, _LAMP(mask))]
