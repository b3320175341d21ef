"""Traces a town's lanes from its OpenDRIVE for `export`, with CARLA's own parser, which `curation` may not import."""

import math
import os
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import carla
import msgspec
import numpy as np

from collector.navigation.roads import LaneKey, Roads
from collector.navigation.speed_limits import SpeedLimits
from curation.export import axes
from curation.export.lane_map import LaneKind, LaneMap, MapLane, Marking, pack
from routestore import opendrive
from routestore.errors import InputError, WorkerDiedError
from routestore.frames.projection import Floats
from routestore.processes.parallel import in_own_process
from simulator.errors import RefusedError
from simulator.opendrive import LaneSection, parse

_STEP_M, _JUNCTION_STEP_M = 2.0, 1.0
_TOLERANCE_M = 0.02
_INSET_M = 0.001  # CARLA may give the next section, or nothing, at a section's very end
_LIGHT_TYPE = "1000001"
_KINDS: dict[str, LaneKind] = {"driving": "driving", "parking": "parking", "sidewalk": "sidewalk"}
_KINDS |= dict.fromkeys(("entry", "exit", "onramp", "offramp", "connectingramp"), "driving")
_KINDS |= dict.fromkeys(("shoulder", "bidirectional", "biking", "stop"), "shoulder")


class _Traced(NamedTuple):
    middle: carla.Waypoint
    edges: Floats  # by point, left or right, and axis; in the order of the road's s
    direction: int  # 1 if traffic goes the way that s grows


def _trace_lane(town: carla.Map, road: int, lane_id: int, stations: list[float]) -> _Traced | None:
    waypoints = [town.get_waypoint_xodr(road, lane_id, s) for s in stations]
    if not all(waypoints):
        return None
    rows = []
    for waypoint in waypoints:
        pose = waypoint.transform
        at = pose.location
        rows.append((at.x, at.y, at.z, math.radians(pose.rotation.yaw), waypoint.lane_width / 2))
    table = np.array(rows)
    if not np.isfinite(table).all():
        return None
    centres, yaws, half_widths = table[:, :3], table[:, 3], table[:, 4:]
    right = half_widths * np.column_stack([-np.sin(yaws), np.cos(yaws), np.zeros(len(yaws))])
    along = np.diff(centres[:, 0]) @ np.cos(yaws[1:]) + np.diff(centres[:, 1]) @ np.sin(yaws[1:])
    edges = axes.points(np.stack([centres - right, centres + right], axis=1))
    return _Traced(waypoints[len(waypoints) // 2], edges, 1 if along >= 0 else -1)


def _needed(points: Floats) -> list[int]:
    """Douglas and Peucker's rule, for all lines of a section at once, so that neighbours keep a common edge."""
    kept, spans = {0, len(points) - 1}, [(0, len(points) - 1)]
    while spans:
        first, last = spans.pop()
        if last - first > 1:
            shares = np.arange(last - first + 1)[:, None] / (last - first)
            off = np.abs(points[first : last + 1] - points[first] - shares * (points[last] - points[first])).max(axis=1)
            if off.max() > _TOLERANCE_M:
                worst = first + int(off.argmax())
                kept.add(worst)
                spans += [(first, worst), (worst, last)]
    return sorted(kept)


def _trace_section(town: carla.Map, section: LaneSection) -> dict[int, _Traced]:
    """By lane id. The lanes of each direction come from its left to its right."""
    length_m = section.end_m - section.start_m
    if length_m <= 2 * _INSET_M:
        return {}
    count = math.ceil(length_m / (_JUNCTION_STEP_M if section.in_junction else _STEP_M)) + 1
    stations = np.linspace(section.start_m + _INSET_M, section.end_m - _INSET_M, count).tolist()
    wanted = (lane_id for lane_id, kind in section.kinds.items() if lane_id and kind in _KINDS)
    lanes = {lane_id: lane for lane_id in wanted if (lane := _trace_lane(town, section.road, lane_id, stations))}
    if not lanes:
        return {}
    needed = _needed(np.hstack([lane.edges.reshape(count, 6) for lane in lanes.values()]))
    ordered = sorted(lanes.items(), key=lambda pair: -pair[0] * pair[1].direction)
    return {lane_id: lane._replace(edges=lane.edges[needed]) for lane_id, lane in ordered}


def _beside(lane_id: int, step: int) -> int:
    """Ids grow to the left of the road's reference line, and 0 is that line."""
    return lane_id + step or step


def _add_section(found: LaneMap, number: int, section: LaneSection, lanes: dict[int, _Traced]) -> dict[LaneKey, int]:
    """Returns the place of each driving lane."""
    places = {lane_id: len(found.lanes) + at for at, lane_id in enumerate(lanes)}
    driving = {lane_id for lane_id in lanes if _KINDS[section.kinds[lane_id]] == "driving"}
    for lane_id, (middle, edges, direction) in lanes.items():
        left, right = pack(edges[::direction, 0]), pack(edges[::direction, 1])
        junction = middle.junction_id if section.in_junction else None
        lane = MapLane(_KINDS[section.kinds[lane_id]], number, direction, junction, left, right)
        found.lanes.append(lane)
        if lane_id not in driving:
            continue
        beside: list[int | None] = []
        for line, paint, step in ((left, middle.left_lane_marking, 1), (right, middle.right_lane_marking, -1)):
            other = _beside(lane_id, step * direction)
            is_alike = other in driving and lanes[other].direction == direction
            beside.append(places[other] if is_alike else None)
            is_drawn_by_other = other in driving and other < lane_id
            if not section.in_junction and not is_drawn_by_other:
                pattern, colour = (str(paint.type), str(paint.color)) if paint else ("NONE", "")
                marking = Marking(places[lane_id], line, pattern, colour, "")
                if other in driving:
                    marking.divides = "lanes" if is_alike else "directions"
                found.markings.append(marking)
        lane.left_lane, lane.right_lane = beside
    return {(section.road, lanes[each].middle.section_id, each): places[each] for each in driving}


def _connect(found: LaneMap, places: dict[LaneKey, int], town: carla.Map) -> None:
    roads = Roads(town)
    limits = SpeedLimits(roads)
    for key, number in places.items():
        if known := roads.lanes.get(key):
            lane = found.lanes[number]
            lane.successors = [places[each.key] for each in known.successors if each.key in places]
            lane.predecessors = [places[each.key] for each in known.predecessors if each.key in places]
            lane.control = "" if known.is_junction else roads.control(known)
            length_m = float(np.linalg.norm(np.diff(lane.centre, axis=0), axis=1).sum())
            lane.speed_limit_mps = round(limits.in_lane(known, [length_m / 2])[0] / 3.6, 3)


def _crosswalks(town: carla.Map) -> list[bytes]:
    """CARLA lists their corners one after another, and closes each by repeating its first."""
    corners = [(at.x, at.y, at.z) for at in town.get_crosswalks()]
    starts = [0]
    for index, corner in enumerate(corners):
        if index > starts[-1] + 1 and corner == corners[starts[-1]]:
            starts.append(index + 1)
    outlines = (axes.points(corners[first:last]) for first, last in pairwise(starts))
    return [pack(outline) for outline in outlines if len(outline) > 3 and np.isfinite(outline).all()]


def _trace(path: Path, scratch: str) -> bytes:
    text = opendrive.read(path)
    os.chdir(scratch)  # the collector's code keeps a cache of a large map in the working directory
    try:
        town, outline = parse(path.name, text)
    except RefusedError as error:
        raise InputError(f"{path}: {error}.") from None
    poles = {mark.id: mark.transform.location for mark in town.get_all_landmarks_of_type(_LIGHT_TYPE)}
    lights = axes.points(np.reshape([(at.x, at.y, at.z) for at in poles.values()], (-1, 3)))
    found = LaneMap([], [], _crosswalks(town), pack(lights[np.isfinite(lights).all(axis=1)]))
    places: dict[LaneKey, int] = {}
    for number, section in enumerate(outline.sections):
        places |= _add_section(found, number, section, _trace_section(town, section))
    if not places:
        raise InputError(f"{path} has no driving lane. Check that it is the town's OpenDRIVE.")
    _connect(found, places, town)
    return msgspec.msgpack.encode(found)


def trace(path: Path) -> bytes:
    """An encoded LaneMap. It is made in a process of its own, since CARLA's parser can crash on a damaged file."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return in_own_process(partial(_trace, scratch=scratch), path.absolute())
        except WorkerDiedError:
            raise InputError(f"CARLA's parser failed on {path}. Check that it is the town's OpenDRIVE.") from None
