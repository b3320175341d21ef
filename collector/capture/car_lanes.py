"""The lane fields of the cars in `boxes`: where on the map each one is, and where that is from the ego's lane."""

from typing import NamedTuple

import carla

from collector.capture.surroundings import LIGHT
from collector.geometry import facing, flat
from collector.navigation.roads import LEFT, RIGHT, kerb_side
from collector.navigation.stop_lines import lane_id
from routestore.evidence import LaneId
from routestore.frames.labels import BoxLabel

_LONGEST_STEP_M, _SHORTEST_STEP_M = 64.0, 0.5
_MAX_STEPS = 400
_LIGHT_REACH_M = 30.0
_CUT_IN_REACH_M = 40.0
_CUT_IN_SIDEWAYS_MPS = 0.4
_OFF_CENTRE_M = 0.5  # a car that is nearer to the middle of the ego's lane has finished cutting in


class Successors(NamedTuple):
    """What follows the road of a lane."""

    waypoints: list[carla.Waypoint]
    road_ids: list[int]
    junction_id: int  # -1 for none


def pose_of(box: BoxLabel) -> tuple[carla.Location, complex]:
    """Its place and heading in the world."""
    assert box.matrix
    x, y, z, _ = box.matrix
    return carla.Location(x[3], y[3], z[3]), complex(x[0], y[0])


def _end_of_road(waypoint: carla.Waypoint) -> carla.Waypoint:
    """A step that leaves the road is halved, so a long road takes few of them."""
    step_m = _LONGEST_STEP_M
    for _ in range(_MAX_STEPS):
        ahead = next(iter(waypoint.next(step_m)), None)
        # A step can also lead round a block or a ring and back onto this road, which shows as a leap in s.
        if ahead and ahead.road_id == waypoint.road_id and abs(abs(ahead.s - waypoint.s) - step_m) < 0.1:
            waypoint = ahead
        elif (step_m := step_m / 2) < _SHORTEST_STEP_M:
            break
    return waypoint


class LaneFinder:
    """Asks the client's own copy of the map, and never the server."""

    def __init__(self, town: carla.Map) -> None:
        self._town = town
        self._successors: dict[tuple[int, int, int], Successors] = {}
        self._stop_lines: dict[complex, LaneId] = {}

    def of_car(self, here: carla.Location, other_types: int = carla.LaneType.Any) -> carla.Waypoint:
        """The driving lane that it stands in, or else the nearest lane of the other types.

        The nearest lane of any type would put a car at the edge of its lane on the narrow strip beside it.
        """
        lane = self._town.get_waypoint(here)
        if abs(flat(lane.transform.location) - flat(here)) <= lane.lane_width / 2:
            return lane
        other = self._town.get_waypoint(here, lane_type=other_types)
        is_nearer = other and here.distance(other.transform.location) < here.distance(lane.transform.location)
        return other if is_nearer else lane

    def of_ego(self, here: carla.Location) -> carla.Waypoint:
        return self.of_car(here, carla.LaneType.Parking)

    def of_stop_line(self, line: BoxLabel) -> LaneId:
        here, heading = pose_of(line)
        before = flat(here) - heading  # the line itself may count as part of the junction
        if before not in self._stop_lines:
            self._stop_lines[before] = lane_id(self.of_car(carla.Location(before.real, before.imag, here.z)))
        return self._stop_lines[before]

    def successors(self, waypoint: carla.Waypoint) -> Successors:
        key = waypoint.road_id, waypoint.section_id, waypoint.lane_id
        if key not in self._successors:
            onward = _end_of_road(waypoint).next(2 * _SHORTEST_STEP_M)
            roads = list(dict.fromkeys(each.road_id for each in onward))
            self._successors[key] = Successors(onward, roads, onward[0].junction_id if onward else -1)
        return self._successors[key]


def _lanes_apart(own_id: int, other_id: int, not_counted: set[int]) -> int:
    """Positive if the other lane has the higher id. There is no lane 0."""
    low, high = sorted((own_id, other_id))
    apart = len(set(range(low + 1, high)) - not_counted - {0}) + (low != high)
    return apart if other_id > own_id else -apart


def _cuts_in(car: BoxLabel, lane: carla.Waypoint) -> bool:
    """Whether it is ahead, and moves sideways into the ego's lane."""
    side = car.lane_relative_to_ego
    if not car.same_direction_as_ego or side not in (LEFT, 0, RIGHT) or not 0 < car.position[0] < _CUT_IN_REACH_M:
        return False
    here, heading = pose_of(car)
    middle = lane.transform
    along = facing(middle.rotation)
    right_m, right_mps = ((flat(here) - flat(middle.location)) / along).imag, (car.speed or 0) * (heading / along).imag
    if side == 0 and abs(right_m) < _OFF_CENTRE_M:
        return False
    is_on_right = (side or right_m) > 0
    return (-right_mps if is_on_right else right_mps) > _CUT_IN_SIDEWAYS_MPS


def add(boxes: list[BoxLabel], lanes: LaneFinder, own: carla.Waypoint, beside: list[carla.Waypoint]) -> None:
    """`own` is the lane of the ego, whose box comes first, and `beside` are the other lanes of its road."""
    cars = [box for box in boxes if box.kind == "car"]
    if not cars:
        return
    lights = {lanes.of_stop_line(box): box for box in boxes if box.kind == LIGHT}
    not_counted = {lane.lane_id for lane in beside if lane.lane_type != carla.LaneType.Driving}
    # While the ego passes in the oncoming lane, its direction and its left are still those of its own heading.
    is_wrong_way = not own.is_junction and (pose_of(boxes[0])[1] / facing(own.transform.rotation)).real < 0
    direction = -own.lane_id if is_wrong_way else own.lane_id
    side_of_higher_ids = kerb_side(own) if direction > 0 else -kerb_side(own)
    for car in cars:
        here, _ = pose_of(car)
        lane = lanes.of_car(here)
        onward = lanes.successors(lane)
        car.road_id, car.lane_id, car.lane_type_str = lane.road_id, lane.lane_id, str(lane.lane_type)
        car.is_in_junction, car.junction_id = lane.is_junction, lane.junction_id
        car.next_road_ids, car.next_junction_id = onward.road_ids, onward.junction_id
        car.same_road_as_ego = lane.road_id == own.road_id
        car.same_direction_as_ego = car.same_road_as_ego and lane.lane_id * direction > 0
        if car.same_road_as_ego:
            car.lane_relative_to_ego = side_of_higher_ids * _lanes_apart(own.lane_id, lane.lane_id, not_counted)
        # In a junction, lanes overlap, so the nearest one says nothing of where a car is going.
        car.vehicle_cuts_in = not (is_wrong_way or lane.is_junction) and _cuts_in(car, lane)
        light = lights.get(lane_id(lane))
        if light and here.distance(pose_of(light)[0]) < _LIGHT_REACH_M:
            car.traffic_light_state = str(light.state)
