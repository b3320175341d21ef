"""Spawns each hazard's actor before the ego can see the place, runs its script, and removes it afterwards."""

import random
from dataclasses import dataclass

import carla
import numpy as np

from collector.geometry import Points, tangents
from collector.scenarios.hazard import STANDING_MPS, Hazard
from collector.scenarios.kinds import HAZARDS
from collector.scenarios.movers import Script, full_brake
from collector.scenarios.sites import RoadLayout, Site
from collector.traffic.models import with_role_and_colour
from collector.world.scene import Body, Scene
from collector.world.town import Town
from routestore.frames.clock import TICK_S
from routestore.records import StagedHazard

_SPAWN_WITHIN_M = 140.0  # a car is five pixels wide there
_TOO_LATE_TO_SPAWN_M = 60.0
_REMOVE_BEYOND_M = 100.0
_ONCOMING_ALLOWED_M = 70.0  # before and after the obstacle, which leaves room for a queue
_SPAWN_EVERY_TICKS = 10
_JAMMED_S = 70.0  # longer than any red light


@dataclass(eq=False)
class _ActiveHazard:
    hazard: Hazard
    actor: carla.Actor
    script: Script | None  # None once the actor has joined the background traffic
    started: bool = False


class ScenarioManager:
    def __init__(self, town: Town, layout: RoadLayout, sites: list[Site], rng: random.Random) -> None:
        self._town, self._course, self._rng = town, layout.course, rng
        self._hazards = [HAZARDS[site.kind](site, layout, rng) for site in sites]
        self._why_not_set_off = dict.fromkeys(self._hazards, "the drive ended before the ego got there")
        self._waiting = list(self._hazards)
        self._active: list[_ActiveHazard] = []
        self._ego_stood_ticks = 0
        self._spawn_those_near(0.0)

    @property
    def ids(self) -> list[int]:
        return [active.actor.id for active in self._active]

    def reserved(self) -> Points:
        """Where background vehicles would come between the ego and a hazard."""
        stretches = [np.empty(0, np.complex128)]
        for hazard in [active.hazard for active in self._active] + self._waiting[:1]:
            station = hazard.site.station
            stretches.append(self._course.points[max(station - 150, 0) : station + 10 : 3])
            stretches.append(hazard.path[:20:3])
        return np.concatenate(stretches)

    def allows_oncoming(self, station: float) -> bool:
        """Whether the ego is at an obstacle that can only be passed in the oncoming lane."""
        sites = (active.hazard.site for active in self._active)
        return any(site.two_way and abs(site.station - station) < _ONCOMING_ALLOWED_M for site in sites)

    def tick(self, scene: Scene) -> list[object]:
        """The commands for this tick's batch."""
        commands: list[object] = []
        self._ego_stood_ticks = self._ego_stood_ticks + 1 if scene.ego.speed < STANDING_MPS else 0
        for active in list(self._active):
            body = scene.find(active.actor)
            if self._is_left_behind(active.hazard, body, scene):
                self._active.remove(active)
                self._town.remove([active.actor.id])
            elif body is not None:
                control = self._next_control(active, body, scene)
                if isinstance(control, carla.VehicleControl):
                    commands.append(carla.command.ApplyVehicleControl(body.id, control))
                elif control is not None:
                    commands.append(carla.command.ApplyWalkerControl(body.id, control))
        if scene.tick % _SPAWN_EVERY_TICKS == 1:
            self._spawn_those_near(scene.station)
        return commands

    def report(self, ticks_per_frame: int) -> tuple[tuple[StagedHazard, ...], list[str]]:
        """What became of each hazard, and the types of the scenarios among them that were never set off."""
        outcomes, missed = [], []
        for hazard in self._hazards:
            if hazard.set_off_tick is not None:
                outcomes.append(StagedHazard(hazard.kind, hazard.set_off_tick // ticks_per_frame))
                continue
            outcomes.append(StagedHazard(hazard.kind, None, self._why_not_set_off[hazard]))
            if hazard.site.scenario:
                missed.append(hazard.site.scenario)
        return tuple(outcomes), missed

    @staticmethod
    def _is_left_behind(hazard: Hazard, body: Body | None, scene: Scene) -> bool:
        if scene.station <= hazard.site.station + _REMOVE_BEYOND_M:
            return False
        return body is None or abs(body.box.centre - scene.ego.box.centre) > _REMOVE_BEYOND_M

    def _next_control(
        self, active: _ActiveHazard, body: Body, scene: Scene
    ) -> carla.VehicleControl | carla.WalkerControl | None:
        if active.script is None:
            return None
        if self._causes_jam(active.hazard):
            self._hand_to_autopilot(active)
            return full_brake()
        try:
            if active.started:
                return active.script.send((scene, body))
            active.started = True
            return next(active.script)
        except StopIteration:
            self._hand_to_autopilot(active)
            return None

    def _causes_jam(self, hazard: Hazard) -> bool:
        """A vehicle that waits for the ego can hold up the very traffic that the ego waits for."""
        return not hazard.is_walker and hazard.set_off_tick is None and self._ego_stood_ticks * TICK_S > _JAMMED_S

    def _spawn_those_near(self, station: float) -> None:
        """A hazard whose place is taken is tried again, until the ego is too near."""
        for hazard in list(self._waiting):
            gap_m = hazard.site.station - station
            if gap_m >= _SPAWN_WITHIN_M:
                continue
            actor = self._spawn(hazard)
            if actor is not None:
                self._active.append(_ActiveHazard(hazard, actor, hazard.script()))
                self._waiting.remove(hazard)
            elif gap_m <= _TOO_LATE_TO_SPAWN_M:
                self._why_not_set_off[hazard] = "its actor could not be placed"
                self._waiting.remove(hazard)

    def _spawn(self, hazard: Hazard) -> carla.Actor | None:
        town = self._town
        blueprints = town.walkers if hazard.is_walker else town.cars
        if not blueprints:
            return None
        blueprint = with_role_and_colour(self._rng.choice(blueprints), "scenario", self._rng)
        if blueprint.has_attribute("is_invincible"):  # hitting an invincible walker raises no collision
            blueprint.set_attribute("is_invincible", "false")
        actor = town.spawn(blueprint, hazard.path.item(0), hazard.z, tangents(hazard.path).item(0))
        if actor is not None and hazard.lights is not None:
            actor.set_light_state(hazard.lights)
        return actor

    def _hand_to_autopilot(self, active: _ActiveHazard) -> None:
        active.script = None
        self._why_not_set_off[active.hazard] = "the moment for it never came"
        self._town.ticker.rest()  # otherwise chance decides whether the Traffic Manager's current step includes it
        active.actor.set_autopilot(True, self._town.tm_port)
        self._town.manager.auto_lane_change(active.actor, False)
