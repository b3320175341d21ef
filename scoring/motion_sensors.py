"""Whether a route's radars, IMUs and GNSS agree with its poses.

Each check asks what most frames say, since a real vehicle bounces. One frame is faulted only for the impossible.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from routestore.frames import projection
from routestore.frames.decoding import Detections
from routestore.frames.labels import GRAVITY_MPS2, BoxLabel, GnssReading, ImuReading
from routestore.frames.rig import RigGnss, RigImu, RigRadar
from scoring.motion import EgoTrack, Floats, Mask

_MIN_FRAMES = 8
_EARTH_RADIUS_M = 6_378_137
_MAX_COMPASS_ERROR_RAD = math.radians(3)
_TURNING_RAD_PER_S, _SPEEDING_MPS2 = 0.15, 1.5
_MAX_MPS, _MAX_MPS2 = 200.0, 5000.0
_LABELLED_M = 50.0  # every actor that a nearer detection can lie on has a box
_BOX_MARGIN_M = 1.0

Fault = tuple[str, int]  # a message, and the frame that has it


def _most(wrong: Mask, judged: Mask, frames: Sequence[int], message: str) -> Iterator[Fault]:
    if (wrong & judged).sum() >= max(_MIN_FRAMES, judged.sum() / 2):
        yield from ((message, frames[index]) for index in np.flatnonzero(wrong & judged).tolist())


def _differs(measured: Floats, expected: Floats, share: float) -> Mask:
    return np.asarray(np.abs(measured - expected) > share * np.abs(expected))


def imu_faults(imu: RigImu, files: Sequence[Sequence[ImuReading]], track: EgoTrack) -> Iterator[Fault]:
    """`files` holds the readings of every frame, equally many in each."""
    axes, frames = projection.to_ego(imu.mount)[:3, :3], range(len(files))
    felt = np.array([[reading.accelerometer for reading in file] for file in files]) @ axes.T  # in the ego's axes
    spin = np.array([[reading.gyroscope for reading in file] for file in files]) @ axes.T
    for frame in np.flatnonzero(np.abs(felt).max(axis=(1, 2)) > _MAX_MPS2).tolist():
        yield "the acceleration is impossible", frame
    compass = np.array([file[-1].compass for file in files]) - math.radians(90 + imu.yaw)
    off = np.abs(np.angle(np.exp(1j * compass) / track.facing)) > _MAX_COMPASS_ERROR_RAD
    yield from _most(off, np.ones_like(off), frames, "the compass is not the car's heading")
    weightless = _differs(felt[:, :, 2].mean(axis=1), np.full(len(files), GRAVITY_MPS2), 0.5)
    yield from _most(weightless, np.ones_like(off), frames, "the accelerometer does not feel gravity")
    turn = np.angle(track.facing[1:] / track.facing[:-1]) / track.frame_s
    wrong = _differs(spin[1:, :, 2].mean(axis=1), turn, 0.5)
    yield from _most(wrong, np.abs(turn) > _TURNING_RAD_PER_S, frames[1:], "the gyroscope is not the car's turning")
    gain = np.diff(track.speed) / track.frame_s
    forward = felt[1:, :, 0].mean(axis=1) - GRAVITY_MPS2 * track.matrix[1:, 2, 0]
    judged = track.moving & (np.abs(gain) > _SPEEDING_MPS2)
    yield from _most(_differs(forward, gain, 0.9), judged, frames[1:], "the accelerometer is not the change of speed")


def gnss_faults(gnss: RigGnss, files: Sequence[Sequence[GnssReading]], track: EgoTrack) -> Iterator[Fault]:
    """Only distances are compared, since releases differ in which way the latitude runs."""
    latitude, longitude = np.radians([(file[-1].latitude, file[-1].longitude) for file in files]).T
    moved_m = _EARTH_RADIUS_M * np.hypot(np.diff(latitude), np.diff(longitude) * np.cos(latitude[1:]))
    places = track.matrix[:, :2] @ (gnss.x, gnss.y, gnss.z, 1.0)
    wrong = _differs(moved_m, np.linalg.norm(np.diff(places, axis=0), axis=1), 0.2)
    yield from _most(wrong, track.moving, range(1, len(files)), "the fixes do not move as far as the car")


def circles(boxes: Sequence[BoxLabel]) -> Floats:
    """Rows of x, y and radius, around the boxes that may move."""
    moving = (box for box in boxes if box.kind in ("car", "ego_car", "walker"))
    return np.array([(*box.position[:2], math.hypot(*box.extent[:2])) for box in moving]).reshape(-1, 3)


class RadarCheck:
    """Takes one radar's scans in order. What is no actor stands still, so it must come at the ego's own speed."""

    def __init__(self, radar: RigRadar, track: EgoTrack | None, actors: Mapping[int, Floats]) -> None:
        self._radar, self._track, self._actors = radar, track, actors
        self._wrong: dict[int, bool] = {}
        self._scans = self._detections = 0

    def add(self, frame: int, detections: Detections) -> str | None:
        """Returns what is impossible about the scan."""
        radar, track = self._radar, self._track
        self._scans, self._detections = self._scans + 1, self._detections + len(detections)
        velocity, azimuth, altitude, depth = detections.T
        half_width, half_height = np.radians([radar.horizontal_fov_deg, radar.vertical_fov_deg]) / 2
        if (np.abs(azimuth) > half_width + 0.02).any() or (np.abs(altitude) > half_height + 0.02).any():
            return "a detection lies outside the radar's field of view"
        # A server's range counts along the radar's axis.
        if ((depth < 0) | (depth * np.cos(azimuth) * np.cos(altitude) > 1.02 * radar.range_m + 0.5)).any():
            return "a detection lies beyond the radar's range"
        if (np.abs(velocity) > _MAX_MPS).any():
            return "a detection has an impossible velocity"
        if track and frame and track.moving[frame - 1] and frame in self._actors:
            self._compare(frame, detections[(depth > 0.1) & (depth < _LABELLED_M)], track)
        return None

    def _compare(self, frame: int, detections: Detections, track: EgoTrack) -> None:
        if abs(np.angle(track.facing[frame] / track.facing[frame - 1])) > _TURNING_RAD_PER_S * track.frame_s:
            return
        x, y, _ = projection.radar_points(self._radar, detections)
        actors = self._actors[frame]
        is_still = (np.hypot(x - actors[:, :1], y - actors[:, 1:2]) > actors[:, 2:] + _BOX_MARGIN_M).all(axis=0)
        expected = -track.speed[frame] * (x - self._radar.x) / detections[:, 3]
        judged = is_still & (np.abs(expected) > 1)
        if judged.any():
            self._wrong[frame] = bool(_differs(detections[:, 0].astype(float), expected, 0.5)[judged].mean() > 0.5)

    def faults(self) -> Iterator[Fault]:
        radar, wrong = self._radar, np.array(list(self._wrong.values()), bool)
        yield from _most(wrong, np.ones_like(wrong), list(self._wrong), "still things do not come at the car's speed")
        down_rad = math.radians(radar.vertical_fov_deg / 4 - radar.pitch)
        sees_road = radar.z > 0 and abs(radar.roll) < 10 and radar.range_m * math.sin(down_rad) > 2 * radar.z
        if sees_road and not self._detections and self._scans >= _MIN_FRAMES:
            yield from (("the radar points at the road, and never detects anything", at) for at in range(self._scans))
