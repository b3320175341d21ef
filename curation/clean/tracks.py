"""Removes places on Earth from poses and transforms: each track starts at its own origin, or else is left out.

A frame's origin moves to where the first track in it starts. Other tracks in that frame move with it, so that they keep
their places relative to each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from curation.clean.clocks import Values
from curation.clean.known_types import Poses
from curation.clean.motion import MAX_SPEED_MPS, rotated
from curation.clean.privacy import allow_list, names, places
from curation.clean.scans import ScanWriter
from curation.clean.streams import TopicStream
from routestore.display.text import count

_POINT_COLUMNS = (("points.x", "points.y"), ("tracks.position.x", "tracks.position.y"))
_LISTS_OF_NUMBERS = (pa.list_(pa.float32()), pa.list_(pa.float64()))
_EARTH_RADIUS_M = (6.33e6, 6.42e6)
_GRAVITY_MPS2 = (9.7, 9.9)  # in a simulator, an IMU may measure it without noise
_MAX_MOUNT_M = 30  # a transform within these two limits is a sensor's mount
_MAX_MOUNT_MOTION_M = 1
_MAX_RELATIVE_M = 300  # of a position in a frame of the vehicle
_MAX_NEARBY_M = 200  # a track that starts farther from the frame's first one is not in the same coordinates
_MIN_JUMP_M = 50  # beyond what the vehicle can drive in that time
_MAX_STEP_S = 10


class _PoseTable:
    """All poses of one stream, flat: a message may hold many."""

    def __init__(self, stream: TopicStream, layout: Poses) -> None:
        self.stream, self.layout = stream, layout
        first = stream.spool.array(layout.positions[0]).combine_chunks()
        self._offsets = first.offsets if pa.types.is_list(first.type) else None
        rows = stream.readable if self._offsets is None else np.repeat(stream.readable, np.diff(self._offsets))
        self.times = stream.timing.times[rows]
        self.positions = self.numbers(layout.positions)
        self.rotations = self.numbers(layout.rotations) if layout.links else None

    def _flat(self, name: str) -> pa.Array:
        values = self.stream.spool.array(name).combine_chunks()
        return values if self._offsets is None else values.flatten()

    def numbers(self, columns: Sequence[str]) -> Values:
        return np.stack([self._flat(name).to_numpy(zero_copy_only=False) for name in columns], axis=1, dtype=float)

    def _coded(self, name: str) -> tuple[list[str], NDArray[np.int64]]:
        if not any(column.name == name for column in self.stream.spool.columns):
            return [""], np.zeros(len(self.times), np.int64)
        coded = self._flat(name).fill_null("").dictionary_encode()
        return [frame.lstrip("/") for frame in coded.dictionary.to_pylist()], coded.indices.to_numpy().astype(np.int64)

    def tracks(self) -> list["_PoseTrack"]:
        (frames, frame), (children, child) = self._coded(self.layout.frame), self._coded(self.layout.child)
        pairs = frame * len(children) + child
        order = np.flatnonzero(np.isfinite(self.positions).any(axis=1))
        order = order[np.lexsort((self.times[order], pairs[order]))]
        groups = np.split(order, np.flatnonzero(np.diff(pairs[order])) + 1) if len(order) else []
        return [_PoseTrack(self, rows, frames[frame[rows[0]]], children[child[rows[0]]]) for rows in groups]

    def publish(self, columns: Sequence[str], values: Values) -> None:
        for name, column in zip(columns, values.T, strict=True):
            flat = pa.array(np.ascontiguousarray(column))
            self.stream.computed[name] = (
                flat if self._offsets is None else pa.ListArray.from_arrays(self._offsets, flat)
            )


@dataclass
class _PoseTrack:
    """The poses of one child frame in one frame, in the order of time."""

    table: _PoseTable
    rows: NDArray[np.int64]
    frame: str
    child: str

    @property
    def link(self) -> bool:
        return self.table.layout.links

    @property
    def positions(self) -> Values:
        return np.nan_to_num(self.table.positions[self.rows], posinf=0, neginf=0)

    def max_distance_m(self) -> float:
        return float(np.linalg.norm(self.positions, axis=1).max())

    def is_geocentric(self) -> bool:
        """Whether its origin is the Earth's centre. Then its rotation alone shows latitude and longitude."""
        positions = self.positions
        radii = np.linalg.norm(positions, axis=1)
        like_utm = (np.abs(positions[:, 2]) < 9000) & (np.abs(positions[:, :2]).min(axis=1) < 9e5)
        return bool(np.any((radii > _EARTH_RADIUS_M[0]) & (radii < _EARTH_RADIUS_M[1]) & ~like_utm))

    def is_on_earth(self) -> bool:
        return names.is_earth_frame(self.frame) or names.is_earth_frame(self.child) or self.is_geocentric()

    def shows_world_frame(self) -> bool:
        """Whether it shows that its frame stands still in the world."""
        if names.is_body_frame(self.frame):
            return False
        mount = self.max_distance_m() <= _MAX_MOUNT_M and np.ptp(self.positions, axis=0).max() <= _MAX_MOUNT_MOTION_M
        return not (self.link and mount) or names.is_world_frame(self.frame)


class _Origins:
    def __init__(self) -> None:
        self._first: dict[str, tuple[Values, Values, Values]] = {}  # by frame: times, positions and their origins

    def _at(self, frame: str, times: Values) -> tuple[Values, Values]:
        known_times, positions, origins = self._first[frame]
        rows = (np.searchsorted(known_times, times, "right") - 1).clip(0)
        return positions[rows], origins[rows]

    def move(self, track: _PoseTrack) -> int:
        """Returns the number of jumps that were taken out. A jump may lead from a local start to map coordinates."""
        table, positions = track.table, track.positions
        times = table.times[track.rows] / 1e9
        start = positions[0]
        if table.rotations is not None and track.child in self._first:  # the child's origin has moved too
            vehicle, origins = self._at(track.child, times)
            rotations = table.rotations[track.rows]
            start = positions[0] + rotated(vehicle[:1], rotations[:1])[0]
            positions = positions + rotated(origins, rotations)
        origin, degrees = positions[0], places.may_be_degrees(positions)
        if track.frame in self._first:
            vehicle, origins = self._at(track.frame, times[:1])
            either_in_degrees = degrees or places.may_be_degrees(self._first[track.frame][1])
            if np.linalg.norm(start - vehicle[0]) <= (places.MAX_SPAN_DEGREES if either_in_degrees else _MAX_NEARBY_M):
                origin = origins[0]
        steps = np.diff(positions, axis=0, prepend=positions[:1])
        seconds = np.diff(times, prepend=times[0]).clip(0, _MAX_STEP_S)
        jumps = np.linalg.norm(steps, axis=1) > _MIN_JUMP_M + MAX_SPEED_MPS * seconds
        if degrees:
            jumps |= np.linalg.norm(steps[:, :2], axis=1) > 1
        origins = origin + np.cumsum(steps * jumps[:, None], axis=0)
        self._first.setdefault(track.frame, (times, positions, origins))
        table.positions[track.rows] = np.where(np.isfinite(table.positions[track.rows]), positions - origins, np.nan)
        return int(jumps.sum())


def _leave_out(stream: TopicStream, prefixes: tuple[str, ...]) -> None:
    for column in stream.public():
        if column.name.startswith(prefixes) and not stream.policy.kept(column.name):
            stream.left_out[column.name] = allow_list.POSITION


def _table(stream: TopicStream) -> _PoseTable | None:
    if not (layout := stream.poses) or stream.error:
        return None
    try:
        return _PoseTable(stream, layout)
    except (KeyError, ValueError, TypeError, AttributeError):  # the bag defines the type in another way
        _leave_out(stream, (layout.position, layout.rotation))
        return None


def _parents(tracks: Sequence[_PoseTrack], world: set[str]) -> set[str]:
    """World frames, and the frames above them in the tree of transforms."""
    found = world | {track.child for track in tracks if names.is_world_frame(track.child)}
    links = [track for track in tracks if track.link and not names.is_body_frame(track.frame)]
    while more := {track.frame for track in links if track.child in found} - found:
        found |= more
    return found


def _remove_from_track(track: _PoseTrack, world: set[str], origins: _Origins, *, into_world: bool) -> None:
    table, stream = track.table, track.table.stream
    # Only the correction of odometry is known to join two local frames. Any other may be a place on Earth.
    correction = track.frame in world and names.has_word(track.child, "odom odometry")
    far = track.frame not in world and track.max_distance_m() > (
        _MAX_MOUNT_M if places.may_be_degrees(track.positions) else _MAX_RELATIVE_M
    )
    relative = names.is_body_frame(track.frame) and stream.kind != "odometry" and not far  # relative to the vehicle
    if table.rotations is not None and (track.is_on_earth() or far or (into_world and not correction)):
        table.positions[track.rows] = table.rotations[track.rows] = np.nan
        stream.note_change(allow_list.LINKS, table.layout.columns)
    elif track.is_on_earth():  # along the Earth's axes, a twist and a covariance tell which way is up
        _leave_out(
            stream, ("pose.", "twist.") if track.is_geocentric() else (table.layout.position, table.layout.rotation)
        )
    elif track.frame in world or not (track.link or relative):
        before = track.positions
        if jumps := origins.move(track):
            stream.findings.append(f"its position jumps {count(jumps, 'time')}. It is written without the jumps.")
        if not np.array_equal(before, track.positions):
            stream.note_change(allow_list.SHIFTED, table.layout.positions)


def _holds_places(stream: TopicStream) -> bool:
    """For a lidar or radar whose points are columns of its table."""
    lists = {each.name for each in stream.spool.columns if each.type in _LISTS_OF_NUMBERS}
    columns = next((pair for pair in _POINT_COLUMNS if lists.issuperset(pair)), ())
    extent = places.PointExtent()
    for batch in stream.spool.batches(columns):
        axes = [column.flatten().to_numpy(zero_copy_only=False) for column in batch.columns]
        points = np.stack(axes, axis=1, dtype=float)
        if places.beyond_sensor_range(np.linalg.norm(points, axis=1)):
            return True
        extent.add(points)
    return extent.may_be_degrees


def _remove_from_sensor(stream: TopicStream, world: set[str]) -> None:
    """Leaves out points in a world frame, and vectors along the Earth's axes: gravity there shows the place."""
    if isinstance(stream.media, ScanWriter):
        stream.media.release(world)
        stream.note_media(stream.media)
    elif stream.policy.known and not (stream.media or stream.poses):
        frames = [frame.lstrip("/") for frame, _ in stream.frames]
        in_world = any(frame in world or names.is_world_frame(frame) for frame in frames)
        has_places = stream.kind in ("lidar", "radar") and (in_world or _holds_places(stream))
        if has_places or any(map(names.is_earth_frame, frames)):
            _leave_out(stream, tuple(each.name for each in stream.public() if not each.name.startswith("header.")))


def _filled(stream: TopicStream, name: str) -> tuple[Values, Values]:
    """Its values and their seconds, without the zeros and NaNs that stand for no fix."""
    values = stream.recorded(name)
    rows = np.isfinite(values) & (values != 0)
    return values[rows], stream.times()[rows] / 1e9


def _remove_degrees(streams: Sequence[TopicStream]) -> None:
    """A driver may put latitude and longitude into a general type, such as a bare number, a twist or an IMU's."""
    receivers = (each for each in streams if each.kind == "gnss" and each.has("latitude", "longitude"))
    fixes = [known for each in receivers for name in ("latitude", "longitude") if len(known := _filled(each, name)[0])]
    for stream in streams:
        general = stream.kind == "imu" or (stream.policy.known and stream.policy.known.topic_words)
        for name in (each.name for each in stream.spool.columns if general and pa.types.is_floating(each.type)):
            values, seconds = _filled(stream, name)
            if not len(values) or stream.policy.kept(name) or not stream.has(name):
                continue
            gravity = stream.kind == "imu" and _GRAVITY_MPS2[0] < abs(values[0]) < _GRAVITY_MPS2[1]
            creeps = places.creeps_like_degrees(values, seconds) and not gravity
            if creeps or any(places.follows(values, degrees) for degrees in fixes):
                stream.left_out[name] = allow_list.DEGREES


def remove_places(streams: Sequence[TopicStream]) -> None:
    """The vehicle's own odometry comes first in `streams`. Positions that the user has named stay as they are."""
    tables = list(filter(None, map(_table, streams)))
    tracks = [track for table in tables for track in table.tracks()]
    world = {track.frame for track in tracks if track.shows_world_frame()} - {""}
    origins, parents = _Origins(), _parents(tracks, world)
    # A link into a frame comes after the tracks in that frame, whose origin it needs.
    for track in sorted(tracks, key=lambda track: (track.link, track.child in world)):
        _remove_from_track(track, world, origins, into_world=track.child in parents)
    for table in tables:
        stream = table.stream
        named = {name for name in table.layout.columns if stream.policy.kept(name)}
        if stream.changed:
            table.publish(table.layout.positions, table.positions)
        if table.rotations is not None and allow_list.LINKS in stream.changed:
            table.publish(table.layout.rotations, table.rotations)
        for name in named:
            stream.computed.pop(name, None)
        public = {column.name for column in stream.public()} - named
        stream.changed = {what: fields & public for what, fields in stream.changed.items() if fields & public}
    for stream in streams:
        _remove_from_sensor(stream, world)
    _remove_degrees(streams)
