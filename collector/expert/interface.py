"""What an expert is given and what it answers, and how a user's own is found."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, cast

import carla

from collector.geometry import Points
from collector.navigation.course import Course
from collector.navigation.roads import Roads
from collector.navigation.signals import RouteSignals
from collector.world.scene import Scene
from collector.world.scenery import Scenery
from routestore import user_code
from routestore.errors import InputError


@dataclass(frozen=True)
class Task:
    """One route to drive. The ego stands at station 0 of the course."""

    world: carla.World
    ego: carla.Vehicle
    course: Course
    signals: RouteSignals
    roads: Roads
    scenery: Scenery


class Cause(NamedTuple):
    """What holds the expert back."""

    kind: Literal["vehicle", "walker", "static", "light", "stop_sign"]
    id: int | None  # None for scenery
    type_id: str
    distance_m: float


@dataclass(frozen=True, slots=True)
class Decision:
    """The controls for the next tick, and the intent behind them, which becomes the frame's labels."""

    steer: float  # -1 to 1, positive to the right
    throttle: float
    brake: float
    target_speed: float  # m/s; 0 is the decision to stop
    aim: complex  # the point steered for, x + iy in the world
    causes: tuple[Cause, ...] = ()  # the most pressing first
    line: Points | None = None  # the course's points, where the expert has moved some to pass an obstacle


def control_of(decision: Decision) -> carla.VehicleControl:
    return carla.VehicleControl(float(decision.throttle), float(decision.steer), float(decision.brake))


class Driving(Protocol):
    """It may also have `close()`, which is called once when its route ends.

    If it has `overridden(control)`, that is called after each step on which a student's control was applied instead.
    """

    def step(self, scene: Scene) -> Decision: ...


ExpertClass = Callable[[Task], Driving]


def load(name: str) -> ExpertClass:
    """Finds `module:Class` or `file.py:Class`."""
    expert = user_code.load("collector.expert", name, noun="class", forms="module:Class or file.py:Class")
    if not hasattr(expert, "step"):
        place, _, class_name = name.rpartition(":")
        raise InputError(
            f"collector.expert = {name!r}: {place} has no class {class_name} with a method step(scene). "
            "Correct the name."
        )
    return cast(ExpertClass, expert)
