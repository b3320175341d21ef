"""Route files and folders of them: finding the files, choosing among their routes, and the split of each."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from routestore import route_xml
from routestore.errors import InputError
from routestore.routes import Route, Split
from routestore.settings import PlanSettings

NO_SCENARIO = "none"
_NAMED_FOR_THE_SPLIT = re.compile(r"(routes?[\W_]*)?validation([\W_]*routes?)?", re.IGNORECASE)


@dataclass
class RouteFileContents:
    """What some route files hold."""

    routes: list[tuple[Route, Split]] = field(default_factory=list)  # those that the filters let through
    faults: list[str] = field(default_factory=list)  # a message for each file or route that cannot be read
    held_out_by: Counter[str] = field(default_factory=Counter)  # validation routes, by the name that makes them so
    towns: set[str] = field(default_factory=set)  # of all routes, before the filters
    scenarios: set[str] = field(default_factory=set)  # the same


def _walk(folder: Path, dataset: Path, seen: set[tuple[Path, bool]], faults: list[str]) -> Iterator[Path]:
    """Follows links. A folder is read a second time only if a link's name puts it in the other split."""
    key = (folder.resolve(), held_out_by(folder / "any.xml", dataset) is None)
    if key in seen:
        return
    seen.add(key)
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        faults.append(f"{folder}: {error.strerror}. Check its permissions.")
        return
    for path in paths:
        if os.path.isdir(path):
            yield from _walk(path, dataset, seen, faults)
        elif path.suffix.lower() == ".xml":
            if os.path.exists(path) and not path.is_file():
                faults.append(f"{path} is a pipe or a device. Move it out of the folder.")
            else:
                yield path
        elif path.is_symlink() and not os.path.exists(path):  # it may stand for a whole folder of routes
            faults.append(f"{path} is a link to {os.readlink(path)}, which cannot be reached. Mend or remove the link.")


def _files(source: Path, dataset: Path, faults: list[str]) -> list[Path]:
    if not source.exists():
        raise InputError(f"{source}: No such file or directory. Check the path.")
    if not source.is_dir():
        return [source]
    known = len(faults)
    if not (paths := list(_walk(source, dataset, set(), faults))) and len(faults) == known:
        raise InputError(f"{source} holds no .xml file. Name a route file, or a folder of them.")
    return paths


def held_out_by(path: Path, dataset: Path) -> str | None:
    """The name that puts a file's routes in the validation split: its own, or a folder's, before or after links.

    The search upwards stops at a folder with `training` in its name. A folder that also holds the dataset, such as
    `validation_study`, is probably a project's folder. It counts only if its name is just that of the split.
    """
    spellings = (os.path.abspath(path), os.path.realpath(path))
    for spelling in (Path(each) for each in spellings if "validation" in each.lower()):
        for part in (spelling, *spelling.parents):
            name = part.name.lower()
            if "validation" in name:
                if _NAMED_FOR_THE_SPLIT.fullmatch(name) or not dataset.is_relative_to(os.path.realpath(part)):
                    return part.name
            elif "training" in name and part != spelling:
                break
    return None


def _folded(names: Iterable[str]) -> set[str]:
    return {name.casefold() for name in names}


def read(sources: Iterable[Path], settings: PlanSettings, dataset: Path) -> RouteFileContents:
    """Raises InputError only for a source that is missing or empty. `dataset` is a resolved path."""
    reading = RouteFileContents()
    towns, only, skip = map(_folded, (settings.only_towns, settings.only_scenarios, settings.skip_scenarios))

    def wanted(town: str, scenarios: Collection[str]) -> bool:
        reading.towns.add(town)
        reading.scenarios.update(scenarios or [NO_SCENARIO])
        types = _folded(scenarios or [NO_SCENARIO])
        return (not towns or town.casefold() in towns) and (not only or bool(types & only)) and not types & skip

    for path in dict.fromkeys(path for source in sources for path in _files(source, dataset, reading.faults)):
        routes, faults = route_xml.read_each(path, wanted)
        reading.faults += faults
        if routes and (name := held_out_by(path, dataset)):
            reading.held_out_by[name] += len(routes)
            reading.routes += ((route, "validation") for route in routes)
        else:
            reading.routes += ((route, "training") for route in routes)
    return reading


def unmatched_filters(reading: RouteFileContents, settings: PlanSettings) -> list[str]:
    """A message for each value of a filter that no route has, as it may be mistyped."""
    filters = {
        "only_towns": (settings.only_towns, reading.towns),
        "only_scenarios": (settings.only_scenarios, reading.scenarios),
        "skip_scenarios": (settings.skip_scenarios, reading.scenarios),
    }
    return [
        f"plan.{key}: no route of these files has {value!r}. They have {', '.join(sorted(present))}."
        for key, (values, present) in filters.items()
        for value in values
        if present and value.casefold() not in _folded(present)
    ]
