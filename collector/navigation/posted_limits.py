"""What an OpenDRIVE file says about speed: each road's and lane's <speed> records, and its speed limit signs.

CARLA's Python API shows no <speed> record. It also gives a sign without <validity> to the lanes of the wrong direction
in Town15, misses those of Town06, and calls the km/h of the others mph. So the signs are read here too.

Town13 is 89 MB of XML. One pass of a regular expression keeps the few kinds of tag that matter, and a road's tags are
read when a route first needs them.
"""

import math
import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

CACHE_NAME = "speed-tags-1"
NO_LIMIT_KMH = math.inf
_KMH_PER_UNIT = {"km/h": 1.0, "kmh": 1.0, "kph": 1.0, "mph": 1.609344, "m/s": 3.6}
_TAG = re.compile(
    r"<(?:!--.*?-->|!\[CDATA\[.*?]]>"
    r"""|((?:road|type|speed|lane(?:Section)?|signal(?:Reference)?|validity|object)\s(?:[^>"']|"[^"]*"|'[^']*')*)>)""",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""([\w:]+)\s*=\s*(["'])(.*?)\2""", re.DOTALL)
_SIGN_OBJECT = re.compile(r"speed(?:_|_static_|limit)([0-9]{1,3})(?![0-9])", re.IGNORECASE)
_LIMIT_SIGN_UNITS = {"274": "km/h", "274.1": "km/h", "R2-1": "mph"}  # by type, for a sign that names no unit
_END_OF_LIMIT_SIGNS = ("274.2", "278", "282")

_Attributes = dict[str, str]


class SpeedRecord(NamedTuple):
    """A <speed> record. It holds from `s` to the next one."""

    s: float
    kmh: float | None  # None where the file leaves it undefined
    editor_default: bool = False  # in mph on a road of type `town`, as RoadRunner leaves every road that nobody has set


class SpeedSign(NamedTuple):
    s: float
    kmh: float | None  # None for the end of a limit
    t: float  # to the left of the reference line
    orientation: str
    lanes: list[range]  # from <validity>; empty if it has none


class PostedLane(NamedTuple):
    """One lane of one section."""

    length_m: float
    changes: list[tuple[float, SpeedRecord | SpeedSign]]  # by metres from the lane's entry, in the order of driving


@dataclass
class _LaneSection:
    s: float
    driving: set[int] = field(default_factory=set)
    records: dict[int, list[SpeedRecord]] = field(default_factory=dict)


def _attributes(tag: str) -> _Attributes:
    return {name: value.strip() for name, _, value in _ATTRIBUTE.findall(tag)}


def _number(text: str | None) -> float:
    """0 for anything but a finite number, as CARLA reads it."""
    try:
        value = float(text or 0)
    except ValueError:
        return 0.0
    return value if math.isfinite(value) else 0.0


def _kmh(value: str | None, unit: str) -> float | None:
    if value == "no limit":
        return NO_LIMIT_KMH
    kmh = _number(value) * _KMH_PER_UNIT.get(unit.lower(), 0.0)
    return kmh if kmh > 0 else None


def _signal_kmh(signal: _Attributes) -> float | None:
    unit = _LIMIT_SIGN_UNITS.get(signal.get("type", ""))
    return _kmh(signal.get("value"), signal.get("unit") or unit) if unit else None


def _object_kmh(road_object: _Attributes) -> float | None:
    """CARLA's towns hold their signs as objects named Speed_60, Speed_STATIC_120 or Speedlimit90Assembly."""
    named = _SIGN_OBJECT.match(road_object.get("name", ""))
    return float(named[1]) if named else None


class _RoadLimits:
    """`signals` holds the map's limit signs by id, for <signalReference>."""

    def __init__(self, tags: list[str], signals: dict[str, float | None]) -> None:
        self._length_m = _number(_attributes(tags[0]).get("length"))
        self._types: list[tuple[float, str]] = []
        self._records: list[SpeedRecord] = []
        self._sections: list[_LaneSection] = []
        self._signs: list[SpeedSign] = []
        parent, lane, section = "", 0, _LaneSection(0.0)
        for tag in tags[1:]:
            name, values = tag.split(maxsplit=1)[0], _attributes(tag)
            s = _number(values.get("s"))
            if name == "type" and "s" in values:  # a road mark has a <type> too
                parent = name
                self._types.append((s, values.get("type", "")))
            elif name == "laneSection":
                section = _LaneSection(s)
                self._sections.append(section)
            elif name == "lane":
                parent, lane = name, int(_number(values.get("id")))
                if values.get("type", "").lower() == "driving":
                    section.driving.add(lane)
            elif name in ("signal", "signalReference", "object"):
                parent = "sign" if self._add_sign(name, values, signals) else name
            elif name == "speed" and parent == "type":
                self._records.append(self._record(self._types[-1][0], values))
            elif name == "speed" and parent == "lane":
                record = self._record(section.s + _number(values.get("sOffset")), values)
                section.records.setdefault(lane, []).append(record)
            elif name == "validity" and parent == "sign":
                first, last = sorted(int(_number(values.get(end))) for end in ("fromLane", "toLane"))
                self._signs[-1].lanes.append(range(first, last + 1))

    def _record(self, s: float, speed: _Attributes) -> SpeedRecord:
        unit = speed.get("unit") or "m/s"
        road_type = next((kind for start, kind in reversed(self._types) if start <= s), "")
        return SpeedRecord(s, _kmh(speed.get("max"), unit), unit == "mph" and road_type == "town")

    def _add_sign(self, name: str, values: _Attributes, signals: dict[str, float | None]) -> bool:
        kmh: float | None
        if name == "object":
            if not (kmh := _object_kmh(values)):
                return False
        elif name == "signalReference":
            if values.get("id") not in signals:
                return False
            kmh = signals[values["id"]]
        elif not (kmh := _signal_kmh(values)) and values.get("type") not in _END_OF_LIMIT_SIGNS:
            return False
        s, t = _number(values.get("s")), _number(values.get("t"))
        self._signs.append(SpeedSign(s, kmh, t, values.get("orientation", "none"), []))
        return True

    def lane(self, section_id: int, lane: int, entry_s: float) -> PostedLane:
        section = self._sections[section_id]
        is_last = section is self._sections[-1]
        start, end = section.s, self._length_m if is_last else self._sections[section_id + 1].s
        along_s = entry_s < (start + end) / 2
        own = section.records.get(lane, [])
        edges = sorted({start, end, *(record.s for record in (*self._records, *own) if start < record.s < end)})
        changes: list[tuple[float, SpeedRecord | SpeedSign]] = []
        for low, high in pairwise(edges):
            if record := _in_force(own, low) or _in_force(self._records, low):
                changes.append((low - start if along_s else end - high, record))
        for sign in self._signs:
            is_here = (start <= sign.s or section_id == 0) and (sign.s < end or is_last)
            if is_here and _applies(sign, lane, section.driving, along_s=along_s):
                s = min(max(sign.s, start), end)
                changes.append((s - start if along_s else end - s, sign))
        return PostedLane(end - start, sorted(changes, key=lambda change: change[0]))


def _in_force(records: list[SpeedRecord], s: float) -> SpeedRecord | None:
    last = next((record for record in reversed(records) if record.s <= s), None)
    return last if last and last.kmh else None


def _applies(sign: SpeedSign, lane: int, driving_lanes: set[int], *, along_s: bool) -> bool:
    if sign.lanes:
        return any(lane in lanes for lanes in sign.lanes)
    if sign.t == 0:
        return sign.orientation != ("-" if along_s else "+")
    # CARLA's towns disagree on what the orientation means, but all put a sign on the side of the lanes that it is for.
    # A one-way road has signs on both sides.
    return sign.t * lane > 0 or all(sign.t * other <= 0 for other in driving_lanes)


class SpeedTags(NamedTuple):
    """What one pass over the file keeps. A large map's is cached, so a change here needs a new `CACHE_NAME`."""

    by_road: dict[int, str]  # joined with NUL, which XML cannot hold
    signals: dict[str, float | None]
    signs_kmh: list[float]  # the limit on each sign of the map


def speed_tags(opendrive: str) -> SpeedTags:
    found = SpeedTags({}, {}, [])
    road, tags = -1, list[str]()
    for match in _TAG.finditer(opendrive):
        tag = match[1]
        if tag is None:  # a comment
            continue
        if tag.startswith("road"):
            found.by_road[road] = "\0".join(tags)
            road, tags = int(_number(_attributes(tag).get("id"))), []
        elif tag.startswith("signal"):
            _add_signal(found, _attributes(tag))
        elif tag.startswith("object") and (kmh := _object_kmh(_attributes(tag))):
            found.signs_kmh.append(kmh)
        tags.append(tag)
    found.by_road[road] = "\0".join(tags)
    return found


def _add_signal(found: SpeedTags, signal: _Attributes) -> None:
    if (kmh := _signal_kmh(signal)) or signal.get("type") in _END_OF_LIMIT_SIGNS:
        found.signals[signal.get("id", "")] = kmh
    if kmh:
        found.signs_kmh.append(kmh)


class PostedLimits:
    def __init__(self, tags: SpeedTags) -> None:
        self._tags, self._signals, self.signs_kmh = tags
        self._roads: dict[int, _RoadLimits] = {}

    def lane(self, road_id: int, section_id: int, lane_id: int, entry_s: float) -> PostedLane:
        """The ids are CARLA's, and `entry_s` is the coordinate s at which traffic enters the lane."""
        if road_id not in self._roads:
            self._roads[road_id] = _RoadLimits(self._tags[road_id].split("\0"), self._signals)
        return self._roads[road_id].lane(section_id, lane_id, entry_s)
