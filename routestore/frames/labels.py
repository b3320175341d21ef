"""The labels in `measurements/` and `boxes/`. The collector writes these structs, and every reader gets them back.

The fields are stored in the order in which they stand here. docs/dataset.md says what each means. A field with a
default is optional, since other tools' routes may lack it. The bounds hold for reading only.
"""

import math
from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct, field

GRAVITY_MPS2 = 9.81  # what a server's IMU feels at rest
ROUTE_START_M = 2.5  # how far ahead of the ego `route` and `route_original` begin


class Command(IntEnum):
    """The leaderboard's numbers for `command` and `next_command`."""

    LEFT = 1
    RIGHT = 2
    STRAIGHT = 3
    FOLLOW = 4
    CHANGE_LEFT = 5
    CHANGE_RIGHT = 6


Metres = Annotated[float, Meta(ge=-1e6, le=1e6)]
Point2 = tuple[Metres, Metres]
Point3 = tuple[Metres, Metres, Metres]
MatrixRow = tuple[Metres, Metres, Metres, Metres]
Polyline = Annotated[list[Point2], Meta(min_length=2, max_length=10_000)]
CommandNumber = Annotated[int, Meta(ge=min(Command).value, le=max(Command).value)]
Flag = bool | Annotated[float, Meta(ge=0, le=1)]


class Measurement(Struct, frozen=True, kw_only=True, gc=False):
    """A file of `measurements/`. The required fields are those that some loader needs."""

    pos_global: Point2
    theta: Annotated[float, Meta(ge=-2 * math.pi, le=2 * math.pi)]
    ego_matrix: tuple[MatrixRow, MatrixRow, MatrixRow, MatrixRow]
    speed: Annotated[float, Meta(ge=-10, le=100)]  # some collectors give it a sign
    target_speed: Annotated[float, Meta(ge=0, le=100)]
    speed_limit: float | None = None
    target_point: Point2
    target_point_next: Point2
    command: CommandNumber
    next_command: CommandNumber
    route: Polyline
    route_original: Polyline
    changed_route: bool | None = None
    aim_wp: Point2
    angle: Annotated[float, Meta(ge=-2.001, le=2.001)]
    steer: Annotated[float, Meta(ge=-1, le=1)]
    throttle: Annotated[float, Meta(ge=0, le=1)]
    brake: Flag
    control_brake: bool | None = None
    junction: Flag
    augmentation_translation: Annotated[float, Meta(ge=-10, le=10)]
    augmentation_rotation: Annotated[float, Meta(ge=-180, le=180)]
    light_hazard: Flag
    stop_sign_hazard: Flag
    vehicle_hazard: bool | None = None
    vehicle_affecting_id: int | None = None
    walker_hazard: bool | None = None
    walker_affecting_id: int | None = None
    stop_sign_close: bool | None = None
    walker_close: bool | None = None
    walker_close_id: int | None = None
    speed_reduced_by_obj_type: str | None = None
    speed_reduced_by_obj_id: int | None = None
    speed_reduced_by_obj_distance: float | None = None


class EgoState(Struct, frozen=True, gc=False):
    """A part of `Measurement`, without the expert's decisions. It can be read from a route that the gate refuses."""

    pos_global: Point2
    speed: Metres
    theta: float = 0.0
    speed_limit: float | None = None
    command: int = 0
    route_original: tuple[tuple[float, float], ...] = ()
    junction: bool | float = False


class BoxLabel(Struct, kw_only=True, omit_defaults=True, gc=False):
    """An actor or a stop line in `boxes/`. Its position is that of the actor's origin, in the ego frame."""

    kind: str = field(name="class")
    id: int | None = None
    type_id: str | None = None
    extent: Point3  # half sizes
    role_name: str | None = None
    base_type: str | None = None
    number_of_wheels: str | int | None = None
    gender: str | None = None
    age: str | None = None
    mesh_path: str | None = None
    color_rgb: list[int] | None = None
    extent_estimated: bool = False
    speed: float | None = None
    brake: float | None = None
    steer: float | None = None
    throttle: float | None = None
    affects_ego: bool | None = None
    state: str | int | None = None  # PDM-Lite gives some classes a number
    position: Point3
    yaw: Annotated[float, Meta(ge=-4 * math.pi, le=4 * math.pi)]
    distance: float | None = None
    matrix: list[list[float]] | None = None
    num_points: int | None = None
    centre: Point3 | None = None  # of the box, in the ego frame
    velocity: Point3 | None = None  # in the world frame
    visibility: Annotated[float, Meta(ge=0, le=1)] | None = None
    pole: Point3 | None = None  # of the light that affects the ego, in the ego frame
    # The rest is a car's, under the names that SimLingo's language generators read.
    color_name: str | None = None
    road_id: int | None = None
    lane_id: int | None = None
    lane_type_str: str | None = None
    is_in_junction: bool | None = None
    junction_id: int | None = None
    next_junction_id: int | None = None
    next_road_ids: list[int] | None = None
    same_road_as_ego: bool | None = None
    same_direction_as_ego: bool | None = None
    lane_relative_to_ego: int | None = None
    vehicle_cuts_in: bool | None = None
    traffic_light_state: str | None = None


class ImuReading(Struct, frozen=True, gc=False):
    """One tick, in the sensor's own frame."""

    accelerometer: Point3  # m/s2, with gravity
    gyroscope: Point3  # rad/s
    compass: Annotated[float, Meta(ge=0, le=6.3)]  # radians, clockwise from north, which is the world's -y


class GnssReading(Struct, frozen=True, gc=False):
    """One tick, as the server sent it."""

    latitude: Annotated[float, Meta(ge=-90, le=90)]
    longitude: Annotated[float, Meta(ge=-360, le=360)]
    altitude: Metres


PLACEMENT_FIELDS = frozenset({"position", "extent", "yaw"})
REQUIRED_BOX_FIELDS = {  # by class: those that the loaders read
    "car": PLACEMENT_FIELDS | {"speed", "brake"},
    "walker": PLACEMENT_FIELDS | {"speed"},
    "traffic_light": PLACEMENT_FIELDS | {"state", "affects_ego"},
    "stop_sign": PLACEMENT_FIELDS | {"affects_ego"},
}


class NeighbourLane(Struct, frozen=True, gc=False):
    kind: str = field(name="type:")  # the colon is SimLingo's
    width: float


class EgoInfo(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="class", tag="ego_info"):
    """The last entry of `boxes/`: the road around the ego, as SimLingo's generators read it.

    Routes of version 0.2.0 lack the fields that have a default.
    """

    id: int  # always -1; PlanT's loader reads the id of every entry
    road_id: int
    lane_id: int
    lane_type_str: str
    lane_change: int
    is_in_junction: bool
    distance_to_junction: float | None
    traffic_light_state: str
    left_lanes: list[NeighbourLane]
    parking_left: bool
    sidewalk_left: bool
    right_lanes: list[NeighbourLane]
    parking_right: bool
    sidewalk_right: bool
    ego_lane_number: int
    num_lanes_same_direction: int
    num_lanes_opposite_direction: int
    is_intersection: bool | None = None
    junction_id: int | None = None
    next_junction_id: int | None = None
    next_road_ids: list[int] | None = None
    next_next_road_ids_ego: list[int] | None = None
    left_lane_marking_type: int | None = None
    left_lane_marking_color_str: str | None = None
    right_lane_marking_type: int | None = None
    right_lane_marking_color_str: str | None = None
    bike_lane_left: bool | None = None
    bike_lane_right: bool | None = None
