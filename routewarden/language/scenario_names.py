"""The scenario type of each frame, by which the generators word a detour or a junction."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from collector.geometry import Points
from routestore import route_xml
from routestore.frames.names import town_in
from routestore.records import RouteRecord
from routestore.routes import Route, Scenario

NO_SCENARIO = "NoScenario"

_AT_TRIGGER_M = 10.0
_AT_KEY_POINT_M = 20.0  # the leaderboard ends a route 10 m before its goal
# Version 0.2.0 staged a hazard of its own for each family. These are the types that are most like them.
_TYPES_OF_0_2_0 = {
    "blocked_lane": "ParkedObstacle",
    "crossing_pedestrian": "DynamicObjectCrossing",
    "cut_in": "StaticCutIn",
    "lead_braking": "HardBreakRoute",
    "lead_stopped": "HardBreakRoute",
    "red_light_runner": "OppositeVehicleRunningRedLight",
}


class NotLabelledError(Exception):
    """A whole route cannot be labelled. The message is the same for all such routes, and names the remedy."""


def _since(starts: Iterable[tuple[int, str]], frames: int) -> list[str]:
    """Each type holds from its frame to the next one's. The first also holds before, as its props are in view then."""
    ordered = sorted(starts)
    names = [ordered[0][1] if ordered else NO_SCENARIO] * frames
    for frame, name in ordered:
        names[frame:] = [name] * len(names[frame:])
    return names


def _by_trigger(scenarios: Iterable[Scenario], track: Points) -> list[str]:
    near = [(np.abs(track - complex(*each.trigger[:2])) < _AT_TRIGGER_M, each.type) for each in scenarios]
    return _since(((int(is_near.argmax()), name) for is_near, name in near if is_near.any()), len(track))


def recorded(record: RouteRecord, track: Points) -> list[str]:
    """A scenario that did not play names no frame."""
    drive = record.drive
    spans = [(span, each.type) for each in drive.scenarios if (span := each.span)]
    if record.collector == "routewarden" and record.rig is None:
        return _since(((first, _TYPES_OF_0_2_0.get(name, name)) for (first, _), name in spans), len(track))
    happened = {each.type for each in drive.scenarios if each.played is not False}
    left_out = set(drive.not_staged) - happened
    names = _by_trigger((each for each in record.route.scenarios or drive.drawn if each.type not in left_out), track)
    for (first, last), name in sorted(spans):  # the next trigger may come before this one's actors
        names[first : last + 1] = [name] * len(names[first : last + 1])
    return names


def _words(name: str) -> str:
    """What `import` keeps of a name."""
    return "-".join(re.findall(r"[A-Za-z0-9]+", re.sub(r"Town\d+(HD)?|_Rep\d+", "-", name)))


def _was_driven(route: Route, town: str | None, track: Points) -> bool:
    points = np.array([complex(x, y) for x, y, _ in route.points])
    if town_in(route.town) != town or np.abs(points[[0, -1]] - track[[0, -1]]).max() > _AT_KEY_POINT_M:
        return False
    return bool(np.abs(points[:, None] - track).min(axis=1).max() <= _AT_KEY_POINT_M)


class RouteFiles:
    """Those that imported routes were driven from. There may be thousands, so each is read when it is needed."""

    def __init__(self, sources: Sequence[Path]) -> None:
        self._sources = sources
        self._routes_in = cache(lambda path: route_xml.read_each(path)[0])

    @cached_property
    def _by_words(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for source in self._sources:
            below = (Path(folder, name) for folder, _, names in os.walk(source) for name in names)
            listed = (path for path in below if path.suffix.lower() == ".xml" and path.is_file())
            for path in [source] if source.is_file() else sorted(listed):
                found.setdefault(_words(path.stem), []).append(path)
        return found

    def scenarios_of(self, name: str, track: Points) -> list[str]:
        """PDM-Lite's folder has the name of its route file, and the drive tells which route in such files it was."""
        named = self._by_words.get(re.split(r"-route\d", _words(name))[0])
        files = named or [path for paths in self._by_words.values() for path in paths]
        driven = (each for path in files for each in self._routes_in(path) if _was_driven(each, town_in(name), track))
        choices = {tuple(_by_trigger(each.scenarios, track)) for each in driven}
        if not choices:
            raise NotLabelledError("Its scenarios are not known. Give --routes the route files that it was driven from")
        if len(choices) > 1:
            raise NotLabelledError("Route files with different scenarios fit it. Give --routes only its own")
        return list(choices.pop())
