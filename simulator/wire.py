"""The numbers and binary layouts of CARLA's protocol. Everything is little-endian and packed."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

Record = list[Any]
"""A msgpack array: one of CARLA's records, with its fields in order."""

MARKER = "static.prop.routewarden_standin"
EPISODE_STATE_TYPE = {"0.9.15": 16, "0.9.16": 17, "0.10.0": 16}

MESSAGE_HEAD = struct.Struct("<IQQd6f")  # bytes that follow, sensor type, frame, seconds, pose
EPISODE_HEAD = struct.Struct("<Qdf3iI")  # episode, platform time, step, map origin, flags
IMAGE_HEAD = struct.Struct("<IIf")  # width, height, field of view
PLAIN_ACTOR = struct.Struct("<IB6f90x")  # id, state, pose

# The last 54 of an actor's 119 bytes are a union, so the fields of vehicles, walkers and signals overlap.
_ACTOR_FIELDS = {
    "id": ("<u4", 0), "state": ("u1", 4), "pose": ("(6,)<f4", 5), "motion": ("(9,)<f4", 29),
    "pedals": ("(3,)<f4", 65), "switches": ("(3,)u1", 77), "gear": ("<i4", 80), "speed_limit": ("<f4", 84),
    "light_state": ("u1", 88), "at_light": ("u1", 89), "light_id": ("<u4", 90),
    "walk": ("(4,)<f4", 65),
    "sign_id": ("S32", 65), "times": ("(3,)<f4", 97), "elapsed": ("<f4", 109), "pole": ("<u4", 113),
    "frozen": ("u1", 117), "phase": ("u1", 118),
}  # fmt: skip
ACTOR_STATE = np.dtype(
    {
        "names": list(_ACTOR_FIELDS),
        "formats": [layout for layout, _ in _ACTOR_FIELDS.values()],
        "offsets": [offset for _, offset in _ACTOR_FIELDS.values()],
        "itemsize": 119,
    }
)
RED, YELLOW, GREEN = 0, 1, 2
ACTIVE, DORMANT = 1, 2


class Label(IntEnum):
    """Semantic tags. Lower-cased, their names end the type id of scenery, as in `static.fence`."""

    ROAD = 1
    SIDEWALK = 2
    BUILDING = 3
    FENCE = 5
    POLE = 6
    TRAFFIC_LIGHT = 7
    TRAFFIC_SIGN = 8
    VEGETATION = 9
    TERRAIN = 10
    SKY = 11
    PEDESTRIAN = 12
    CAR = 14
    TRUCK = 15
    MOTORCYCLE = 18
    BICYCLE = 19
    DYNAMIC = 21
    ROAD_LINE = 24
    BRIDGE = 26
    GUARDRAIL = 28
    ANY = 255


def message_head(sensor_type: int, frame: int, seconds: float, pose: Sequence[float], payload_bytes: int) -> bytes:
    return MESSAGE_HEAD.pack(MESSAGE_HEAD.size - 4 + payload_bytes, sensor_type, frame, seconds, *pose)


def box_record(box: Sequence[float], actor_id: int = 0) -> Record:
    """CARLA's BoundingBox for centre, half sizes and yaw in radians."""
    return [list(box[:3]), list(box[3:6]), [0.0, float(np.degrees(box[6])), 0.0], actor_id]
