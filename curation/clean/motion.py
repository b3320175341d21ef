"""Finds the vehicle's own turns and track among the streams, in ROS's axes: x forward, y left, z up."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from curation.clean import clocks
from curation.clean.clocks import Values
from curation.clean.privacy.names import has_word
from curation.clean.settings import CleanSettings
from curation.clean.streams import TopicStream

_COMMAND_WORDS = "cmd command target goal desired setpoint limit max initial initialpose planned predicted"
_OTHER_ACTOR_WORDS = (
    "lead leader leading follower preceding other npc object objects obstacle obstacles tracked actor actors traffic "
    "remote neighbor neighbour opponent pedestrian trailer"
)
TWISTS = ("twist.twist", "twist")
IMU = [f"{part}.{axis}" for part in ("linear_acceleration", "angular_velocity") for axis in "xyz"]
_MAX_SHIFT_NS = 270e6
MAX_SPEED_MPS = 100


def _names(stream: TopicStream) -> str:
    return " ".join((stream.channel.topic, *(child for _, child in stream.frames)))


def named_ego(stream: TopicStream) -> bool:
    return has_word(_names(stream), "ego hero")


def is_configured(stream: TopicStream, settings: CleanSettings) -> bool:
    return stream.channel.topic in (settings.odometry, settings.speed.rpartition(":")[0])


def ego_streams(streams: Sequence[TopicStream], settings: CleanSettings) -> list[TopicStream]:
    """The streams about this vehicle's own motion, best first. Commands and other road users are left out."""

    def rank(stream: TopicStream) -> tuple[int, ...]:
        topic, based = stream.channel.topic, any(child.lstrip("/").startswith("base") for _, child in stream.frames)
        return (
            topic != settings.odometry,
            not is_configured(stream, settings),
            stream.kind != "odometry",
            not named_ego(stream),
            not based,
            not stream.has_data,
            topic.count("/"),
            -len(stream),
        )

    single = (stream for stream in streams if len(stream.order) > 1 and stream.sources is None and not stream.shared)
    return sorted(
        (
            each
            for each in single
            if is_configured(each, settings) or not has_word(_names(each), f"{_COMMAND_WORDS} {_OTHER_ACTOR_WORDS}")
        ),
        key=rank,
    )


def rotated(vectors: Values, quaternions: Values) -> Values:
    twice = 2 * np.cross(quaternions[:, :3], vectors)
    return np.asarray(vectors + quaternions[:, 3:] * twice + np.cross(quaternions[:, :3], twice))


def position_names(stream: TopicStream) -> list[str]:
    """Empty unless the stream is a track."""
    return stream.poses.positions if stream.poses and stream.has(*stream.poses.positions) else []


def yaw_rate(stream: TopicStream) -> tuple[str, Values] | None:
    """The field and its values. An IMU may be mounted any way up, and gravity tells which."""
    if stream.kind != "imu":
        name = next((name for twist in TWISTS if stream.has(name := f"{twist}.angular.z")), None)
        return (name, stream.recorded(name)) if name and name not in stream.left_out else None
    if not stream.has(*IMU):
        return None
    up = np.array([np.median(stream.recorded(f"linear_acceleration.{axis}")) for axis in "xyz"])
    up = up / np.linalg.norm(up) if np.linalg.norm(up) > 5 else np.array([0, 0, 1])
    up = up.round() if np.abs(up).max() > 0.95 else up  # a long bend tilts it a little
    rates = sum(
        share * stream.recorded(f"angular_velocity.{axis}") for share, axis in zip(up, "xyz", strict=True) if share
    )
    return "angular_velocity", np.asarray(rates)


def align_by_turns(streams: Sequence[TopicStream], settings: CleanSettings) -> None:
    """Finds the offsets between clocks by matching yaw rates, which does not depend on latency.

    The reference is a clock that is known, or else the one that is closest to the recorder's.
    """
    turning = [
        (each, each.clock) for each in ego_streams(streams, settings) if each.clock and each.kind in ("imu", "odometry")
    ]
    if len(turning) < 2:
        return
    reference, base = min(turning, key=lambda each: (each[1].ambiguous, bool(each[1].offset_ns), abs(each[1].lag_ns)))
    wanted = yaw_rate(reference)
    for stream, clock in turning:
        if stream is reference or not clock.ambiguous or wanted is None or (rates := yaw_rate(stream)) is None:
            continue
        # Either its stamps are about right, or it is about as fast to arrive as the reference.
        for guess in dict.fromkeys((0, base.latency_ns - clock.latency_ns)):
            shift = clocks.motion_shift(stream.times() - guess, rates[1], reference.times(), wanted[1], _MAX_SHIFT_NS)
            if shift is not None:
                offset_ns = clock.offset_ns + guess + shift
                offset_ns = offset_ns if abs(offset_ns) > 500_000 else 0
                stream.clock = replace(clock, method="motion", offset_ns=offset_ns, ambiguous=False)
                break
