"""The smoke check: does a new set-up record sensible data at all?

Findings stop a run, so each needs most of the sample to agree. Bad driving, one bad file or a long wait is left to
the gate, which rejects only that route.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from routestore.frames import clock, folders
from routestore.frames.presets import FRONT_CAMERA
from routestore.frames.rig import Rig
from routestore.frames.streams import MEASUREMENTS
from routestore.records import Finding, read_record
from scoring import checks, motion
from scoring.motion import EgoTrack

UNSETTLED_FRAMES = 3  # the newest of each stream may be half written
MIN_SAMPLE = 8
MAX_SAMPLE = 400

_OF_MOTION_SENSORS = ("radar_mismatch", "imu_mismatch", "gnss_mismatch")
_GPU = "The GPU may be out of memory, or the server may be running without rendering (-nullrhi, no Vulkan driver)."
_CAUSES = {
    "black_frames": _GPU,
    "blank_frames": _GPU,
    "noise_frames": "The image buffer is probably read with the wrong layout, or after it was freed.",
    "white_frames": "Exposure or the post-process profile is probably wrong, or the GPU is out of memory.",
    "frozen_frames": "The camera has stopped rendering, is not attached to the car, or its buffer is being reused.",
    "unshifted_camera": "Mount a second, really shifted camera, or write 0 for both augmentation values.",
    "picture_size": "A camera and its twin must have one size, which is the rig's; the loaders are made for "
    f"{FRONT_CAMERA.width}x{FRONT_CAMERA.height}.",
    "empty_lidar": "The lidar's range or its points a second are probably 0.",
    "misplaced_lidar": "The points must be in the ego frame. On a large map, a sensor's own transform is relative to a "
    "moving origin, so place the points by the sensor's mount.",
    "lidar_misses_vehicles": "The cloud is probably turned or mirrored against the boxes (x forward, y right).",
    "radar_mismatch": "The server's radar is probably not the standard one. Try a packaged release of CARLA.",
    "imu_mismatch": "The server's IMU is probably not the standard one. Try a packaged release of CARLA.",
    "gnss_mismatch": "The map's geoReference is probably not in metres, or is missing.",
    "impossible_box": "extent holds half sizes in metres. The server gives an empty box for a dormant actor, and some "
    "versions a wrong one for two-wheelers.",
    "undecodable": "The collector writes this stream in another format than the loaders read.",
    "bad_field": "The collector's labels are not those that the loaders need.",
    "pose_mismatch": "theta is CARLA's yaw in radians (the compass minus 90 degrees); the matrix is ego-to-world.",
    "target_point": "Subtract pos_global and rotate by minus theta.",
    "steering": "The sign of steer is probably flipped.",
}


def _diagnosis(finding: Finding) -> Finding:
    return Finding(finding.kind, f"{finding.message}. {_CAUSES[finding.kind]}", finding.file)


def _heading(track: EgoTrack) -> Iterator[Finding]:
    # The first frames show how the car was spawned, before any driving could have turned it.
    ahead = np.array([complex(*frame.route[min(2, len(frame.route) - 1)]) for frame in track.frames[:3]])
    if (off_deg := float(np.abs(np.angle(ahead, deg=True)).min())) > 60 and np.abs(ahead).min() > 1:
        yield Finding(
            "heading",
            f"the car starts {off_deg:.0f} degrees off its route. Its spawn heading is probably mirrored (swapped "
            "arguments of atan2), or the route label is not in the ego frame (x forward, y right).",
            MEASUREMENTS.file(0),
        )
    elif motion.sideways(track).sum() >= max(MIN_SAMPLE, 0.8 * track.moving.sum()):
        message = "the car does not move the way it faces. theta is probably mirrored, or is the compass, not the yaw."
        yield Finding("heading", message, MEASUREMENTS.name)


def _speed(track: EgoTrack) -> Iterator[Finding]:
    travelling = np.abs(track.step) > motion.MOVING_MPS * track.frame_s
    if (
        track.moving.sum() >= MIN_SAMPLE
        and (ratio := motion.distance_ratio(track)) is not None
        and abs(ratio - 1) > motion.MAX_RATE_ERROR
    ):
        if abs(ratio * 3.6 - 1) < 0.1:
            yield Finding(
                "speed", "speed is 3.6 times the distance covered: it is probably in km/h.", MEASUREMENTS.name
            )
        else:
            message = (
                f"frames are {ratio * track.frame_s:.3f} s apart, and training assumes {track.frame_s} s. The server "
                f"is probably not in synchronous mode at {clock.TICKS_PER_SECOND} Hz, or the collector does not save "
                f"one tick in {round(track.frame_s / clock.TICK_S)}."
            )
            yield Finding("cadence", message, MEASUREMENTS.name)
    elif travelling.sum() >= MIN_SAMPLE and np.median(track.expected_m[travelling] / abs(track.step[travelling])) < 0.3:
        message = "the car covers ground while its speed reads near 0. The speed is probably read from a stale actor."
        yield Finding("speed", message, MEASUREMENTS.name)


def check(folder: Path, rig: Rig | None = None, has_student: bool = False) -> list[Finding]:
    """For a route that may still be being written. It finds nothing until enough frames exist.

    Such a route has no record yet, so `rig` is the run's. An external collector has none.
    While a student drives, the car need not follow the expert's steering.
    """
    rig = folders.stored_rig(folder) or rig
    has_student |= bool(
        (record := read_record(folder)) and (record.drive.takeovers is not None or record.drive.recovery)
    )
    known = folders.known_streams(rig)
    try:
        streams = {name: files for name, files in folders.list_streams(folder).items() if name in known}
    except FileNotFoundError:
        return []
    measured = len(streams.get(MEASUREMENTS.name, ()))
    silent = [
        stream.name
        for stream in (rig.streams if rig else folders.required_streams(None))
        if not streams.get(stream.name)
    ]
    if silent and max(map(len, streams.values()), default=0) >= 5 * MIN_SAMPLE:
        cause = "no frame has been written here. The sensor is probably not set up, and the loaders need it."
        return [Finding("missing_stream", cause, stream) for stream in silent]
    count = min(MAX_SAMPLE, min([measured, *filter(None, map(len, streams.values()))]) - UNSETTLED_FRAMES)
    if count < MIN_SAMPLE:
        return []
    frames = checks.DecodedFrames(folder, streams, count, rig)
    track = frames.track
    moving = int(track.thinned.moving.sum()) if track else 0
    # These kinds can show only while the car moves. Those of the motion sensors already need most such frames.
    needed = {"frozen_frames": moving / 2} | dict.fromkeys(_OF_MOTION_SENSORS, MIN_SAMPLE)
    findings = [
        _diagnosis(finding)
        for finding, files in frames.faults
        if files >= max(MIN_SAMPLE / 2, needed.get(finding.kind, count / 2))
    ]
    if track:
        findings += (*_heading(track), *_speed(track))
        if motion.pose_mismatches(track).mean() > 0.5:
            findings += map(_diagnosis, motion.pose(track))
        if not findings:  # these two checks assume that the pose is right
            steering = () if has_student else motion.steering(track.thinned)
            findings += map(_diagnosis, (*motion.target_point(track.thinned), *steering))
    return findings if folder.is_dir() else []  # files vanish under the check when the route is moved on
