"""Finds the actors that appear, vanish or jump where a camera would show it.

It compares one tick's bodies with the next one's, and shares no code with the collector's rule against such pops.
"""

import cmath
import math

from msgspec import Struct

from benchmarks.leaderboard_trace import Body
from routestore.frames.clock import TICK_S
from routestore.frames.presets import CAMERA, FRONT_CAMERA

JUMP_M = 1.0  # farther than its speed explains
UNDERGROUND_M, MAX_SLOPE = 3.0, 0.15
MIN_PIXELS = 1.0
MAX_HEIGHT_M, RIDER_HEIGHT_M = 50.0, 1.8  # a server can give a two-wheeler a box that is 500 m tall
_HALF_VIEW_DEG = FRONT_CAMERA.fov_deg / 2 + (CAMERA.twin.max_rotation if CAMERA.twin else 0)


class Pop(Struct):
    t: float
    what: str
    """`appeared`, `vanished` or `jumped`."""
    id: int
    type: str
    role: str
    distance_m: float
    bearing_deg: float
    pixels: float
    """Its height in the middle of the picture."""


class Pops:
    """For the default rig at its widest shift. Nothing counts as hidden, since real buildings stand elsewhere."""

    def __init__(self) -> None:
        self.found: list[Pop] = []
        self._before: dict[int, Body] | None = None

    def tick(self, seconds: float, ego: Body, others: list[Body]) -> list[Pop]:
        """Returns those of this tick."""
        before, now = self._before, {body.id: body for body in others}
        self._before = now
        if before is None:
            return []
        changes = [("vanished", [before[each]]) for each in before.keys() - now.keys()]
        for body in others:
            if (last := before.get(body.id)) is None:
                changes.append(("appeared", [body]))
            elif _has_jumped(last, body):
                changes.append(("jumped", [last, body]))
        new = []
        for what, bodies in changes:
            if seen := [pop for body in bodies if (pop := _seen(seconds, what, ego, body))]:
                new.append(min(seen, key=lambda pop: pop.distance_m))
        self.found += new
        return new


def is_underground(body: Body, ego: Body) -> bool:
    """Lower than any road's slope explains. Upstream keeps actors there until their scenario starts."""
    return ego.z - body.z > UNDERGROUND_M + MAX_SLOPE * abs(body.place - ego.place)


def _has_jumped(last: Body, body: Body) -> bool:
    moved_m = math.hypot(body.x - last.x, body.y - last.y, body.z - last.z)
    return moved_m > JUMP_M + TICK_S * max(last.speed, body.speed)


def _seen(seconds: float, what: str, ego: Body, body: Body) -> Pop | None:
    local = (body.place - ego.place) / cmath.rect(1, math.radians(ego.yaw)) - FRONT_CAMERA.mount.x
    distance_m, bearing_deg = max(abs(local), 0.1), math.degrees(cmath.phase(local))
    half_width_deg = math.degrees(math.atan2(max(body.size[:2]) / 2, distance_m))
    height_m = body.size[2] if body.size[2] < MAX_HEIGHT_M else RIDER_HEIGHT_M
    pixels = FRONT_CAMERA.focal_px * height_m / distance_m
    if is_underground(body, ego) or pixels < MIN_PIXELS or abs(bearing_deg) - half_width_deg > _HALF_VIEW_DEG:
        return None
    return Pop(seconds, what, body.id, body.type, body.role, round(distance_m, 1), round(bearing_deg), round(pixels, 1))
