"""Flags labels that contradict the signals or the map. Such scenes do happen, so a flag only asks for review."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path, PurePath
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from curation.clean import user_files
from curation.clean.clocks import Values
from curation.clean.continuity import Times
from curation.clean.reading import search
from curation.clean.reading.channels import Channel
from curation.clean.settings import LabelRuleSettings, SignalRule
from routestore.errors import InputError

SLACK_NS = 10**9  # people seldom place a label at the exact time
Instant = Annotated[int, Meta(ge=0, le=2**62)]
_EPOCH_NS = 10**17  # a recorder's time beyond this is a date, and not the time since a simulation began
_UNITS = {"microseconds": 10**3, "milliseconds": 10**6, "seconds": 10**9}
_MIN_ZONE_M2 = 1e-3
# Chinese, Japanese and Thai put no spaces between words, so there each character is matched on its own.
_UNSPACED = re.compile("([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff])")
_NEGATIONS = ("no", "not", "不", "未", "无", "無", "非", "没", "没 有")


@lru_cache(maxsize=4096)
def _words(text: str) -> str:
    """In any script and any case, with one space around each."""
    text = re.sub("(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", text)).casefold()
    spaced = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in text)
    return " ".join(["", *_UNSPACED.sub(r" \1 ", spaced).split(), ""])


def _kind(name: str) -> str:
    return _words(name).replace(" ", "")


def holds_labels(channel: Channel, settings: LabelRuleSettings) -> bool:
    named = any(fnmatchcase(channel.topic.casefold(), pattern.casefold()) for pattern in settings.topics)
    return named and channel.type == "std_msgs/msg/String"


class TimedLabel(Struct, frozen=True, forbid_unknown_fields=True):
    """One with a position is about another object than the vehicle itself."""

    label: str
    start_ns: Instant
    end_ns: Instant = 0
    bag: str = ""
    position: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if 0 < self.end_ns < self.start_ns:
            raise ValueError("it ends before it starts")

    @property
    def last_ns(self) -> int:
        return self.end_ns or self.start_ns

    def says(self, phrases: Sequence[str]) -> str | None:
        """The first of the phrases that it has, and does not deny."""
        words = _words(self.label)
        said = (phrase for phrase in phrases if _words(phrase) in words)
        return next((each for each in said if all(f" {no}{_words(each)}" not in words for no in _NEGATIONS)), None)


class FileLabel(NamedTuple):
    """A label of the user's file that is about one bag."""

    line: int
    label: TimedLabel
    unit: str  # in which the file gave its times, if those were not nanoseconds


class RuleViolation(NamedTuple):
    phrase: str  # of the rule
    reason: str | None  # None if the rule cannot be checked


class _Properties(Struct):
    kind: str


class _Feature(Struct):
    properties: _Properties
    geometry: dict[str, Any]


class _Map(Struct):
    features: list[_Feature]


def _zones(path: str) -> dict[str, Any]:
    import shapely

    shapes: dict[str, list[Any]] = {}
    text = user_files.text_of(path)
    try:
        for number, feature in enumerate(msgspec.json.decode(text, type=_Map).features, 1):
            shape = shapely.from_geojson(msgspec.json.encode(feature.geometry))
            if shapely.envelope(shape).area < _MIN_ZONE_M2 or not shape.geom_type.endswith("Polygon"):
                raise InputError(
                    f"{path}: feature {number} is no polygon, or too small to be in metres. Give polygons in the "
                    "odometry's frame, not in degrees."
                )
            shapes.setdefault(_kind(feature.properties.kind), []).append(shape)
    except (msgspec.DecodeError, RecursionError, shapely.GEOSException) as error:
        raise InputError(
            f"{path}: {error}. Give a GeoJSON FeatureCollection of polygons with a property `kind`."
        ) from error
    return {kind: shapely.STRtree(parts) for kind, parts in shapes.items()}


def _contradiction(rule: SignalRule, values: Values) -> str | None:
    low = -math.inf if rule.at_least is None else rule.at_least
    high = math.inf if rule.at_most is None else rule.at_most
    distances = np.maximum(low - values, values - high)
    if distances.min() <= 0 or (values.min() < low and values.max() > high):
        return None
    bounds = (f"at {word} {bound:g}" for word, bound in (("least", low), ("most", high)) if math.isfinite(bound))
    return f"{rule.signal} should be {' and '.join(bounds)}, and comes no closer than {values[distances.argmin()]:.2f}"


class LabelChecker:
    def __init__(self, settings: LabelRuleSettings) -> None:
        example = '{"label": "emergency braking", "start_ns": 1700000000000000000}'
        self.settings = settings
        self._labels = dict(user_files.json_lines(settings.file, TimedLabel, example)) if settings.file else {}
        self._zones = _zones(settings.map) if settings.map else None

    def lines(self) -> set[int]:
        return set(self._labels)

    def unused_kinds(self) -> list[str]:
        """The map's kinds that no rule names. They matter only if some rule finds no polygon of its own kind."""
        wanted = {_kind(rule.zone) for rule in self.settings.zone_rules}
        return sorted(self._zones.keys() - wanted) if self._zones and wanted - self._zones.keys() else []

    def given_for(self, bag: Path, frames: Times) -> Iterator[FileLabel]:
        """Those that name this bag or one of its files, and those that name none and fall into its time."""
        if not self._labels:
            return
        files = [bag, *search.files_of(bag)]
        paths = [PurePath(str(each).casefold()) for path in files for each in (path, path.parent / search.stem(path))]

        @cache
        def is_named(name: str) -> bool:
            pattern = name.strip().casefold().replace("\\", "/")
            return bool(pattern.strip("./")) and any(path.match(pattern) or path.name == pattern for path in paths)

        units = {"": 1} | (_UNITS if frames[0] > _EPOCH_NS else {})
        first, last = int(frames[0]), int(frames[-1])
        for line, label in self._labels.items():
            if label.bag and not is_named(label.bag):
                continue
            for unit, factor in units.items():
                start_ns, last_ns = label.start_ns * factor, label.last_ns * factor
                if start_ns <= last + factor and first - factor <= last_ns <= 2**62:
                    yield FileLabel(line, replace(label, start_ns=start_ns, end_ns=label.end_ns * factor), unit)
                    break
            else:
                if label.bag:
                    yield FileLabel(line, label, "")

    def check(self, label: TimedLabel, frames: Times, signals: Mapping[str, Values]) -> Iterator[RuleViolation]:
        """One for each rule that the label breaks, or that cannot be checked."""
        span = slice(*np.searchsorted(frames, [label.start_ns - SLACK_NS, label.last_ns + SLACK_NS]))
        if span.start == span.stop:
            yield RuleViolation("a label", "it lies outside the time of the recording")
            return
        for rule in self.settings.signal_rules:
            if label.position is None and (phrase := label.says(rule.words)):
                values = signals[rule.signal][span]
                if not np.isfinite(values).any():
                    yield RuleViolation(phrase, None)
                elif reason := _contradiction(rule, values[np.isfinite(values)]):
                    yield RuleViolation(phrase, reason)
        middle = min(len(frames) - 1, int(np.searchsorted(frames, (label.start_ns + label.last_ns) // 2)))
        place = label.position or (signals["x_m"][middle], signals["y_m"][middle])
        for zone_rule in self.settings.zone_rules:
            if not (phrase := label.says(zone_rule.words)):
                continue
            if self._zones is None or not np.isfinite(place).all():
                yield RuleViolation(phrase, None)
            elif (zones := self._zones.get(_kind(zone_rule.zone))) is not None:
                import shapely

                if len(zones.query(shapely.Point(place), "intersects")):
                    yield RuleViolation(phrase, f"it lies on a polygon of the kind {zone_rule.zone}")


@lru_cache(maxsize=1)
def rules_for(settings: LabelRuleSettings, fingerprint: str) -> LabelChecker:
    """A worker reads the files once. The fingerprint changes with their content."""
    return LabelChecker(settings)
