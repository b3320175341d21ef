"""The name and place of a route's folder. The loaders read the town and the repetition from them."""

import os
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Literal

import xxhash

from routestore.frames.streams import MEASUREMENTS, RGB
from routestore.records import RouteRecord

ROUTE_DEPTH = 4  # folders from data/simlingo down to a route
UNKNOWN_TOWN = "Town00"
REPLACED_WORDS = (RGB.name, MEASUREMENTS.name)  # SimLingo's loader replaces these anywhere in a path
RESERVED_WORDS = (*REPLACED_WORDS, "lb1_split")  # it looks for these anywhere in a path
RESERVED_PATTERN = "|".join((*RESERVED_WORDS, "routes_training", "routes_validation"))


def town_in(name: str) -> str | None:
    """The town in a folder's name, spelled as CARLA does: `Town10HD` for `route_town10hd_3`."""
    found = re.search(r"town([0-9]{1,4})(hd)?", name, re.IGNORECASE)
    return f"Town{found[1]}{(found[2] or '').upper()}" if found else None


def town_with(record: RouteRecord | None, folder: Path) -> str:
    """A route without a record has the town that its folder's name holds."""
    return record.route.town if record else town_in(folder.name) or UNKNOWN_TOWN


def content_digest(route: Path, name: str) -> str:
    """A short hash of `name` and the route's first frame."""
    digest = xxhash.xxh3_64(os.fsencode(name))
    for first in (route / MEASUREMENTS.file(0), route / RGB.file(0)):
        with suppress(OSError):
            digest.update(first.read_bytes() if first.is_file() else b"")
    return digest.hexdigest()[:10]


def loadable_name(route: Path, name: str = "") -> str:
    """A name for another tool's route that both loaders accept. It does not change when the route grows."""
    name = name or route.name
    town = next(filter(None, map(town_in, reversed(route.parts))), UNKNOWN_TOWN)
    found = re.search(r"_Rep([0-9]{1,4})", name)
    repetition = int(found[1]) if found else 0
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    rest = re.sub(rf"Town\d+(HD)?|_Rep\d+|{RESERVED_PATTERN}", "-", plain)
    # Hyphens join the words, so that no reserved word can form again.
    words = "-".join(re.findall(r"[A-Za-z0-9]+", rest))[:80]
    return "_".join(filter(None, (town, f"Rep{repetition}", words, content_digest(route, name))))


def split_of(route: Path) -> Literal["training", "validation"]:
    return "validation" if "routes_validation" in route.parts else "training"


def is_published(route: Path) -> bool:
    """Whether the route lies where the loaders scan."""
    return route.parts[-ROUTE_DEPTH - 2 : -ROUTE_DEPTH] == ("data", "simlingo")


def naming_fault(parts: tuple[str, ...]) -> str | None:
    """What is wrong with a route's path below data/simlingo."""
    path = "/".join(parts)
    if len(parts) != ROUTE_DEPTH:
        return f"it is {len(parts)} folders below data/simlingo, and the loaders look only {ROUTE_DEPTH} deep"
    if not re.match(r"Town\d.*_Rep\d", parts[-1]):
        return "its name must start with Town<number> and hold _Rep<number>"
    if not path.isascii():
        return "its path holds a character outside ASCII, on which both loaders fail"
    if word := next((word for word in REPLACED_WORDS if word in path), None):
        return f"its path holds '{word}', which SimLingo's loader replaces in the whole path"
    return None
