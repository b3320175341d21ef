"""The `ego_info` entry of `boxes`: the road around the ego, as SimLingo's bucket and dreamer generators read it."""

import carla

from collector.capture.encoding import Record

_LONGEST_ROAD_M = 2000
_BEYOND_ROAD_M = 64
_MOST_LANES = 32


def _beside(own: carla.Waypoint, *, left: bool) -> list[carla.Waypoint]:
    """From the nearest lane outwards. An oncoming lane has its left and right the other way round."""
    lanes, lane = [], own
    for _ in range(_MOST_LANES):
        lane = lane.get_left_lane() if left == (lane.lane_id * own.lane_id > 0) else lane.get_right_lane()
        if lane is None:
            break
        lanes.append(lane)
    return lanes


def _cross_section(own: carla.Waypoint) -> Record:
    fields: Record = {}
    same, oncoming = {}, 0
    for side in ("left", "right"):
        lanes = _beside(own, left=side == "left")
        types = [str(lane.lane_type) for lane in lanes]
        # The colon in the key is SimLingo's.
        fields[f"{side}_lanes"] = [
            {"type:": kind, "width": round(lane.lane_width, 4)} for kind, lane in zip(types, lanes, strict=True)
        ]
        fields[f"parking_{side}"], fields[f"sidewalk_{side}"] = "Parking" in types, "Sidewalk" in types
        with_ego = [lane.lane_id * own.lane_id > 0 for lane in lanes if lane.lane_type == carla.LaneType.Driving]
        same[side] = sum(with_ego)
        oncoming += len(with_ego) - same[side]
    return fields | {
        "ego_lane_number": same["left"],
        "num_lanes_same_direction": same["left"] + 1 + same["right"],
        "num_lanes_opposite_direction": oncoming,
    }


class EgoInfo:
    def __init__(self, town: carla.Map) -> None:
        self._town = town
        self._junction_ahead: dict[tuple[int, int], carla.Location | None] = {}

    def at(self, here: carla.Location, light_state: str) -> Record:
        own = self._town.get_waypoint(here)
        junction = here if own.is_junction else self._next_junction(own)
        return {
            "class": "ego_info",
            "id": -1,  # PlanT's loader reads the id of every entry
            "road_id": own.road_id,
            "lane_id": own.lane_id,
            "lane_type_str": str(own.lane_type),
            "lane_change": int(own.lane_change),
            "is_in_junction": own.is_junction,
            "distance_to_junction": None if junction is None else round(here.distance(junction), 4),
            "traffic_light_state": light_state,
            **_cross_section(own),
        }

    def _next_junction(self, waypoint: carla.Waypoint) -> carla.Location | None:
        """Where this lane enters a junction, if one comes at or soon after the end of its road."""
        key = waypoint.road_id, waypoint.lane_id
        if key not in self._junction_ahead:
            beyond_m = 0
            for _ in range(_LONGEST_ROAD_M):
                if waypoint.is_junction or beyond_m > _BEYOND_ROAD_M or not (ahead := waypoint.next(1.0)):
                    break
                waypoint = ahead[0]
                beyond_m += waypoint.road_id != key[0]
            self._junction_ahead[key] = waypoint.transform.location if waypoint.is_junction else None
        return self._junction_ahead[key]
