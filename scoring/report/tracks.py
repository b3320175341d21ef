"""The parts of the report that need a route's frames: its labels, its track and its pictures."""

import base64
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import simplejpeg
from msgspec import Struct

from routestore import evidence
from routestore.frames import decoding
from routestore.frames.labels import EgoState
from routestore.frames.reader import UNREADABLE, RouteReader
from scoring.report.drives import COLLISION, DriveRow

Item = TypeVar("Item")
TrackPoints = list[tuple[float, float]]

SAMPLED_FRAMES = 60
PICTURES = 4
TURN_DEG = 20.0
TURN_REACH_M = 10.0

_LINE_POINTS = 120
_PICTURE_WIDTH = 256


class FrameSample(NamedTuple):
    weight: float  # how many of the route's frames each of these stands for
    frames: list[EgoState]


class CollisionPlaces(NamedTuple):
    line: TrackPoints
    in_turn: list[bool | None]  # for each collision of the drive; None if that cannot be told


class DriveDetail(Struct):
    track: TrackPoints
    planned: TrackPoints
    speeds: list[tuple[float, float]]  # seconds, m/s
    pictures: list[tuple[float, str]]  # seconds, a JPEG in base64
    incidents: list[tuple[str, float, float]]


def spread(items: Sequence[Item], limit: int) -> list[Item]:
    """At most `limit` items, evenly spaced from the first to the last."""
    if len(items) <= limit:
        return list(items)
    return [items[round(index * (len(items) - 1) / max(1, limit - 1))] for index in range(limit)]


def rounded(points: Sequence[Sequence[float]], limit: int = _LINE_POINTS) -> TrackPoints:
    return [(round(point[0], 1), round(point[1], 1)) for point in spread(points, limit)]


def _frames(row: DriveRow, limit: int) -> dict[int, EgoState]:
    """By number. Damaged ones are left out: finding those is the audit's job."""
    route, found = RouteReader(Path(row.folder)), {}
    for number in spread(range(row.frames), limit):
        with suppress(*UNREADABLE):
            found[number] = route.ego_state(number)
    return found


def sample(row: DriveRow) -> FrameSample:
    return FrameSample(max(1, row.frames / SAMPLED_FRAMES), list(_frames(row, SAMPLED_FRAMES).values()))


def size_bytes(row: DriveRow) -> int:
    """Of the route's files, as far as they are still there."""
    total = 0
    for folder, _, names in os.walk(row.folder):
        with suppress(OSError):
            total += sum(os.path.getsize(f"{folder}/{name}") for name in names)
    return total


def _planned(row: DriveRow) -> TrackPoints:
    try:
        return [pose[:2] for pose in evidence.read(Path(row.folder)).header.path]
    except evidence.EvidenceError:
        return []


def _in_turn(line: TrackPoints, place: tuple[float, float]) -> bool | None:
    """Whether the line changes its heading within reach of where it comes nearest to `place`."""
    points = np.array([complex(*point) for point in line])
    steps = np.diff(points)
    if not len(steps):
        return None
    along = np.cumsum(np.abs(steps))
    nearest = np.abs(points[1:] - complex(*place)).argmin()
    near = steps[(np.abs(along - along[nearest]) <= TURN_REACH_M) & (np.abs(steps) > 0.2)]
    return bool(np.ptp(np.angle(near / near[0])) > math.radians(TURN_DEG)) if len(near) > 1 else None


def collision_places(row: DriveRow) -> CollisionPlaces:
    line = _planned(row) or [frame.pos_global for frame in _frames(row, _LINE_POINTS).values()]
    hits = [incident for incident in row.incidents if incident.kind.startswith(COLLISION)]
    return CollisionPlaces(rounded(line, 40), [_in_turn(line, hit.place) if hit.place else None for hit in hits])


def _thumbnail(data: bytes) -> str:
    small = decoding.colour(data, _PICTURE_WIDTH)
    return base64.b64encode(simplejpeg.encode_jpeg(small, 70, colorsubsampling="420")).decode()


def detail(row: DriveRow) -> DriveDetail:
    route = RouteReader(Path(row.folder))
    frames, pictures = _frames(row, 2 * _LINE_POINTS), []
    if camera := route.rig.front_camera:
        for number in spread(range(row.frames), PICTURES):
            with suppress(OSError, ValueError):
                pictures.append((round(number * route.frame_s, 2), _thumbnail(route.read(camera.stream, number))))
    return DriveDetail(
        track=rounded([frame.pos_global for frame in frames.values()]),
        planned=rounded(_planned(row)),
        speeds=[(round(number * route.frame_s, 2), round(abs(frame.speed), 1)) for number, frame in frames.items()],
        pictures=pictures,
        incidents=[(kind, *place) for kind, place, _, _ in spread(row.incidents, 50) if place],
    )
