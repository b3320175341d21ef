"""Our frames as SimLingo's own agent would have written them, which is what the generators are shown.

The generators take for granted how that agent labels and how PDM-Lite drives. Where ours differ, a sentence would
come out false. docs/language.md lists the differences.
"""

import cmath
import math
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from collector.capture.surroundings import LIGHT
from collector.geometry import Box, Boxes, tangents, touching
from routestore.frames import decoding
from routestore.frames.labels import BoxLabel, EgoInfo, Measurement
from routestore.frames.reader import RouteReader
from routestore.frames.streams import BOXES

Entry = dict[str, Any]

WARNING_TRAILER = "static.prop.trafficwarning"
DETOURS = ("Accident", "ConstructionObstacle", "HazardAtSideLane", "ParkedObstacle", "VehicleOpensDoor")

_WORDED_SIDESTEPS = ("InvadingTurn", "ParkingExit", "YieldToEmergencyVehicle")
_SIDESTEP_M = 1.5  # a shift up to this stays in the lane
_CONE = "static.prop.constructioncone"
_TWO_WAYS = "TwoWays"
_HAZARD_REACHES_M = (10, 15, 20, 40)
_POLE_EXTENT = (0.3, 0.3, 2.5)
_STANDING_MPS = 0.05
_HIDDEN_WALKER = 0.3  # its visibility; so little of a walker is not noticed
_LIDAR_POINTS_PER_STERADIAN = 7500  # of SimLingo's lidar, after its drop-off
_GRASS, _NO_MARKING = 8, 10
_ROUNDING_MPS = 1e-4  # they cut a speed limit of 29.9999 km/h down to 29


class Frame(NamedTuple):
    measurement: Measurement
    boxes: list[BoxLabel]  # the ego's comes first
    road: EgoInfo

    @classmethod
    def read(cls, route: RouteReader, index: int) -> "Frame":
        *boxes, road = decoding.entries(route.read(BOXES, index))
        return cls(route.measurement(index), msgspec.convert(boxes, list[BoxLabel]), msgspec.convert(road, EgoInfo))

    @property
    def cause(self) -> BoxLabel | None:
        """What the expert slows for most."""
        wanted = self.measurement.speed_reduced_by_obj_id
        return next((box for box in self.boxes if wanted is not None and box.id == wanted), None)

    def cars_in_path(self) -> dict[int | None, float]:
        """By id, the angle in radians from the path to each car that stands on it."""
        cars = [box for box in self.boxes if box.kind == "car" and box.position[0] > 0]
        if not cars:
            return {}
        path = np.array([complex(*point) for point in self.measurement.route])
        bodies = [Box(complex(*car.position[:2]), cmath.rect(1, car.yaw), complex(*car.extent[:2])) for car in cars]
        along = tangents(path)
        hits = zip(*touching(Boxes.of(bodies), path, along, complex(0.5, self.boxes[0].extent[1])), strict=True)
        return {cars[car].id: cmath.phase(bodies[car].heading / along[at]) for car, at in hits}


def _passes_in_oncoming_lane(frame: Frame) -> bool | None:
    """None unless the ego is in its own lane, and its path ahead leaves that."""
    label, road = frame.measurement, frame.road
    path, lane = (np.array([complex(*point) for point in line]) for line in (label.route, label.route_original))
    right_m = ((path - lane) / tangents(lane)).imag
    widest_m = right_m[np.abs(right_m).argmax()]
    if abs(right_m[0]) > _SIDESTEP_M or abs(widest_m) < _SIDESTEP_M or road.is_in_junction:
        return None
    lanes_on_left = road.ego_lane_number
    lanes_on_that_side = lanes_on_left if widest_m < 0 else road.num_lanes_same_direction - 1 - lanes_on_left
    return lanes_on_that_side == 0 and road.num_lanes_opposite_direction > 0


def named_by_detour(frames: list[Frame], scenarios: list[str]) -> list[str]:
    """To the generators, `TwoWays` means that the ego passes in the oncoming lane. Ours takes any lane that is free."""
    names: list[str] = []
    for name, run in groupby(scenarios):
        count = len(list(run))
        if name.startswith(DETOURS):
            answers = map(_passes_in_oncoming_lane, frames[len(names) : len(names) + count])
            is_oncoming = next((each for each in answers if each is not None), name.endswith(_TWO_WAYS))
            names += [name.removesuffix(_TWO_WAYS) + (_TWO_WAYS if is_oncoming else "")] * count
        else:
            names += [name] * count
    return names


def without_cause(label: Measurement) -> Measurement:
    cause = dict.fromkeys(f"speed_reduced_by_obj_{part}" for part in ("type", "id", "distance"))
    return replace(label, vehicle_hazard=False, walker_hazard=False, **cause)


def measurement(frame: Frame, scenario: str) -> Measurement:
    label = frame.measurement
    if label.speed_limit:
        label = replace(label, speed_limit=label.speed_limit + _ROUNDING_MPS)
    # PDM-Lite leaves its route only for a scenario. Ours also edges past kerbs, cars and cyclists in its lane.
    shift_m = max(map(math.dist, label.route, label.route_original))
    if shift_m < _SIDESTEP_M and not scenario.startswith(_WORDED_SIDESTEPS):
        label = replace(label, route_original=label.route, changed_route=False)
    if scenario.startswith("ConstructionObstacle") and label.speed_reduced_by_obj_type == _CONE:
        # They know a construction site only by its trailer, and not by its cones.
        label = replace(label, speed_reduced_by_obj_type=WARNING_TRAILER, speed_reduced_by_obj_id=None)
    return label


def _lidar_points(box: BoxLabel) -> int:
    """The generators judge by these whether something is in the picture. The lidar also sees behind the car."""
    if box.visibility is not None and box.visibility <= (_HIDDEN_WALKER if box.kind == "walker" else 0):
        return 0
    if box.num_points is not None:
        return box.num_points
    x, y, _ = box.position
    length, width, height = box.extent
    aspect = box.yaw - math.atan2(y, x)
    area_m2 = 4 * height * (length * abs(math.sin(aspect)) + width * abs(math.cos(aspect)))
    share = float(x > 0) if box.visibility is None else box.visibility
    return round(share * _LIDAR_POINTS_PER_STERADIAN * area_m2 / max(x * x + y * y, 1.0))


def _car(box: BoxLabel) -> Entry:
    """They read each of these, and we leave out what is null."""
    is_standing = abs(box.speed or 0) < _STANDING_MPS
    return {
        "color_rgb": box.color_rgb,
        "color_name": box.color_name,
        "lane_relative_to_ego": box.lane_relative_to_ego,
        "base_type": (box.base_type or "vehicle").lower(),
        "speed": 0.0 if is_standing else box.speed,  # they know an obstacle by a speed of exactly 0
        "next_action": None if is_standing and abs(box.yaw) < math.pi / 2 else "LaneFollow",
        # They have no sentence for an oncoming car in the ego's own lane, but the one for any car in it is true.
        "same_direction_as_ego": box.same_direction_as_ego or box.lane_relative_to_ego == 0,
    }


def _road(frame: Frame) -> Entry:
    road: Entry = msgspec.to_builtins(frame.road)
    in_path = frame.cars_in_path()
    ahead = min((box for box in frame.boxes if box.id in in_path), key=lambda box: box.distance or 0, default=None)
    for reach_m in _HAZARD_REACHES_M:
        road[f"affects_ego_{reach_m}"] = ahead.id if ahead and (ahead.distance or 0) <= reach_m else None
        road[f"hazard_detected_{reach_m}"] = road[f"affects_ego_{reach_m}"] is not None
    for key in ("left_lane_marking_type", "right_lane_marking_type"):
        road[key] = _NO_MARKING if road[key] == _GRASS else road[key]
    return road


def _light_pole(frame: Frame) -> list[Entry]:
    """Outside a junction, the questions know of a light only by this entry."""
    lines = [box for box in frame.boxes if box.kind == LIGHT and box.affects_ego]
    line = min(lines, key=lambda box: box.distance or 0, default=None)
    if line is None or (pole := line.pole or line.position)[0] < 0:
        return []
    placed = {"position": pole, "yaw": line.yaw, "extent": _POLE_EXTENT, "distance": math.hypot(*pole)}
    return [{"class": "traffic_light_vqa", "state_str": line.state, "affects_ego": True, **placed}]


def boxes(frame: Frame) -> list[Entry]:
    entries: list[Entry] = []
    for box in frame.boxes:
        entry = msgspec.to_builtins(box)
        if box.kind in ("car", "walker", "static"):
            entry["num_points"] = _lidar_points(box)
        entries.append(entry | _car(box) if box.kind == "car" else entry)
        if box.type_id == WARNING_TRAILER:  # the comments find it by its id, and the questions by this class
            entries.append({key: entry[key] for key in entry.keys() - {"id"}} | {"class": "static_trafficwarning"})
    return [*entries, *_light_pole(frame), _road(frame)]
