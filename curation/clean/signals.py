"""The vehicle's speed, acceleration and yaw rate on the timeline, checked against the vehicle's poses."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from curation.clean import motion, yaw_rate
from curation.clean.clocks import Values
from curation.clean.privacy import names
from curation.clean.resample import Sampler, Timeline
from curation.clean.results import MotionSources
from curation.clean.settings import CleanSettings
from curation.clean.streams import TopicStream

_FACTORS = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704}
_UNITS = {"mps": "m/s", "m s": "m/s", "kmh": "km/h", "kph": "km/h", "kmph": "km/h", "km h": "km/h", "mph": "mph"}
_SPEED = re.compile(
    rf"(?:(?:vehicle|ego|longitudinal|current|can|drive) )*(?:speed|velocity)(?: ({'|'.join(_UNITS)}))?"
)
_NOT_THE_VEHICLE = "wheel wheels engine motor fan wind steering"
_MIN_MOVING_MPS = 0.5
_TOLERANCE_MPS = 0.5
_TOLERANCE_SHARE = 0.15
_MIN_AGREEING_SHARE = 0.8
_MIN_FRAMES = 5
_MIN_COURSE_MPS = 3  # below this, noise hides the direction of travel
_EARTH_RADIUS_M = 6_371_000


class _SpeedSource(NamedTuple):
    stream: TopicStream
    field: str
    values: Values  # one a frame
    unit: str | None  # None if nothing says which

    @property
    def name(self) -> str:
        return f"{self.stream.policy.topic}:{self.stream.policy.field_name(self.field)}"


class _SampledTrack(NamedTuple):
    stream: TopicStream
    positions: Values  # a row a frame
    velocities: Values

    @property
    def speeds(self) -> Values:
        speeds = np.linalg.norm(self.velocities, axis=1)
        return np.where(speeds < motion.MAX_SPEED_MPS, speeds, np.nan)

    @property
    def moves(self) -> bool:
        return bool(np.count_nonzero(self.speeds > _MIN_MOVING_MPS) >= _MIN_FRAMES)


def _agree(speeds: Values, others: Values) -> bool | None:
    """None if they are known together for too few frames in which the vehicle moves."""
    fastest = np.maximum(np.abs(speeds), np.abs(others))
    moving = fastest > _MIN_MOVING_MPS
    if np.count_nonzero(moving) < _MIN_FRAMES:
        return None
    close = np.abs(np.abs(speeds) - np.abs(others)) <= _TOLERANCE_MPS + _TOLERANCE_SHARE * fastest
    return bool(close[moving].mean() >= _MIN_AGREEING_SHARE)


def _mean(values: Values) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.mean()) if len(finite) else 0.0


class VehicleSignals:
    """`values` has one a frame, NaN where the bag does not say. `x_m` and `y_m` are only for checking labels."""

    def __init__(self, samplers: Mapping[TopicStream, Sampler], timeline: Timeline, settings: CleanSettings) -> None:
        self.report, self.findings = MotionSources(), list[str]()
        self._samplers, self._timeline, self._settings = samplers, timeline, settings
        self._streams = motion.ego_streams(list(samplers), settings)
        nothing = np.full(len(timeline.frames), np.nan)
        self.values = dict.fromkeys(("speed_mps", "acceleration_mps2", "yaw_rate_rps", "x_m", "y_m"), nothing)
        self._tracks = {
            each: self._track(each, positions) for each in self._streams if (positions := self._positions(each))
        }
        self._ego = self._choose_track()
        if self._ego and self._ego.stream.kind != "gnss":
            self.values |= {"x_m": self._ego.positions[:, 0], "y_m": self._ego.positions[:, 1]}
        self._streams = [stream for stream in self._streams if not self._is_of_another(stream)]
        self._find_speed()
        self._find_yaw_rate()

    def _sampled(self, stream: TopicStream, name: str) -> Values:
        return self._samplers[stream].linear(stream.recorded(name))

    def _positions(self, stream: TopicStream) -> list[Values]:
        if stream.kind != "gnss" or not stream.has("latitude", "longitude"):
            return [self._sampled(stream, name) for name in motion.position_names(stream)]
        north, east = (np.radians(self._sampled(stream, name)) for name in ("latitude", "longitude"))
        return [_EARTH_RADIUS_M * east * np.cos(_mean(north)), _EARTH_RADIUS_M * north, np.zeros(len(north))]

    def _track(self, stream: TopicStream, positions: Sequence[Values]) -> _SampledTrack:
        """Velocities are taken over a second, which evens out the noise of the poses."""
        velocities = [self._timeline.rate_of_change(axis, 10**9) for axis in positions]
        return _SampledTrack(stream, np.stack(positions, axis=1), np.stack(velocities, axis=1))

    def _choose_track(self) -> _SampledTrack | None:
        tracks = sorted(self._tracks.values(), key=lambda track: track.stream.kind == "gnss")
        if not tracks:
            return None
        first = tracks[0]
        if motion.is_configured(first.stream, self._settings) or motion.named_ego(first.stream):
            return first
        others = [each for each in tracks[1:] if each.stream.kind == "odometry" and each.moves]
        if other := next((each for each in others if _agree(first.speeds, each.speeds) is False), None):
            self.findings.append(
                f"{first.stream.policy.topic} and {other.stream.policy.topic} disagree on the speed. The first is "
                "taken for the vehicle's own. Name the right one in clean.odometry."
            )
            return first
        return next((track for track in tracks if track.moves), first)

    def _is_of_another(self, stream: TopicStream) -> bool:
        track = self._tracks.get(stream)
        return bool(track and self._ego and track.moves and _agree(track.speeds, self._ego.speeds) is False)

    def _headings(self, stream: TopicStream) -> Values | None:
        """The vehicle's forward axis in the frame of its poses, one row a frame."""
        if not stream.poses or not stream.has(*stream.poses.rotations):
            return None
        return motion.rotated(np.eye(3)[0], self._samplers[stream].slerp(map(stream.recorded, stream.poses.rotations)))

    def _signed_speeds(self, stream: TopicStream, velocities: Values) -> Values:
        """The length of velocities in the world, negative in reverse. The sign needs a heading that fits the motion."""
        speeds, headings = np.linalg.norm(velocities, axis=1), self._headings(stream)
        if headings is None:
            return np.asarray(speeds)
        cosines = np.sum(velocities * headings, axis=1) / np.where(speeds > _MIN_MOVING_MPS / 5, speeds, np.nan)
        aligned = _mean(np.abs(cosines)) > 0.9 and _mean(cosines) > 0
        return np.asarray(np.where((cosines < 0) & aligned, -speeds, speeds))

    def _twist(self, stream: TopicStream, field: str) -> _SpeedSource:
        """ROS has a twist in the vehicle's frame, yet many drivers give it in the world's."""
        axes = [f"{field}.{axis}" for axis in "xyz"]
        velocities = np.stack([self._sampled(stream, axis) for axis in axes], axis=1)
        in_world = bool(np.mean(np.abs(velocities[:, 1]) > _TOLERANCE_MPS + 0.3 * np.abs(velocities[:, 0])) > 0.02)
        if (track := self._tracks.get(stream)) and track.moves:
            as_forward = np.abs(velocities[:, 0] - self._signed_speeds(stream, track.velocities))
            as_world = np.linalg.norm(velocities - track.velocities, axis=1)
            in_world = in_world or _mean(as_world) < 0.5 * _mean(as_forward) - 0.1
        if in_world or axes[0] in stream.left_out:  # a GNSS receiver's is along east and north
            return _SpeedSource(stream, field, self._signed_speeds(stream, velocities), "m/s")
        return _SpeedSource(stream, axes[0], velocities[:, 0], "m/s")

    def _sources(self) -> Iterator[_SpeedSource]:
        for stream in self._streams:
            topic = stream.channel.topic
            for field in (f"{twist}.linear" for twist in motion.TWISTS):
                if stream.has(*(f"{field}.{axis}" for axis in "xyz")):
                    yield self._twist(stream, field)
            for name in (column.name for column in stream.public() if stream.has(column.name)):
                named = _SPEED.fullmatch(names.words_of(topic.rpartition("/")[2] if name == "data" else name))
                if named and not (name == "data" and names.has_word(topic, _NOT_THE_VEHICLE)):
                    defined = stream.policy.known and not stream.policy.known.topic_words
                    yield _SpeedSource(
                        stream, name, self._sampled(stream, name), _UNITS.get(named[1], "m/s" if defined else None)
                    )

    def _given(self) -> list[_SpeedSource]:
        topic, _, field = self._settings.speed.rpartition(":")
        streams = [each for each in self._samplers if each.channel.topic == topic and each.has(field)]
        if not streams:
            self.findings.append("clean.speed names no number in this bag. Write it as topic:field.")
        return [_SpeedSource(each, field, self._sampled(each, field), self._settings.speed_unit) for each in streams]

    def _take(self, source: _SpeedSource, unit: str, *, checked: bool) -> None:
        self.values["speed_mps"] = source.values * _FACTORS[unit]
        self.report.speed, self.report.speed_unit = source.name, unit
        self.report.speed_checked_against = self._ego.stream.policy.topic if checked and self._ego else ""
        if unit != (source.unit or "m/s"):
            self.findings.append(f"{source.name} is read as {unit}, since that agrees with the poses.")
        elif not checked and source.unit is None and np.any(np.abs(source.values) > 0):
            self.findings.append(
                f"{source.name} is read as m/s, and no poses confirm it. Set clean.speed and clean.speed_unit."
            )

    def _check_track_is_ego(self, sources: Sequence[_SpeedSource], track: _SampledTrack) -> None:
        """The track may be another vehicle's, whose twist agrees with it too. A speed signal shows the difference."""
        if motion.is_configured(track.stream, self._settings) or motion.named_ego(track.stream):
            return
        for source in (each for each in sources if each.stream.kind != "odometry"):
            if all(_agree(source.values * factor, track.speeds) is False for factor in _FACTORS.values()):
                self._report_disagreement(source, track)
                return

    def _report_disagreement(self, source: _SpeedSource, track: _SampledTrack) -> None:
        self.findings.append(
            f"{source.name} disagrees with the poses of {track.stream.policy.topic} on the speed, which is taken from "
            f"{self.report.speed}. clean.speed, clean.speed_unit and clean.odometry name the right source."
        )

    def _checked_speed(self, sources: Sequence[_SpeedSource], track: _SampledTrack) -> None:
        speeds, topic = track.speeds, track.stream.policy.topic
        for source in sources:
            unit = min(_FACTORS, key=lambda each: _mean(np.abs(np.abs(source.values) * _FACTORS[each] - speeds)))
            if source.unit and (self._settings.speed or _agree(source.values * _FACTORS[source.unit], speeds)):
                unit = source.unit
            if (agrees := _agree(source.values * _FACTORS[unit], speeds)) is not False:
                self._take(source, unit if agrees else source.unit or "m/s", checked=bool(agrees))
                self._check_track_is_ego(sources, track)
                return
        # A twist is as reliable as the poses in the same message, and GNSS is too noisy to replace a signal.
        if sources and (self._settings.speed or sources[0].stream is track.stream or track.stream.kind == "gnss"):
            self._take(sources[0], sources[0].unit or "m/s", checked=False)
        elif track.stream.kind != "gnss":
            self.values["speed_mps"] = np.where(
                np.isnan(speeds), np.nan, self._signed_speeds(track.stream, track.velocities)
            )
            self.report.speed, self.report.speed_unit = f"the poses of {topic}", "m/s"
        if sources:
            self._report_disagreement(sources[0], track)

    def _find_speed(self) -> None:
        sources = self._given() if self._settings.speed else list(self._sources())
        filled = [source for source in sources if np.any(np.abs(source.values) > 0)]  # some odometry leaves it empty
        if self._ego and self._ego.moves and (sources or not self._settings.speed):
            self._checked_speed(sources if self._settings.speed else filled, self._ego)
        elif sources:
            source = (filled or sources)[0]
            self._take(source, source.unit or "m/s", checked=False)
            stuck = self._ego and self._ego.stream.kind == "odometry" and np.any(np.abs(self._ego.positions) > 0)
            if self._ego and stuck and _agree(self.values["speed_mps"], self._ego.speeds) is False:
                self._report_disagreement(source, self._ego)
        if self.report.speed:
            self.values["acceleration_mps2"] = self._timeline.rate_of_change(self.values["speed_mps"])
            return
        for stream in self._streams:
            level = stream.kind == "imu" and stream.has("linear_acceleration.x", "linear_acceleration.z")
            if level and np.median(stream.recorded("linear_acceleration.z")) > 9.5:
                self.values["acceleration_mps2"] = self._sampled(stream, "linear_acceleration.x")
                return

    def _turns(self, track: _SampledTrack) -> yaw_rate.TrackHeadings:
        """From the rotations of the poses. If those do not turn, from the direction of travel."""
        headings = self._headings(track.stream)
        if headings is None or not np.any(np.abs(np.diff(headings, axis=0)) > 0):
            headings = np.where((track.speeds > _MIN_COURSE_MPS)[:, None], track.velocities, np.nan)
        angles = np.arctan2(headings[:, 1], headings[:, 0])
        return yaw_rate.TrackHeadings(track.stream.policy.topic, angles, rough=track.stream.kind == "gnss")

    def _find_yaw_rate(self) -> None:
        sources = [
            (f"{stream.policy.topic}:{found[0]}", self._samplers[stream].linear(found[1]))
            for stream in sorted(self._streams, key=lambda stream: stream.kind != "imu")
            if (found := motion.yaw_rate(stream))
        ]
        if sources:
            poses = self._turns(self._ego) if self._ego else None
            self.values["yaw_rate_rps"] = yaw_rate.choose(sources, poses, self._timeline, self.report, self.findings)
