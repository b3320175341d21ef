"""The `ego_info` entry of `boxes`: the road around the ego, as SimLingo's generators read it."""

import carla

from collector.capture import car_lanes
from collector.capture.car_lanes import LaneFinder
from collector.capture.surroundings import LIGHT
from routestore.frames.labels import BoxLabel, EgoInfo, NeighbourLane

_MAX_ROAD_M = 2000
_BEYOND_ROAD_M = 64
_MAX_LANES = 32


def _beside(own: carla.Waypoint, *, left: bool) -> list[carla.Waypoint]:
    """From the nearest lane outwards. An oncoming lane has its left and right the other way round."""
    lanes, lane = [], own
    for _ in range(_MAX_LANES):
        lane = lane.get_left_lane() if left == (lane.lane_id * own.lane_id > 0) else lane.get_right_lane()
        if lane is None:
            break
        lanes.append(lane)
    return lanes


def _described(lanes: list[carla.Waypoint]) -> list[NeighbourLane]:
    return [NeighbourLane(str(lane.lane_type), round(lane.lane_width, 4)) for lane in lanes]


def _has(lanes: list[carla.Waypoint], kind: carla.LaneType) -> bool:
    return any(lane.lane_type == kind for lane in lanes)


def _count_driving(lanes: list[carla.Waypoint], own: carla.Waypoint, *, oncoming: bool) -> int:
    driving = (lane for lane in lanes if lane.lane_type == carla.LaneType.Driving)
    return sum((lane.lane_id * own.lane_id <= 0) == oncoming for lane in driving)


def _marking(marking: carla.LaneMarking | None) -> tuple[int, str]:
    """CARLA's number for its type, and its colour."""
    if marking is None:
        return int(carla.LaneMarkingType.NONE), str(carla.LaneMarkingColor.Other)
    return int(marking.type), str(marking.color)


class EgoInfoReader:
    """It needs only the map and a frame's boxes, so it can also describe a frame that was saved earlier."""

    def __init__(self, town: carla.Map) -> None:
        self._lanes = LaneFinder(town)
        self._junction_ahead: dict[tuple[int, int], carla.Location | None] = {}

    def describe(self, boxes: list[BoxLabel]) -> EgoInfo:
        """The ego's box comes first. The cars among the others get their lane fields."""
        here, _ = car_lanes.pose_of(boxes[0])
        own = self._lanes.of_ego(here)
        left, right = _beside(own, left=True), _beside(own, left=False)
        car_lanes.add(boxes, self._lanes, own, left + right)
        lights = [(box.distance, str(box.state)) for box in boxes if box.kind == LIGHT and box.affects_ego]
        junction = here if own.is_junction else self._next_junction(own)
        onward = self._lanes.successors(own)
        beyond = (road for each in onward.waypoints for road in self._lanes.successors(each).road_ids)
        left_type, left_colour = _marking(own.left_lane_marking)
        right_type, right_colour = _marking(own.right_lane_marking)
        return EgoInfo(
            id=-1,
            road_id=own.road_id,
            lane_id=own.lane_id,
            lane_type_str=str(own.lane_type),
            lane_change=int(own.lane_change),
            is_in_junction=own.is_junction,
            distance_to_junction=None if junction is None else round(here.distance(junction), 4),
            traffic_light_state=min(lights)[1] if lights else "None",
            left_lanes=_described(left),
            parking_left=_has(left, carla.LaneType.Parking),
            sidewalk_left=_has(left, carla.LaneType.Sidewalk),
            right_lanes=_described(right),
            parking_right=_has(right, carla.LaneType.Parking),
            sidewalk_right=_has(right, carla.LaneType.Sidewalk),
            ego_lane_number=_count_driving(left, own, oncoming=False),
            num_lanes_same_direction=1 + _count_driving(left + right, own, oncoming=False),
            num_lanes_opposite_direction=_count_driving(left + right, own, oncoming=True),
            is_intersection=own.is_junction,
            junction_id=own.junction_id,
            next_junction_id=onward.junction_id,
            next_road_ids=onward.road_ids,
            next_next_road_ids_ego=list(dict.fromkeys(beyond)),
            left_lane_marking_type=left_type,
            left_lane_marking_color_str=left_colour,
            right_lane_marking_type=right_type,
            right_lane_marking_color_str=right_colour,
            bike_lane_left=_has(left, carla.LaneType.Biking),
            bike_lane_right=_has(right, carla.LaneType.Biking),
        )

    def _next_junction(self, waypoint: carla.Waypoint) -> carla.Location | None:
        """Where this lane enters a junction, if one comes at or soon after the end of its road."""
        key = waypoint.road_id, waypoint.lane_id
        if key not in self._junction_ahead:
            beyond_m = 0
            for _ in range(_MAX_ROAD_M):
                if waypoint.is_junction or beyond_m > _BEYOND_ROAD_M or not (ahead := waypoint.next(1.0)):
                    break
                waypoint = ahead[0]
                beyond_m += waypoint.road_id != key[0]
            self._junction_ahead[key] = waypoint.transform.location if waypoint.is_junction else None
        return self._junction_ahead[key]
