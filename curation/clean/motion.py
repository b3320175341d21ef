"""Finds the vehicle's own turns and track among the streams, in ROS's axes: x forward, y left, z up."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from curation.clean import clocks
from curation.clean.clocks import Values
from curation.clean.privacy.names import has_word
from curation.clean.settings import CleanSettings
from curation.clean.streams import Stream

_WISHED = "cmd command target goal desired setpoint limit max initial initialpose planned predicted"
_OTHERS = (
    "lead leader leading follower preceding other npc object objects obstacle obstacles tracked actor actors traffic "
    "remote neighbor neighbour opponent pedestrian trailer"
)
TWISTS = ("twist.twist", "twist")
IMU = [f"{part}.{axis}" for part in ("linear_acceleration", "angular_velocity") for axis in "xyz"]
_REACH_NS = 270e6


def _names(stream: Stream) -> str:
    return " ".join((stream.channel.topic, *(child for _, child in stream.frames)))


def named_ego(stream: Stream) -> bool:
    return has_word(_names(stream), "ego hero")


def chosen(stream: Stream, settings: CleanSettings) -> bool:
    return stream.channel.topic in (settings.odometry, settings.speed.rpartition(":")[0])


def own(streams: Sequence[Stream], settings: CleanSettings) -> list[Stream]:
    """Those that may tell what this vehicle does: not what it is asked to, nor what another does. Best first."""

    def rank(stream: Stream) -> tuple[bool, bool, bool, bool, bool, int, int]:
        topic, based = stream.channel.topic, any(child.lstrip("/").startswith("base") for _, child in stream.frames)
        return (
            topic != settings.odometry,
            not chosen(stream, settings),
            stream.kind != "odometry",
            not named_ego(stream),
            not based,
            topic.count("/"),
            -len(stream),
        )

    single = (stream for stream in streams if len(stream.order) > 1 and stream.sources is None and not stream.shared)
    return sorted(
        (each for each in single if chosen(each, settings) or not has_word(_names(each), f"{_WISHED} {_OTHERS}")),
        key=rank,
    )


def position_names(stream: Stream) -> list[str]:
    """Empty unless the stream is a track."""
    return stream.poses.positions if stream.poses and stream.has(*stream.poses.positions) else []


def yaw_rate(stream: Stream) -> tuple[str, Values] | None:
    """The field and its values. An IMU may be mounted any way up, and gravity tells which."""
    if stream.kind != "imu":
        name = next((name for twist in TWISTS if stream.has(name := f"{twist}.angular.z")), None)
        return (name, stream.recorded(name)) if name else None
    if not stream.has(*IMU):
        return None
    up = np.array([np.median(stream.recorded(f"linear_acceleration.{axis}")) for axis in "xyz"])
    up = up / np.linalg.norm(up) if np.linalg.norm(up) > 5 else np.array([0, 0, 1])
    up = up.round() if np.abs(up).max() > 0.95 else up  # a long bend tilts it a little
    rates = sum(
        share * stream.recorded(f"angular_velocity.{axis}") for share, axis in zip(up, "xyz", strict=True) if share
    )
    return "angular_velocity", np.asarray(rates)


def align_by_turns(streams: Sequence[Stream], settings: CleanSettings) -> None:
    """Sensors that feel the same turns show their offset from each other, whatever their latencies.

    The anchor is a clock that is known, or else the one that is closest to the recorder's.
    """
    turning = [(each, each.clock) for each in own(streams, settings) if each.clock and each.kind in ("imu", "odometry")]
    if len(turning) < 2:
        return
    anchor, base = min(turning, key=lambda each: (each[1].ambiguous, bool(each[1].offset_ns), abs(each[1].lag_ns)))
    wanted = yaw_rate(anchor)
    for stream, clock in turning:
        if stream is anchor or not clock.ambiguous or wanted is None or (rates := yaw_rate(stream)) is None:
            continue
        # Either its stamps are about right, or it is about as prompt as the anchor.
        for guess in dict.fromkeys((0, base.latency_ns - clock.latency_ns)):
            shift = clocks.motion_shift(stream.times() - guess, rates[1], anchor.times(), wanted[1], _REACH_NS)
            if shift is not None:
                offset_ns = clock.offset_ns + guess + shift
                offset_ns = offset_ns if abs(offset_ns) > 500_000 else 0
                stream.clock = replace(clock, method="motion", offset_ns=offset_ns, ambiguous=False)
                break
