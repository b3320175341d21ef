"""The frames of a dataset as one sequence, and the filters that choose among them."""

import math
import operator
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, SupportsIndex, get_args

import numpy as np

from curation.select import samples_file
from routestore import ownership
from routestore.display.text import count
from routestore.errors import InputError
from routestore.frames.names import UNKNOWN_TOWN
from routestore.route_index import RouteEntry
from routestore.routes import Split
from routewarden.reading import index
from routewarden.reading.index import LeftOut
from routewarden.reading.sample import OpenRoute, Sample

MAX_OPEN_ROUTES = 2048  # in each process; one takes a few kilobytes

Names = str | Iterable[str]


def _future(frame_s: float, future_s: float, step_s: float | None) -> range:
    """How many frames after a sample each of its waypoints is."""
    step = 1 if step_s is None else round(step_s / frame_s)
    if step_s is not None and (step < 1 or not math.isclose(step * frame_s, step_s)):
        raise InputError(f"waypoint_step_s is {step_s}, and frames are {frame_s} s apart. Give a multiple of that.")
    return range(step, math.floor(future_s / frame_s + 1e-6) + 1, step)


class Dataset:
    """The routes that were there when it was opened. It holds no open file, so it can be forked and pickled."""

    def __init__(
        self,
        root: Path,
        chosen: Sequence[tuple[RouteEntry, Sequence[int]]],
        futures: Mapping[float, range],
        streams: tuple[str, ...] | None,
        left_out: Sequence[LeftOut],
    ) -> None:
        self.root, self.left_out = root, left_out
        self.routes = [route for route, _ in chosen]
        self._futures, self._streams = futures, streams
        # Arrays, since a forked worker copies the memory of each Python object that it touches.
        self._ends = np.cumsum([len(frames) for _, frames in chosen], dtype=np.int64)
        self._frames = [frames if isinstance(frames, range) else np.array(frames, np.int32) for _, frames in chosen]
        self._open: dict[int, OpenRoute] = {}

    def __repr__(self) -> str:
        return f"<Dataset: {count(len(self), 'frame')} of {count(len(self.routes), 'route')} in {self.root}>"

    def __len__(self) -> int:
        return int(self._ends[-1]) if self.routes else 0

    def __getitem__(self, position: SupportsIndex) -> Sample:
        number, length = operator.index(position), len(self)
        if not -length <= number < length:
            raise IndexError(f"There is no sample {number} among {length:,}.")
        number %= length
        route = int(self._ends.searchsorted(number, "right"))
        return Sample(self._route(route), int(self._frames[route][number - int(self._ends[route])]))

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def _route(self, number: int) -> OpenRoute:
        if (route := self._open.get(number)) is None:
            if len(self._open) >= MAX_OPEN_ROUTES:
                self._open.clear()
            entry = self.routes[number]
            route = self._open[number] = OpenRoute(self.root, entry, self._futures[entry.frame_s], self._streams)
        return route


def _names(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _wanted(what: str, given: Names, present: set[str]) -> set[str]:
    """The dataset's spellings of the given names. A name that no route has is probably mistyped."""
    folded = {name.casefold(): name for name in _names(given)}
    if unknown := folded.keys() - {name.casefold() for name in present}:
        has = ", ".join(sorted(present)) or "none"
        raise InputError(f"No route has the {what} {folded[min(unknown)]!r}. The dataset has: {has}.")
    return {name for name in present if name.casefold() in folded}


def _filtered(routes: list[RouteEntry], split: str, town: Names | None, scenario: Names | None) -> list[RouteEntry]:
    kept = [route for route in routes if split in (route.split, "both")]
    if split == "training" and routes and not kept:
        raise InputError("The dataset has only validation routes. Give split='validation' to open them.")
    if town is not None:
        towns = _wanted("town", town, {route.town for route in routes} - {UNKNOWN_TOWN})
        kept = [route for route in kept if route.town in towns]
    if scenario is not None:
        present = {name for route in routes for each in route.scenarios for name in (each.type, each.family) if name}
        kinds = _wanted("scenario", scenario, present)
        kept = [route for route in kept if any(each.type in kinds or each.family in kinds for each in route.scenarios)]
    return kept


def _picked(
    root: Path, routes: list[RouteEntry], samples: Mapping[str, Iterable[int]] | str | os.PathLike[str]
) -> dict[str, set[int]]:
    """By the route's place."""
    stored = None
    if not isinstance(samples, Mapping):
        stored = samples_file.read(Path(os.path.expanduser(samples)))
        samples = stored.samples
    lookup = samples_file.FrameLookup({key: set(map(operator.index, frames)) for key, frames in samples.items()})
    folders = {route.place: f"{root}/{route.place}" for route in routes}
    picked = {place: set(lookup.of(path)) for place, path in folders.items() if path in lookup}
    if samples and routes and not picked:
        hint = f"Its keys are folder names, such as {routes[0].name}."
        if stored and stored.source:
            hint = f"They were selected from {stored.source}: open that folder, or a copy of it."
        raise InputError(f"samples names no route of {root}. {hint}")
    if routes and (missing := len(samples) - len(picked)) > 0:
        warnings.warn(f"samples names {count(missing, 'route')} that {root} does not hold.", stacklevel=3)
    return picked


def open(  # noqa: A001
    folder: str | os.PathLike[str],
    *,
    split: Split | Literal["both"] = "training",
    town: Names | None = None,
    scenario: Names | None = None,
    samples: Mapping[str, Iterable[int]] | str | os.PathLike[str] | None = None,
    streams: Names | None = None,
    future_s: float = 2.5,
    waypoint_step_s: float | None = None,
    lead_in: bool = False,
) -> Dataset:
    """The frames that training may see, and that have `future_s` of their route ahead. It changes nothing in `folder`.

    `scenario` keeps the routes on which such a type or family happened. `samples` is the output of `select`, its
    samples.json, or frame numbers by the name of a route's folder. `streams` are those that a DataLoader's batches
    hold: by default, the colour cameras. `lead_in` adds the frames before each takeover, in which a student drove.
    """
    if lead_in and future_s:
        raise InputError("lead_in needs future_s=0, since those frames' waypoints would be the student's driving.")
    if split not in ("both", *get_args(Split)):
        raise InputError(f"split is {split!r}. Give 'training', 'validation' or 'both'.")
    for name, seconds in (("future_s", future_s), ("waypoint_step_s", waypoint_step_s or 0)):
        if not 0 <= seconds <= 3600:
            raise InputError(f"{name} is {seconds}. Give seconds, from 0 to 3600.")
    root = ownership.locate(Path(os.path.expanduser(folder))).root
    routes, left_out = index.scan(root)
    if left_out:
        problem = f"{root}: {count(len(left_out), 'route')} left out. The first, {left_out[0].place}: "
        problem += f"{left_out[0].reason}. `routewarden audit` lists the faults."
        if not routes:
            raise InputError(problem)
        warnings.warn(problem, stacklevel=2)
    picked = None if samples is None else _picked(root, routes, samples)
    routes = _filtered(routes, split, town, scenario)
    futures = {frame_s: _future(frame_s, future_s, waypoint_step_s) for frame_s in {route.frame_s for route in routes}}
    chosen: list[tuple[RouteEntry, Sequence[int]]] = []
    unusable = 0
    for route in routes:
        future = futures[route.frame_s]
        first = 0 if lead_in else route.lead_in_frames
        frames: Sequence[int] = range(first, route.frames - (future[-1] if future else 0))
        if picked is not None:
            frames = sorted(frame for frame in picked.get(route.place, ()) if frame in frames)
            unusable += len(picked.get(route.place, ())) - len(frames)
        if frames:
            chosen.append((route, frames))
    if unusable:
        problem = f"outside their route, in its lead-in, or without {future_s} s of future"
        warnings.warn(f"Left out {count(unusable, 'frame')} of samples: {problem}.", stacklevel=2)
    dataset = Dataset(root, chosen, futures, None if streams is None else tuple(_names(streams)), left_out)
    if streams is not None and chosen:
        opened = dataset._route(0)
        if unknown := set(opened.batched) - opened.streams.keys():
            raise InputError(f"The rig has no stream {min(unknown)!r}. It has: {', '.join(opened.streams)}.")
    return dataset
