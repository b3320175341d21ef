"""Flags labels that contradict the signals or the map. Such scenes do happen, so a flag asks for review and no more."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from curation.clean import user_files
from curation.clean.clocks import Values
from curation.clean.continuity import Times
from curation.clean.pseudonyms import words_of
from curation.clean.settings import LabelRuleSettings, SignalRule
from routestore.errors import InputError

SLACK_NS = 10**9  # a label is seldom placed on the very moment
Instant = Annotated[int, Meta(ge=0, le=2**62)]


class Label(Struct, frozen=True):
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

    def says(self, phrases: Sequence[str]) -> bool:
        words = f" {words_of(self.label)} "
        said = [f" {words_of(phrase)} " for phrase in phrases]
        return any(each in words and f" no{each}" not in words and f" not{each}" not in words for each in said)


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
        for feature in msgspec.json.decode(text, type=_Map).features:
            shapes.setdefault(feature.properties.kind, []).append(
                shapely.from_geojson(msgspec.json.encode(feature.geometry))
            )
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


class Rules:
    def __init__(self, settings: LabelRuleSettings) -> None:
        example = '{"label": "emergency braking", "start_ns": 1700000000000000000}'
        self._settings = settings
        self._labels = list(user_files.json_lines(settings.file, Label, example)) if settings.file else []
        self._zones = _zones(settings.map) if settings.map else None

    def given_for(self, bag: Path, frames: Times) -> list[Label]:
        """Those that name this bag, and those that name none and fall into its time."""
        return [
            label
            for label in self._labels
            if (
                bag.match(label.bag) or label.bag == bag.stem
                if label.bag
                else label.start_ns <= frames[-1] and label.last_ns >= frames[0]
            )
        ]

    def check(self, label: Label, frames: Times, signals: Mapping[str, Values]) -> Iterator[str | None]:
        """A reason for each rule that the label breaks, and None for each that cannot be checked."""
        span = slice(*np.searchsorted(frames, [label.start_ns - SLACK_NS, label.last_ns + SLACK_NS]))
        if span.start == span.stop:
            yield "it lies outside the time of the recording"
            return
        for rule in self._settings.signal_rules:
            if label.position is None and label.says(rule.words):
                values = signals[rule.signal][span]
                if not np.isfinite(values).any():
                    yield None
                elif reason := _contradiction(rule, values[np.isfinite(values)]):
                    yield reason
        middle = min(len(frames) - 1, int(np.searchsorted(frames, (label.start_ns + label.last_ns) // 2)))
        place = label.position or (signals["x_m"][middle], signals["y_m"][middle])
        for zone_rule in (rule for rule in self._settings.zone_rules if label.says(rule.words)):
            if self._zones is None or not np.isfinite(place).all():
                yield None
            elif zone_rule.zone in self._zones:
                import shapely

                if len(self._zones[zone_rule.zone].query(shapely.Point(place), "intersects")):
                    yield f"it lies on a polygon of the kind {zone_rule.zone}"


@lru_cache(maxsize=1)
def rules_for(settings: LabelRuleSettings, fingerprint: str) -> Rules:
    """A worker reads the files once. The fingerprint changes with their content."""
    return Rules(settings)
