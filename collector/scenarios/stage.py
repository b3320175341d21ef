"""Brings each hazard's actor on before the ego can see the place, runs its script, and takes it off again."""

import random

import carla
import numpy as np

from collector.geometry import Points
from collector.navigation.course import Course
from collector.navigation.signals import RouteSignals
from collector.scenarios.acts import Act, Script
from collector.scenarios.sites import Site
from collector.traffic.background import dress, instruct
from collector.world.scene import Body, Scene
from collector.world.town import Town
from routestore.frames.clock import TICK_S, TICKS_PER_FRAME
from routestore.records import StagedHazard

_ENTER_M = 140.0  # a car is five pixels wide there
_TOO_LATE_M = 60.0
_EXIT_M = 100.0
_PASSING_M = 70.0  # either side of it, a queue included
_RETRY_TICKS = 10
_JAMMED_S = 70.0  # longer than any red light
_HAZARD_LAMPS = carla.VehicleLightState(carla.VehicleLightState.LeftBlinker | carla.VehicleLightState.RightBlinker)


class _Part:
    def __init__(self, act: Act) -> None:
        self.act = act
        self.actor: carla.Actor | None = None
        self.script: Script | None = None
        self.started = False
        self.note = "the drive ended before the ego got there"


class Stage:
    def __init__(
        self, town: Town, course: Course, signals: RouteSignals, sites: list[Site], rng: random.Random
    ) -> None:
        self._town, self._course, self._rng = town, course, rng
        self._parts = [_Part(Act(site, course, signals, rng)) for site in sites]
        self._waiting = list(self._parts)
        self._on: list[_Part] = []
        self._stood_ticks = 0
        self._enter(0.0)

    @property
    def ids(self) -> list[int]:
        return [part.actor.id for part in self._on if part.actor]

    def reserved(self) -> Points:
        """Where background vehicles would come between the ego and a hazard."""
        stretches = [np.empty(0, np.complex128)]
        for part in (*self._on, *self._waiting[:1]):
            station = part.act.site.station
            stretches += self._course.points[max(station - 150, 0) : station + 10 : 3], part.act.line[:20:3]
        return np.concatenate(stretches)

    def allows_oncoming(self, station: float) -> bool:
        """Whether the ego is at an obstacle that can only be passed in the oncoming lane."""
        return any(part.act.site.two_way and abs(part.act.site.station - station) < _PASSING_M for part in self._on)

    def tick(self, scene: Scene) -> list[carla.command.ApplyVehicleControl]:
        """The commands for this tick's batch."""
        commands = []
        self._stood_ticks = self._stood_ticks + 1 if scene.ego.speed < 0.1 else 0
        for part in self._on[:]:
            assert part.actor is not None
            body = scene.find(part.actor)
            if scene.station > part.act.site.station + _EXIT_M and (
                body is None or abs(body.box.centre - scene.ego.box.centre) > _EXIT_M
            ):
                self._on.remove(part)
                self._town.remove([part.actor.id])
            elif part.script and body and self._causes_jam(part, body):
                commands.append(carla.command.ApplyVehicleControl(body.id, carla.VehicleControl(brake=1.0)))
                self._release(part)
            elif part.script and body:
                try:
                    control = part.script.send((scene, body)) if part.started else next(part.script)
                except StopIteration:
                    self._release(part)
                    continue
                part.started = True
                if isinstance(control, carla.VehicleControl):
                    commands.append(carla.command.ApplyVehicleControl(body.id, control))
                elif control is not None:
                    commands.append(carla.command.ApplyWalkerControl(body.id, control))
        if scene.tick % _RETRY_TICKS == 1:
            self._enter(scene.station)
        return commands

    def report(self) -> tuple[tuple[StagedHazard, ...], list[str]]:
        """What became of each hazard, and the types of the scenarios among them that were never set off."""
        hazards = tuple(
            StagedHazard(part.act.site.kind, None, part.note)
            if part.act.set_off_tick is None
            else StagedHazard(part.act.site.kind, part.act.set_off_tick // TICKS_PER_FRAME)
            for part in self._parts
        )
        missed = [part.act.site.scenario for part in self._parts if part.act.set_off_tick is None]
        return hazards, [scenario for scenario in missed if scenario]

    def _causes_jam(self, part: _Part, body: Body) -> bool:
        """A vehicle that waits for the ego can hold up the very traffic that the ego waits for."""
        return body.kind == "vehicle" and part.act.set_off_tick is None and self._stood_ticks * TICK_S > _JAMMED_S

    def _enter(self, station: float) -> None:
        for part in [part for part in self._waiting if part.act.site.station - station < _ENTER_M]:
            part.actor = self._spawn(part.act)
            if part.actor is not None:
                part.script = part.act.script()
                self._on.append(part)
            elif part.act.site.station - station > _TOO_LATE_M:
                continue
            else:
                part.note = "its actor could not be placed"
            self._waiting.remove(part)

    def _spawn(self, act: Act) -> carla.Actor | None:
        town = self._town
        blueprints = town.walkers if act.site.kind == "crossing_pedestrian" else town.cars
        if not blueprints:
            return None
        blueprint = dress(self._rng.choice(blueprints), "scenario", self._rng)
        if blueprint.has_attribute("is_invincible"):  # or else hitting it raises no collision
            blueprint.set_attribute("is_invincible", "false")
        actor = town.spawn(blueprint, act.line.item(0), act.z, act.heading)
        if actor is not None and act.site.kind == "blocked_lane":
            actor.set_light_state(_HAZARD_LAMPS)
        return actor

    def _release(self, part: _Part) -> None:
        assert part.actor is not None
        part.script, part.note = None, "the moment for it never came"
        part.actor.set_autopilot(True, self._town.tm_port)
        instruct(self._town.manager, part.actor, self._rng)
