"""The base class of all kinds of hazard, with the cues that their scripts wait for."""

import random
from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import ClassVar

import carla
import numpy as np

from collector.geometry import Points
from collector.scenarios.movers import Script, full_brake
from collector.scenarios.sites import RoadLayout, Site
from collector.world.scene import Body, Scene
from routestore.frames.clock import TICK_S, TICKS_PER_SECOND

STANDING_MPS = 0.1
_PATH_M = 70
_QUEUE_SPACING_M = 11.0  # at most, from one standing vehicle to the next
_MAX_HOLD_UP_S = 12.0


class Hazard(ABC):
    """One actor at one site. A subclass says where it fits, where its actor starts, and what the actor does."""

    kind: ClassVar[str]  # its name in settings and in route.json
    is_walker: ClassVar[bool] = False
    lights: ClassVar[carla.VehicleLightState | None] = None  # switched on when its vehicle appears
    min_trigger_gap_m: ClassVar[int] = 15  # from the trigger point of a scenario in route XML to the site

    def __init__(self, site: Site, layout: RoadLayout, rng: random.Random) -> None:
        self.site, self.course, self.signals, self.rng = site, layout.course, layout.signals, rng
        self.path, self.z = self.lay_path()
        self.set_off_tick: int | None = None  # the script sets it when the hazard begins

    @classmethod
    @abstractmethod
    def site_at(cls, layout: RoadLayout, station: int, side: int) -> Site | None:
        """None if the road has no room for it at this station and on this side."""

    def lay_path(self) -> tuple[Points, float]:
        """The points from where the actor waits to where it will go, and its height. By default, the ego's lane."""
        station = self.site.station
        return self.course.points[station : station + _PATH_M], self.course.z.item(station)

    @abstractmethod
    def script(self) -> Script:
        """A vehicle whose script has ended joins the background traffic."""

    def ego_gap_m(self, scene: Scene) -> float:
        return self.site.station - scene.station

    def wait_for_ego(
        self, within_m: float, within_s: float, *, in_lane: bool = False
    ) -> Generator[None, tuple[Scene, Body], Scene]:
        """Waits until the ego is within the sum of a distance and a time at its speed.

        An actor that stands `in_lane` also stops waiting when the ego cannot come nearer because of it.
        """
        while True:
            scene, _ = yield None
            if self.ego_gap_m(scene) < within_m + within_s * scene.ego.speed:
                return scene
            if in_lane and scene.tick % TICKS_PER_SECOND == 0 and self.holds_up_ego(scene):
                return scene

    def stand_until_ego_stops(self) -> Script:
        """Stands until the ego has stood for a moment, or has had ample time to stop."""
        left_s, ego_must_stand_s = _MAX_HOLD_UP_S, self.rng.uniform(1.0, 3.0)
        yield full_brake()
        while left_s > 0 and ego_must_stand_s > 0:
            scene, _ = yield None
            left_s -= TICK_S
            if scene.ego.speed < 0.5:
                ego_must_stand_s -= TICK_S

    def queue_length(self, scene: Scene) -> int:
        """How many vehicles stand between the ego and this actor."""
        between = self.course.points[int(scene.station) + 3 : self.site.station - 3]
        if not len(between):
            return 0
        standing = (other.box.centre for other in scene.others if other.speed < STANDING_MPS)
        return sum(1 for centre in standing if np.abs(between - centre).min() < 1.5)

    def holds_up_ego(self, scene: Scene) -> bool:
        """Whether the ego stands because of this actor: in its queue, or before a junction that the queue reaches."""
        if scene.ego.speed > STANDING_MPS:
            return False
        lights = (light for light in self.signals.lights if scene.station < light.station < self.site.station)
        if any(light.actor.state != carla.TrafficLightState.Green for light in lights):
            return False
        junction_m = self.course.junction[int(scene.station) : self.site.station].sum()
        return bool(self.ego_gap_m(scene) - junction_m < _QUEUE_SPACING_M * (2 + self.queue_length(scene)))
