"""The parameters of a scenario type: how each is read from route XML, and drawn for a generated route."""

import math
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass

from routestore.routes import Point

Attributes = Mapping[str, str]  # of one child of <scenario>
Value = float | str | tuple[float, float] | Point | None

_BLUEPRINT = re.compile(r"(static\.prop|vehicle)\.[\w.-]{1,100}")


def _attribute(attributes: Attributes, name: str) -> str:
    if name not in attributes:
        raise ValueError(f'has no attribute {name}="..."')
    return attributes[name]


def _number(attributes: Attributes, name: str, limits: tuple[float, float]) -> float:
    text = _attribute(attributes, name)
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not limits[0] <= number <= limits[1]:
        raise ValueError(f"has {name}={text[:40]!r}, which is not a number from {limits[0]:g} to {limits[1]:g}")
    return number


def _text(number: float, decimals: int, limits: tuple[float, float]) -> str:
    """Rounded, unless that takes it past a limit."""
    rounded = f"{number:.{decimals}f}"
    return rounded if limits[0] <= float(rounded) <= limits[1] else repr(number)


def _widened(limits: tuple[float, float], *ranges: tuple[float, float]) -> tuple[float, float]:
    """So that a type's own values are never refused."""
    for ends in (limits, *ranges):
        is_pair = isinstance(ends, tuple | list) and len(ends) == 2
        if not (is_pair and all(isinstance(end, int | float) and math.isfinite(end) for end in ends)):
            raise TypeError(f"{ends!r} is no range; write as in Number(40, (30, 70)), with the default first")
    values = [end for ends in (limits, *ranges) for end in ends]
    return min(values), max(values)


@dataclass(frozen=True)
class Number:
    """`<name value="50"/>`. Generated routes draw it from `published`. A file may also give any within `limits`."""

    default: float
    published: tuple[float, float]
    limits: tuple[float, float] = (1.0, 1000.0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "limits", _widened(self.limits, self.published, (self.default, self.default)))

    def read(self, attributes: Attributes) -> float:
        return _number(attributes, "value", self.limits)

    def draw(self, rng: random.Random) -> dict[str, str]:
        return {"value": _text(rng.uniform(*self.published), 2, self.limits)}


@dataclass(frozen=True)
class Interval:
    """`<name from="20" to="100"/>`. Each end has a published range of its own."""

    default: tuple[float, float]
    published_from: tuple[float, float]
    published_to: tuple[float, float]
    limits: tuple[float, float] = (1.0, 10_000.0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "limits", _widened(self.limits, self.default, self.published_from, self.published_to))

    def read(self, attributes: Attributes) -> tuple[float, float]:
        low, high = sorted(_number(attributes, name, self.limits) for name in ("from", "to"))
        return low, high

    def draw(self, rng: random.Random) -> dict[str, str]:
        """Both ends lie at the same share of their ranges, as dense flows have both small in public files."""
        share = rng.random()
        ends = (low + share * (high - low) for low, high in (self.published_from, self.published_to))
        return {name: _text(end, 0, self.limits) for name, end in zip(("from", "to"), ends, strict=True)}


@dataclass(frozen=True)
class Choice:
    """`<name value="left"/>`. With `strict` off, another word means the default, as it does on the leaderboard."""

    default: str
    words: tuple[str, ...]
    strict: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.words, str) or not self.words or not all(isinstance(word, str) for word in self.words):
            raise TypeError(f'{self.words!r} is no list of words; write as in Choice("left", ("left", "right"))')

    def read(self, attributes: Attributes) -> str:
        word = _attribute(attributes, "value")
        if word in self.words:
            return word
        if self.strict:
            raise ValueError(f"has value={word[:40]!r}, which is none of {', '.join(self.words)}")
        return self.default

    def draw(self, rng: random.Random) -> dict[str, str]:
        return {"value": rng.choice(self.words)}


@dataclass(frozen=True)
class Blueprint:
    """`<name value="static.prop.container"/>`: any prop or vehicle."""

    default: str
    published: tuple[str, ...]

    def read(self, attributes: Attributes) -> str:
        name = _attribute(attributes, "value")
        if not _BLUEPRINT.fullmatch(name):
            raise ValueError(f"has value={name[:40]!r}, which is no blueprint such as {self.default}")
        return name

    def draw(self, rng: random.Random) -> dict[str, str]:
        return {"value": rng.choice(self.published)}


@dataclass(frozen=True)
class Location:
    """`<name x="1" y="2" z="0"/>`. Without it, the type takes the place from the road."""

    default: None = None

    def read(self, attributes: Attributes) -> Point:
        x, y, z = (_number(attributes, name, (-1e6, 1e6)) for name in "xyz")
        return x, y, z

    def draw(self, rng: random.Random) -> dict[str, str]:
        return {}


Parameter = Number | Interval | Choice | Blueprint | Location

DIRECTION = Choice("", ("right", "left"))  # by default, the side on which traffic keeps
