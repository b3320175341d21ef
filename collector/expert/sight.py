"""What the ego's camera can see past other actors, and how fast the ego may go where it sees little."""

import numpy as np

from collector.expert.forecast import STANDING_MPS
from collector.expert.limits import GENTLE_BRAKING_MPS2
from collector.expert.line import Line, reachable
from collector.geometry import Box, Floats
from collector.world.scene import Body, Scene

_EYE_BEHIND_M, _EYE_HEIGHT_M = 1.5, 2.0
_SEEN_SHARE = 0.8  # of its height: a head and shoulders are enough to notice someone
_MAX_BICYCLE_HALF_WIDTH_M = 0.6
_MIN_COVER_HEIGHT_M = 1.2  # a lower thing hides nobody
# Beside something that could hide a person: this speed, and this much more for each metre of room.
_BESIDE_COVER_MPS, _PER_METRE_OF_ROOM_MPS, _MAX_ROOM_M = 8.0, 1.5, 4.0
_TALL_M, _BESIDE_TALL_COVER_MPS = 1.7, 5.5  # no head shows over such a thing
_BEFORE_COVER_M = 14
_MIN_CAR_HALF_LENGTH_M = 1.5
_SLOW_TRAFFIC_MPS, _NOT_ACROSS_COS = 4.0, 0.5


def is_vulnerable(body: Body) -> bool:
    """A pedestrian, or someone on two wheels."""
    return body.kind == "walker" or (body.kind == "vehicle" and body.box.half_size.imag < _MAX_BICYCLE_HALF_WIDTH_M)


def _blocks(cover: Body, eye: complex, target: complex, target_height_m: float) -> bool:
    """Whether the line of sight passes through the cover's box."""
    start, way = (eye - cover.box.centre) / cover.box.heading, (target - eye) / cover.box.heading
    enters, leaves = 0.0, 1.0
    size = cover.box.half_size
    for at, step, half in ((start.real, way.real, size.real), (start.imag, way.imag, size.imag)):
        one, other = (-half - at) / (step or 1e-9), (half - at) / (step or 1e-9)
        enters, leaves = max(enters, min(one, other)), min(leaves, max(one, other))
    lowest_m = _EYE_HEIGHT_M + min((target_height_m - _EYE_HEIGHT_M) * share for share in (enters, leaves))
    return enters < leaves and lowest_m < cover.height_m


def is_hidden(body: Body, ego: Body, others: list[Body]) -> bool:
    """Whether other actors cover both of its ends and its middle, from the front camera's place."""
    eye, box = ego.box.centre - _EYE_BEHIND_M * ego.box.heading, body.box
    covers = [
        other
        for other in others
        if other.id != body.id and other.kind != "walker" and other.height_m > _MIN_COVER_HEIGHT_M
    ]
    ends = (box.centre + box.heading * box.half_size.real * end for end in (0, 1, -1))
    return all(any(_blocks(cover, eye, end, _SEEN_SHARE * body.height_m) for cover in covers) for end in ends)


class Sight:
    """Leaves out pedestrians and cyclists until the camera could have seen them. Once seen, they are remembered."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def known(self, ego: Body, bodies: list[Body]) -> list[Body]:
        for body in bodies:
            if body.id not in self._seen and not (is_vulnerable(body) and is_hidden(body, ego, bodies)):
                self._seen.add(body.id)
        return [body for body in bodies if body.id in self._seen]


def careful_speeds(scene: Scene, line: Line, covers: dict[Box, Body | None], metres: int) -> tuple[Floats, Box | None]:
    """By metre ahead, the speed from which the ego can stop for someone who steps out from behind one of the boxes.

    The box that is returned limits the speed most.
    """
    here = int(scene.station)
    points, headings = line.points[here : here + metres], line.bodies[here : here + metres]
    speeds, lowest, cover = np.full(len(points), 100.0), np.inf, None
    for box, body in covers.items():
        at = int(np.abs(points - box.centre).argmin())
        local = (box.centre - points.item(at)) / headings.item(at)
        room_m = abs(local.imag) - box.half_size.imag - scene.ego.box.half_size.imag
        if abs(local.real) < 1 and 0 < room_m < _MAX_ROOM_M:
            is_tall = body is not None and body.height_m > _TALL_M
            speed = (_BESIDE_TALL_COVER_MPS if is_tall else _BESIDE_COVER_MPS) + _PER_METRE_OF_ROOM_MPS * room_m
            speed += body.speed if body else 0.0
            first = max(at - _BEFORE_COVER_M, 0)
            speeds[first : at + 1] = np.minimum(speeds[first : at + 1], speed)
            if (square := speed**2 + 2 * GENTLE_BRAKING_MPS2 * first) < lowest:
                lowest, cover = square, box
    return reachable(speeds), cover


def covers_among(ego: Body, bodies: list[Body], parked: list[Body], scenery: list[Box]) -> dict[Box, Body | None]:
    """What a person could step out from, or what could pull out itself: all that is parked, and slow traffic."""
    found: dict[Box, Body | None] = {box: None for box in scenery if box.half_size.real > _MIN_CAR_HALF_LENGTH_M}
    found |= {body.box: body for body in parked if body.height_m > _MIN_COVER_HEIGHT_M}
    for body in bodies:
        if body.kind == "vehicle" and body.speed < ego.speed - _SLOW_TRAFFIC_MPS:
            goes_our_way = (body.box.heading / ego.box.heading).real > _NOT_ACROSS_COS
            if goes_our_way or (body.height_m > _EYE_HEIGHT_M and body.speed < STANDING_MPS):
                found[body.box] = body
    return found
