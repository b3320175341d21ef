"""What an expert is given and what it answers, and how a user's own is found."""

import contextlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import carla

from collector.geometry import Points
from collector.navigation.course import Course
from collector.navigation.roads import Roads
from collector.navigation.signals import RouteSignals
from collector.world.scene import Scene
from collector.world.scenery import Scenery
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


class Driving(Protocol):
    """It may also have `close()`, which is called once when its route ends."""

    def step(self, scene: Scene) -> Decision: ...


ExpertClass = Callable[[Task], Driving]


_CALLERS = ("<frozen ", importlib.__file__, contextlib.__file__, str(Path(__file__).parent))
MAX_FRAMES_SHOWN = 30


def user_traceback(error: BaseException) -> str:
    """From the first frame that is not ours on, after a line break. Empty if there is none."""
    shown = traceback.TracebackException.from_exception(error)
    frames = list(dropwhile(lambda frame: frame.filename.startswith(_CALLERS), shown.stack))
    shown.stack = traceback.StackSummary.from_list(frames[-MAX_FRAMES_SHOWN:])
    return "\n" + "".join(shown.format()).rstrip()[-8000:] if frames else ""


def load(name: str) -> ExpertClass:
    """Finds `module:Class` or `file.py:Class`."""
    place, _, class_name = name.rpartition(":")
    problem = f"collector.expert = {name!r}"
    if not place or not class_name.isidentifier():
        raise InputError(f"{problem} names no class. Write it as module:Class or file.py:Class.")
    try:
        if place.endswith(".py"):
            path = Path(place).expanduser().resolve()
            sys.path.append(str(path.parent))  # last, so that the files beside it shadow nothing
            spec = importlib.util.spec_from_file_location(f"_expert_{path.stem}", path)
            assert spec is not None
            assert spec.loader is not None
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(place)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        remedy = "Correct the path or the file." if place.endswith(".py") else "Install it, or name its file.py."
        raise InputError(f"{problem}: {place} cannot be imported ({cause}). {remedy}{user_traceback(error)}") from error
    expert: ExpertClass | None = getattr(module, class_name, None)
    if expert is None or not hasattr(expert, "step"):
        raise InputError(f"{problem}: {place} has no class {class_name} with a method step(scene). Correct the name.")
    return expert
