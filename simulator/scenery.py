"""What stands beside the roads, made a region at a time. A region is the same whatever was made before it.

Of the things that `roadside` strews, those in the way of a car that keeps to any lane are dropped.
"""

import itertools
from collections import defaultdict
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import shapely

from simulator import clearance, shapes
from simulator.geometry import YAW, Array, enclosing, flat, footprints
from simulator.regions import CACHED_REGIONS, REGION_M, Region, inside, middle_of, regions_near
from simulator.roads import Roads, Section
from simulator.roadside import Roadside, RoadsideObject, post
from simulator.settings import StandinSettings
from simulator.shapes import LABEL, PART_COLUMNS
from simulator.signals import Sign
from simulator.wire import Label

THING_M = 12.0
"""No part of a thing is further than this from where it stands."""
SETBACK_M = 10.0
"""Nothing stands further than this from the lanes."""

Object = tuple[Label, list[float]]
"""A label and a box, as CARLA reports them: one box around all of a thing, crown or arm included."""


class PlacedObjects(NamedTuple):
    """Roadside objects, with their solids in the world."""

    things: list[RoadsideObject]
    solids: Array


class Patch(NamedTuple):
    """What stands in one region. `parts` are drawn and scanned; `solids`, with their `labels`, are collided with."""

    parts: Array
    solids: Array
    labels: Array
    meshes: list[tuple[RoadsideObject, Array]]
    """Each thing with its parts in the world. Signs are not among them."""
    signs: Array
    """Their parts. A signal over a lane hangs there with no pole."""


class Scenery:
    """What is "near" a place is all that reaches into the square of that half size around it, and perhaps more."""

    def __init__(self, roads: Roads, signs: list[Sign], settings: StandinSettings) -> None:
        self._roads, self._settings = roads, settings
        self._signs: dict[Region, list[Sign]] = defaultdict(list)
        for sign in signs:
            self._signs[regions_near(sign.at, 0)[0]].append(sign)
        self._placed_objects = lru_cache(CACHED_REGIONS)(self._place_along)
        self.patch = lru_cache(CACHED_REGIONS)(self._make_patch)
        self._objects = lru_cache(CACHED_REGIONS)(self._list_objects)
        self._parts = lru_cache(8)(self._join_parts)

    @cached_property
    def regions(self) -> frozenset[Region]:
        """Those in which anything can stand."""
        return self._roads.regions(SETBACK_M) | frozenset(self._signs)

    def parts_near(self, at: complex, reach_m: float) -> Array:
        return self._parts(self._near(at, reach_m + THING_M))

    def parts_along(self, start: complex, end: complex) -> Array:
        """All that a line between the two points can meet."""
        steps = int(abs(end - start) / (REGION_M / 4)) + 1
        step = (end - start) / steps
        near = (self._near(start + step * (number + 0.5), abs(step) / 2 + THING_M) for number in range(steps))
        return self._parts(tuple(sorted(set(itertools.chain(*near)))))

    def solids_near(self, at: complex, reach_m: float) -> tuple[Array, Array]:
        """The boxes that vehicles hit, and their labels."""
        patches = [self.patch(region) for region in self._near(at, reach_m + THING_M)]
        solids = np.vstack([np.zeros((0, YAW + 1)), *(patch.solids for patch in patches)])
        return solids, np.concatenate([np.zeros(0, int), *(patch.labels for patch in patches)])

    def objects_near(self, at: complex, reach_m: float) -> list[Object]:
        """Those of every region that the square overlaps."""
        return [each for region in self._near(at, reach_m) for each in self._objects(region)]

    # Of the whole town. On a large map, each of these takes about a minute.

    @cached_property
    def objects(self) -> list[Object]:
        return self.objects_near(0j, np.inf)

    @cached_property
    def parts(self) -> Array:
        return self.parts_near(0j, np.inf)

    def _near(self, at: complex, reach_m: float) -> tuple[Region, ...]:
        if reach_m == np.inf:
            return tuple(sorted(self.regions))
        return tuple(region for region in regions_near(at, reach_m) if region in self.regions)

    def _join_parts(self, regions: tuple[Region, ...]) -> Array:
        return np.vstack([np.zeros((0, PART_COLUMNS)), *(self.patch(region).parts for region in regions)])

    def _place_along(self, section: Section) -> PlacedObjects:
        return _placed_objects(list(Roadside(section, self._settings, self._roads.ground.terrain_z).things()))

    def _make_patch(self, region: Region) -> Patch:
        things, solids = self._standing_around(region)
        own = np.flatnonzero(inside(region, np.array([thing.at for thing in things], complex)))
        things, solids = [things[index] for index in own], solids[own]
        labels = np.array([thing.label for thing in things], int)
        poles = {thing.at for thing in things if not len(thing.parts)}
        shown = (sign.parts()[0 if sign.at in poles else 1 :] for sign in self._signs.get(region, ()))
        signs = np.vstack([np.zeros((0, PART_COLUMNS)), *shown])
        things = [thing for thing in things if len(thing.parts)]
        counts = [len(thing.parts) for thing in things]
        local = np.vstack([np.zeros((0, PART_COLUMNS)), *(thing.parts for thing in things)])
        parts = shapes.placed(local, *(values.repeat(counts) for values in _stances(things)))
        meshes = list(zip(things, np.split(parts, np.cumsum(counts, dtype=int)), strict=False))
        return Patch(np.vstack([parts, signs]), solids, labels, meshes, signs)

    def _standing_around(self, region: Region) -> PlacedObjects:
        """The things that are in nobody's way. This is right for those in the region, and there are some beyond it."""
        middle, reach_m = middle_of(region), REGION_M / 2 + 2 * THING_M
        sections = self._roads.near(middle, reach_m + THING_M)
        signs = [sign for near in regions_near(middle, reach_m) for sign in self._signs.get(near, ())]
        poles = [
            RoadsideObject(Label.POLE, np.zeros((0, PART_COLUMNS)), post(0.06, 2.1), s.at, s.z, 0.0) for s in signs
        ]
        strewn = [*map(self._placed_objects, sections), _placed_objects(poles)]
        things, solids = [thing for each in strewn for thing in each.things], np.vstack([s.solids for s in strewn])
        offset = flat(solids) - middle
        kept = np.flatnonzero(np.maximum(np.abs(offset.real), np.abs(offset.imag)) < reach_m)
        labels = np.array([things[index].label for index in kept], int)
        if len(kept):
            clear = ~clearance.in_the_way(sections, solids[kept], labels)
            kept = kept[clear][~_crowded_out(solids[kept[clear]], labels[clear])]
        return PlacedObjects([things[index] for index in kept], solids[kept])

    def _list_objects(self, region: Region) -> list[Object]:
        meshes = [(thing.label, parts) for thing, parts in self.patch(region).meshes if not self._is_joined(thing)]
        # A server lists each mesh of an object, so a parked car's cabin has a box of its own too.
        meshes += [(label, parts[3:4]) for label, parts in meshes if label == Label.CAR]
        meshes += self._joined_fences(region)
        objects: list[Object] = []
        if meshes:
            boxes = enclosing(np.vstack([parts for _, parts in meshes]), [len(parts) for _, parts in meshes])
            objects += zip((label for label, _ in meshes), boxes.tolist(), strict=True)
        return objects + [(Label(int(part[LABEL])), part[: YAW + 1]) for part in self.patch(region).signs.tolist()]

    def _is_joined(self, thing: RoadsideObject) -> bool:
        return thing.run is not None and self._settings.oversized_fences

    def _joined_fences(self, region: Region) -> list[tuple[Label, Array]]:
        """The parts of each fence. One that runs through several regions is listed in the first of them."""
        fences: dict[tuple[int, int] | None, tuple[Label, list[Array]]] = {
            thing.run: (thing.label, []) for thing, _ in self.patch(region).meshes if self._is_joined(thing)
        }
        neighbours = self._near(middle_of(region), REGION_M) if fences else ()
        for other in neighbours:
            for thing, parts in self.patch(other).meshes:
                if thing.run in fences and other < region:
                    del fences[thing.run]
                elif thing.run in fences:
                    fences[thing.run][1].append(parts)
        return [(label, np.vstack(pieces)) for label, pieces in fences.values()]


def _stances(things: list[RoadsideObject]) -> tuple[Array, Array, Array]:
    """Their places, heights and headings."""
    at = np.array([thing.at for thing in things], complex)
    return at, np.array([thing.z for thing in things]), np.array([thing.yaw for thing in things])


def _placed_objects(things: list[RoadsideObject]) -> PlacedObjects:
    solids = np.zeros((len(things), PART_COLUMNS))
    solids[:, : YAW + 1] = np.reshape([thing.solid for thing in things], (-1, YAW + 1))
    return PlacedObjects(things, shapes.placed(solids, *_stances(things))[:, : YAW + 1])


def _crowded_out(solids: Array, labels: Array) -> Array:
    """Buildings and parked cars give way to whatever they overlap; of two of them, the earlier one does."""
    polygons = clearance.polygons(footprints(solids))
    gives_way = np.isin(labels, (Label.BUILDING, Label.CAR))
    first, second = shapely.STRtree(polygons).query(polygons, predicate="intersects")
    dropped = np.zeros(len(solids), bool)
    dropped[first[gives_way[first] & (~gives_way[second] | (first < second))]] = True
    return dropped
