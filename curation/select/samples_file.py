"""`samples.json`: the single frames to train on. They stay in their routes, and this file only names them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from routestore import files, formats
from routestore.errors import InputError

FORMAT = 1
SAMPLES_FILE = "samples.json"

Numbers = TypeVar("Numbers", bound=Iterable[int])


class Samples(Struct, kw_only=True):
    format: int = FORMAT
    source: str = ""
    keep: float = 0.0
    kept_share: float = 0.0  # frames_kept over frames_seen
    frames_seen: int = 0
    frames_kept: int = 0
    samples: dict[str, list[int]]  # frames in the source's numbering, by the keys of `keys_of`


def keys_of(names: Sequence[str], paths: Sequence[str]) -> list[str]:
    """A recording is known by its name, or by its path below the source where several have that name."""
    uses = Counter(names)
    return [name if uses[name] == 1 else path for name, path in zip(names, paths, strict=True)]


class FrameLookup(Generic[Numbers]):
    """Finds a route's frames in a map whose keys are folder names, or the ends of folders' paths."""

    def __init__(self, samples: Mapping[str, Numbers]) -> None:
        self._by_name: defaultdict[str, list[tuple[str, Numbers]]] = defaultdict(list)
        for key in sorted(samples, key=len, reverse=True):
            self._by_name[key.rpartition("/")[2]].append((f"/{key}", samples[key]))

    def _matches(self, route: PurePath | str) -> list[Numbers]:
        path = f"/{route}"
        return [frames for end, frames in self._by_name.get(path.rpartition("/")[2], ()) if path.endswith(end)]

    def __contains__(self, route: PurePath | str) -> bool:
        return bool(self._matches(route))

    def of(self, route: PurePath | str) -> Numbers | tuple[()]:
        """By the longest key that fits. A route that no key names has no frames."""
        return next(iter(self._matches(route)), ())


def read(path: Path) -> Samples:
    """`path` is the file, or the output of `select` that holds it."""
    file = path / SAMPLES_FILE if path.is_dir() else path
    if file != path and not file.exists() and (path / "selection.json").exists():
        raise InputError(
            f"{path} has no {SAMPLES_FILE}; version 0.2.0 wrote only clips. Run `routewarden select` again."
        )
    try:
        # Unlike msgspec, json takes file names that are not UTF-8, and a file that an editor gave a byte order mark.
        stored = json.loads(files.content(file))
        if isinstance(stored, dict) and "samples" in stored and isinstance(number := stored.get("format"), int):
            formats.refuse_newer(file, number, FORMAT)
        return msgspec.convert(stored, Samples)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        fault = f"is no list of samples ({error})" if file.is_file() else "is missing"
        raise InputError(f"{file} {fault}. Name the OUT of `routewarden select`.") from error
