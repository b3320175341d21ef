"""Decides which fields of a stream stay out of the output: by their names, and by what their values look like."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

import numpy as np
import pyarrow as pa

from curation.clean.clocks import Values
from curation.clean.columns import Column, Spool
from curation.clean.containers import Channel
from curation.clean.pseudonyms import named_kind, words_of
from curation.clean.results import Kind
from curation.clean.settings import PrivacySettings

POSITION = "may be a position on Earth"
AUDIO = "audio, which may hold speech"
OPAQUE = "bytes or bare numbers, which may hold anything"
IDENTIFIER = "may be a VIN, plate or phone number"
DROPPED = "clean.privacy.drop"

LOCAL_M = 10_000  # coordinates beyond this are taken for UTM, MGRS or ECEF
_LARGE = 100_000  # so is any other number beyond this, or for scaled degrees
_MAX_ITEMS = 64
_MAX_DEGREES_PER_S = 0.02  # well beyond any vehicle, also far to the north

_GNSS = re.compile(
    r"gnss|gps|navsat|nav sat|nmea|rtcm|rtk|ublox|ubx|novatel|septentrio|oxts|applanix|trimble|bestpos|inspva|geodetic"
    r"|geographic|geo (?:point|pose)|ecef|lat ?lon|\b(?:utm|wgs|mgrs|earth|fix|pvt|(?:pos|position)?ll[ah])\b"
)
_SOUND = re.compile(r"audio(?! info)|microphone|\b(?:mic|sound|speech|voice|pcm)\b")
_COORDINATE = re.compile(r"\b(?:pos|position|translation|point|points|location|origin|x|y|z)\b")
_TIME = re.compile(r"\b(?:stamp|timestamp|time|seq|sec|secs|nanosec|nsec)$")
_QUALITY = re.compile(r"\b(?:covariance(?: type)?|status|service|[hvpgt]dop|frame id|fix type|num (?:sv|sats))$")
_MOTION = re.compile(r"\b(?:twist|orientation|rotation|angular|linear|accel|acceleration|velocity|vel|speed)\b")
_MEASURE = re.compile(
    r"\b(?:steer|steering|throttle|brake|pedal|torque|rpm|wheel|temperature|temp|voltage|current|pressure|battery|fuel"
    r"|yaw|pitch|roll|heading|odometer|gear)\b"
)
_PHYSICAL = re.compile(
    r"geometry_msgs/msg/Quaternion|builtin_interfaces/.*"
    r"|sensor_msgs/msg/(?:CameraInfo|RegionOfInterest|LaserScan|JointState|BatteryState|Temperature|FluidPressure|Range)"
)


@lru_cache(maxsize=1024)
def on_earth(name: str) -> bool:
    """Whether a topic, type or frame of that name is tied to the Earth."""
    return bool(_GNSS.search(words_of(name)))


def matches(patterns: Sequence[str], topic: str, field: str) -> bool:
    return any(fnmatchcase(f"{topic}:{field}", each if ":" in each else f"{each}:*") for each in patterns)


def _is_number(column: Column) -> bool:
    return bool(pa.types.is_integer(column.item) or pa.types.is_floating(column.item))


def _meaning(channel: Channel, column: Column) -> str:
    """The words that say what a field is. One with no telling name of its own goes by its topic's."""
    generic = re.fullmatch(r"data|value|(?:vector\.)?[xyz]", column.name) and not channel.type.endswith("Array")
    return words_of(
        f"{channel.topic.rpartition('/')[2]} {column.name}" if generic else ".".join(column.name.split(".")[-2:])
    )


def _harmless(column: Column) -> bool:
    words = words_of(column.name)
    if named_kind(column.name.rpartition(".")[2]):
        return False
    return bool(_PHYSICAL.fullmatch(column.owner) or _TIME.search(words) or _QUALITY.search(words))


def by_name(channel: Channel, kind: Kind, column: Column, settings: PrivacySettings) -> str | None:
    """The reason to leave a column out unread. Text is never left out for privacy alone: it is scrubbed."""
    if matches(settings.drop, channel.topic, column.name):
        return DROPPED
    if matches(settings.keep, channel.topic, column.name) or _harmless(column):
        return None
    binary = column.item == pa.large_binary()
    samples = binary or (pa.types.is_list(column.type) and _is_number(column))
    if samples and (kind == "audio" or _SOUND.search(words_of(f"{channel.topic} {column.name}"))):
        return None if settings.audio else AUDIO
    if binary or (
        column.owner == "rcl_interfaces/msg/ParameterValue" and column.name.endswith("_value") and _is_number(column)
    ):
        return OPAQUE
    named = named_kind(column.name) or named_kind(channel.topic.rpartition("/")[2])
    if named in ("VIN", "PLATE", "PHONE") and _is_number(column):
        return IDENTIFIER
    if settings.gnss or column.item == pa.bool_():
        return None
    leaf = column.name.rpartition(".")[2]
    moving = _MOTION.search(words_of(leaf) if named_kind(leaf) == "PLACE" else _meaning(channel, column))
    tied = kind == "gnss" or on_earth(f"{channel.type} {column.name}") or (kind != "camera" and on_earth(channel.topic))
    # `lat` and `long` also stand for lateral and longitudinal.
    return POSITION if (tied or named == "PLACE") and not moving else None


class _Survey:
    """Extremes of a column's numbers. In a list, of each place in it."""

    def __init__(self) -> None:
        self.low, self.high = np.full(_MAX_ITEMS, np.inf), np.full(_MAX_ITEMS, -np.inf)
        self.fine = np.zeros(_MAX_ITEMS, bool)  # it has more than two decimals
        self.longest = 0

    def add(self, array: pa.Array) -> None:
        lengths = np.diff(array.offsets.to_numpy()) if pa.types.is_list(array.type) else None
        values = np.asarray((array if lengths is None else array.flatten()).to_numpy(), float)
        if lengths is None:
            self._add(0, values)
            return
        self.longest = max(self.longest, int(lengths.max()))
        starts = np.cumsum(lengths) - lengths
        for place in range(min(int(lengths.max()), _MAX_ITEMS - 1)):
            self._add(place, values[starts[lengths > place] + place])
        if lengths.max() >= _MAX_ITEMS:
            self._add(_MAX_ITEMS - 1, values)

    def _add(self, place: int, values: Values) -> None:
        values = values[np.isfinite(values) & (values != 0)]  # a receiver without a fix says 0 or NaN
        if len(values):
            self.low[place] = min(self.low[place], values.min())
            self.high[place] = max(self.high[place], values.max())
            if not self.fine[place]:
                hundredths = values.clip(-1e9, 1e9) * 100
                self.fine[place] = np.any(np.abs(hundredths - hundredths.round()) > 1e-3)

    @property
    def largest(self) -> float:
        return float(max(0, self.high.max(), -self.low.min()))

    def like_degrees(self, duration_s: float, least: float) -> bool:
        """A finely given number of up to 360 that barely changes."""
        size, spread = np.maximum(self.high, -self.low), self.high - self.low
        slow = (spread <= _MAX_DEGREES_PER_S * max(duration_s, 10)) & (spread < size / 10)
        return bool(np.any(self.fine & slow & (size > least) & (size <= 360)))


def by_value(
    channel: Channel, kind: Kind, spool: Spool, duration_s: float, settings: PrivacySettings
) -> dict[str, str]:
    """Reasons by column, for those that give themselves away only by their values."""
    suspects = [
        column
        for column in spool.columns
        if _is_number(column) and column.owner and kind not in ("camera", "lidar", "imu", "audio")
        if not _harmless(column) and not matches(settings.keep, channel.topic, column.name)
        if not (column.owner == "geometry_msgs/msg/Vector3" and _MOTION.search(_meaning(channel, column)))
        if not (settings.audio and _SOUND.search(words_of(f"{channel.topic} {column.name}")))
    ]
    surveys = {column.name: _Survey() for column in suspects}
    frames = [column.name for column in spool.columns if column.name.endswith("frame_id")] if suspects else []
    earthbound = False
    for batch in spool.batches([*surveys, *frames]):
        for name, survey in surveys.items():
            survey.add(batch.column(name))
        for name in frames:
            array = batch.column(name)
            names = (array.flatten() if pa.types.is_list(array.type) else array).unique().to_pylist()
            earthbound |= any(re.search(r"\b(?:earth|utm|ecef|wgs|mgrs|ll[ah])\b", words_of(str(n))) for n in names)
    found = {}
    for column in suspects:
        survey, words = surveys[column.name], words_of(column.name)
        whole, coordinate = pa.types.is_integer(column.item), bool(_COORDINATE.search(words))
        context = _meaning(channel, column)
        measure = not coordinate and (_MOTION.search(context) or _MEASURE.search(context))
        # The mounts of sensors and the height of a pose are small and steady too.
        least = np.inf if column.name.endswith(".z") else 5 if "translation" in words else 0.1
        if survey.longest >= _MAX_ITEMS and not column.owner.startswith("geometry_msgs/"):
            found[column.name] = OPAQUE
        elif whole and survey.longest >= 5 and survey.low.min() >= 32 and survey.largest < 127:
            found[column.name] = IDENTIFIER  # character codes
        elif whole and survey.largest >= 1e6 and not measure:
            found[column.name] = IDENTIFIER if settings.gnss else POSITION
        elif not settings.gnss and not measure:
            large = survey.largest > (LOCAL_M if coordinate else _LARGE)
            if large or (coordinate and earthbound) or (not whole and survey.like_degrees(duration_s, least)):
                found[column.name] = POSITION
    # One coordinate of a place may well be small or round. It goes with the others.
    groups = {name.rpartition(".")[0] for name, reason in found.items() if reason == POSITION}
    for column in suspects:
        if column.name.rpartition(".")[0] in groups and _COORDINATE.search(words_of(column.name)):
            found.setdefault(column.name, POSITION)
    return found
