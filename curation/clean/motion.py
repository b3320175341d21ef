"""Finds the vehicle's own motion among the streams, in ROS's axes: x forward, y left, z up."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from curation.clean import clocks
from curation.clean.clocks import Values
from curation.clean.continuity import Times
from curation.clean.pseudonyms import words_of
from curation.clean.resample import Sampler
from curation.clean.settings import CleanSettings
from curation.clean.streams import Stream

_WISHED = re.compile(
    r"\b(?:cmd|command|target|goal|desired|setpoint|limit|max|wheel speeds?|engine|fan|wind|gps|gnss|fix)\b"
)
_UNITS = {"kmh": 1 / 3.6, "kph": 1 / 3.6, "kmph": 1 / 3.6, "mph": 0.44704}
_TWISTS = ("twist.twist", "twist")


def _own(streams: Sequence[Stream]) -> list[Stream]:
    """Those that may tell what the vehicle does, and not what it is asked to do. Odometry first."""
    found = (
        stream for stream in streams if len(stream.order) > 1 and not _WISHED.search(words_of(stream.channel.topic))
    )
    return sorted(found, key=lambda stream: (stream.kind != "odometry", -len(stream)))


def _yaw_rate(stream: Stream) -> Values | None:
    """An IMU may be mounted any way up. Gravity tells which."""
    if stream.kind != "imu":
        name = next((name for twist in _TWISTS if stream.spool.has(name := f"{twist}.angular.z")), None)
        return stream.numbers(name) if name else None
    if not stream.spool.has(
        *(f"{part}.{axis}" for part in ("linear_acceleration", "angular_velocity") for axis in "xyz")
    ):
        return None
    up = np.array([np.median(stream.numbers(f"linear_acceleration.{axis}")) for axis in "xyz"])
    up = up / np.linalg.norm(up) if np.linalg.norm(up) > 5 else np.array([0, 0, 1])
    up = up.round() if np.abs(up).max() > 0.95 else up  # a long bend tilts it a little
    return np.asarray(
        sum(share * stream.numbers(f"angular_velocity.{axis}") for share, axis in zip(up, "xyz", strict=True))
    )


def align_by_turns(streams: Sequence[Stream], settings: CleanSettings) -> None:
    """Sensors that feel the same turns show their offset from each other, whatever their latencies.

    The anchor is a clock that is known, or else the one that is closest to the recorder's.
    """
    turning = [
        (stream, stream.clock) for stream in _own(streams) if stream.clock and stream.kind in ("imu", "odometry")
    ]
    if len(turning) < 2:
        return
    anchor = min(turning, key=lambda each: (each[1].ambiguous, bool(each[1].offset_ns), abs(each[1].lag_ns)))[0]
    wanted = _yaw_rate(anchor)
    reach_ns = min(1e9, 1.25e6 * settings.clocks.max_latency_ms + 2e7)
    for stream, clock in turning:
        if stream is anchor or not clock.ambiguous or wanted is None or (rates := _yaw_rate(stream)) is None:
            continue
        if (shift := clocks.motion_shift(stream.times(), rates, anchor.times(), wanted, reach_ns)) is not None:
            offset_ns = clock.offset_ns + shift
            stream.clock = replace(
                clock, method="motion", offset_ns=offset_ns * (abs(offset_ns) > 500_000), ambiguous=False
            )


def _numbers(stream: Stream) -> list[str]:
    public = stream.public()
    return [each.name for each in stream.spool.columns if each.name in public and pa.types.is_primitive(each.type)]


def _speed(streams: Sequence[Stream], chosen: str) -> tuple[Stream, Values] | None:
    if chosen:
        topic, _, field = chosen.rpartition(":")
        stream = next((each for each in streams if each.channel.topic == topic and field in _numbers(each)), None)
        return (stream, stream.numbers(field)) if stream else None
    still = None
    for stream in _own(streams):
        for name in _numbers(stream):
            words = words_of(stream.channel.topic.rpartition("/")[2] if name == "data" else name)
            named = re.fullmatch(r"(?:vehicle |ego |longitudinal )?(?:speed|velocity)(?: (\w+))?", words)
            if name in (f"{twist}.linear.x" for twist in _TWISTS) or (named and named[1] in (None, "mps", *_UNITS)):
                found = stream, stream.numbers(name) * _UNITS.get(words.rpartition(" ")[2], 1)
                if found[1].any():  # some odometry leaves its twist empty
                    return found
                still = still or found
    return still


def signals(samplers: Mapping[Stream, Sampler], frames: Times, settings: CleanSettings) -> dict[str, Values]:
    """One value a frame, NaN where the bag does not say. `x_m` and `y_m` are for checking labels, never for writing."""
    found = dict.fromkeys(
        ("speed_mps", "acceleration_mps2", "yaw_rate_rps", "x_m", "y_m"), np.full(len(frames), np.nan)
    )
    own = _own(list(samplers))
    if speed := _speed(list(samplers), settings.speed):
        found["speed_mps"] = samplers[speed[0]].linear(speed[1])
        if len(frames) > 1:
            found["acceleration_mps2"] = np.gradient(found["speed_mps"], 1 / settings.rate_hz)
    for stream in own:
        level = stream.kind == "imu" and stream.spool.has("linear_acceleration.x", "linear_acceleration.z")
        if not speed and level and np.median(stream.numbers("linear_acceleration.z")) > 9.5:
            found["acceleration_mps2"] = samplers[stream].linear(stream.numbers("linear_acceleration.x"))
            break
    for stream in sorted(own, key=lambda stream: stream.kind != "imu"):
        if (rates := _yaw_rate(stream)) is not None:
            found["yaw_rate_rps"] = samplers[stream].linear(rates)
            if rates.any():
                break
    if placed := [stream for stream in own if stream.spool.has("pose.pose.position.x", "pose.pose.position.y")]:
        found |= {
            f"{axis}_m": samplers[placed[0]].linear(placed[0].numbers(f"pose.pose.position.{axis}")) for axis in "xy"
        }
    return found
