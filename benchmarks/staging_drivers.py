"""The two drivers by which a staging's difficulty is measured. Each is the same code under both stagings.

Both come from a checkout of routewarden 0.2.0, so they do not change as the project does.
"""

import importlib
import sys
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from xml.etree import ElementTree

import carla

from collector.capture.evidence_recorder import BACKGROUND_ROLES
from collector.expert.interface import Decision

FOLLOWER, RELEASED = "lane-follower", "expert-0.2.0"
DRIVERS = (FOLLOWER, RELEASED)
_PACKAGES = ("collector", "routestore", "scoring")
_MODULES = ("expert.builtin", "expert.interface", "planner", "scene", "scenery", "signals")
_SAME_WAY = 0.7  # the cosine of 45 degrees


def _unload() -> dict[str, Any]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in _PACKAGES}


@lru_cache
def released(checkout: Path) -> SimpleNamespace:
    """Its modules have the names of today's, so today's are set aside while they are imported."""
    current = _unload()
    sys.path.insert(0, str(checkout))
    try:
        modules = {name.rpartition(".")[2]: importlib.import_module(f"collector.{name}") for name in _MODULES}
    finally:
        sys.path.remove(str(checkout))
        _unload()
        sys.modules.update(current)
    return SimpleNamespace(**modules)


class ProbeDriver:
    """Plans its own course from the route's XML, and reads the world for itself.

    The lane follower is that expert without passing, and blind to all but the background vehicles that it follows. So
    it keeps to lights, signs and queues, and drives into whatever a scenario puts in its way.
    """

    def __init__(self, checkout: Path, driver: str, route_xml: str, hero: carla.Vehicle, carla_map: carla.Map) -> None:
        old, world = released(checkout), hero.get_world()
        positions = ElementTree.fromstring(route_xml).iterfind(".//waypoints/position")
        points = [tuple(float(each.attrib[name]) for name in "xyz") for each in positions]
        planner = old.planner.Planner(carla_map)
        course = planner.plan(SimpleNamespace(points=points, generated=None))
        signals, scenery = old.signals.Signals(world, carla_map, course), old.scenery.Scenery(world, carla_map)
        self._expert = old.builtin.Expert(old.interface.Task(world, hero, course, signals, planner.roads, scenery))
        self._lookout = old.scene.Lookout(world, hero, course)
        self._is_follower = driver == FOLLOWER
        if self._is_follower:
            self._expert._passing.update = lambda *_: []

    def step(self, snapshot: carla.WorldSnapshot) -> Decision:
        scene = self._lookout.look(snapshot)
        if self._is_follower:
            scene.others = [body for body in scene.others if _is_followed(body, scene.ego)]
        old = self._expert.step(scene)
        return Decision(old.steer, old.throttle, old.brake, old.target_speed, old.aim)


def _is_followed(body: Any, ego: Any) -> bool:
    is_ahead = ((body.box.centre - ego.box.centre) / ego.box.heading).real > 0
    goes_our_way = (body.box.heading / ego.box.heading).real > _SAME_WAY
    return is_ahead and goes_our_way and body.actor.attributes.get("role_name") in BACKGROUND_ROLES
