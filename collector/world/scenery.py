"""What is built into a map: parked cars that are not actors, walls, fences, poles and trees."""

import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import carla
import numpy as np

from collector.geometry import Box, Boxes, Floats, Points, facing, flat, point, touching

_LABEL = carla.CityObjectLabel
_PARKED = {
    _LABEL.Car: "car",
    _LABEL.Truck: "truck",
    _LABEL.Bus: "bus",
    _LABEL.Motorcycle: "motorcycle",
    _LABEL.Bicycle: "bicycle",
}
_SOLID = (
    *(_LABEL.Buildings, _LABEL.Fences, _LABEL.GuardRail, _LABEL.Poles, _LABEL.Static, _LABEL.Dynamic),
    *(_LABEL.TrafficLight, _LABEL.TrafficSigns, _LABEL.Vegetation, _LABEL.Walls),
)
_OPAQUE = (_LABEL.Buildings, _LABEL.Walls)  # trees and fences leave gaps
_BUMPER_M = 0.6
_RAY_STATIONS = 4
_SMALL_M = 1.5  # half a diagonal; a thing of this size can stand between two rays
_HIT_SIZE = 0.15 + 0.15j
_RELIST_M, _STALE_M = 300.0, 450.0
_MAX_NEW_ACTORS = 500
_PART_MARGIN_M = 0.3
_LARGE_MAP_M = 2000.0  # the size of a tile
_IN_ANY_TOWN = (_LABEL.Buildings, _LABEL.Vegetation, _LABEL.Fences, _LABEL.GuardRail)
_MOVED_BOX_M = 1.7  # in hybrid physics mode, the Traffic Manager moves far vehicles between two ticks
_SAME_BOX_M = 0.6  # from an actor's origin to the middle of its box, seen from above
_PAST_HIT_M = 0.5


class OpaqueBoxes(NamedTuple):
    to_world: Floats  # a 4x4 matrix from the centre of each
    extent: Floats  # half sizes


NOTHING_OPAQUE = OpaqueBoxes(np.zeros((0, 4, 4)), np.zeros((0, 3)))


class ParkedVehicle(NamedTuple):
    """One that belongs to the map."""

    id: int  # negative, so that it is no actor's, and the same in every run
    kind: str
    box: carla.BoundingBox  # in the world


def _whole_vehicles(parts: list[tuple[str, carla.BoundingBox]]) -> list[ParkedVehicle]:
    """A server lists each mesh, so doors, wheels and glass can have boxes of their own. The largest is the vehicle."""
    parts = sorted(parts, key=lambda part: -part[1].extent.x * part[1].extent.y * part[1].extent.z)
    found = _LevelBoxes([box for _, box in parts])
    is_part, vehicles = np.zeros(len(parts), bool), []
    for number, (kind, box) in enumerate(parts):
        if not is_part[number] and min(point(box.extent)) > 0:
            local = (found.boxes.centre - flat(box.location)) / facing(box.rotation)
            offsets = np.abs([local.real, local.imag, found.z - box.location.z]).T
            is_part |= (offsets < np.add(point(box.extent), _PART_MARGIN_M)).all(axis=1)
            place = ",".join(f"{value:.1f}" for value in point(box.location))
            vehicles.append(ParkedVehicle(-1 - zlib.crc32(place.encode()) // 4, kind, box))
    return vehicles


class _LevelBoxes:
    """Boxes, with the heights between which each lies."""

    def __init__(self, found: list[carla.BoundingBox]) -> None:
        self.boxes = Boxes.of([Box(flat(box.location), facing(box.rotation), flat(box.extent)) for box in found])
        self.radius = np.abs(self.boxes.half_size)
        self.z: Floats = np.array([box.location.z for box in found])
        self.half_height: Floats = np.array([box.extent.z for box in found])

    def near(self, points: Points, z: Floats, reach_m: float) -> Boxes:
        """The boxes around a stretch of road that span the height of a car's bumper."""
        middle = points[len(points) // 2]
        close = np.abs(self.boxes.centre - middle) < self.radius + np.abs(points - middle).max() + reach_m
        close &= np.abs(self.z - z.mean() - _BUMPER_M) < self.half_height + np.ptp(z) / 2 + _BUMPER_M / 2
        return Boxes(*(field[close] for field in self.boxes))


class Scenery:
    """Finds the scenery that stands in a car's way.

    A parked car fills its box. Any other box encloses a whole mesh, such as a bent fence or a tree with its crown, and
    often covers free road. Such a box is only a reason to cast a ray there.
    """

    def __init__(self, world: carla.World, carla_map: carla.Map) -> None:
        self._world, self._map = world, carla_map
        places = np.array([flat(place.location) for place in carla_map.get_spawn_points()] or [0j])
        is_wide = max(np.ptp(places.real), np.ptp(places.imag)) > _LARGE_MAP_M
        self.is_streamed = is_wide or not any(len(world.get_environment_objects(label)) for label in _IN_ANY_TOWN)
        self._listed_at: complex | None = None
        self._is_doubtful = False  # the list may hold actors
        self._opaque: OpaqueBoxes | None = None

    def _refresh(self, here: complex) -> None:
        """A large map lists only the tiles that are loaded."""
        moved_m = math.inf if self._listed_at is None else abs(here - self._listed_at)
        if self._listed_at is not None and not (self.is_streamed and (moved_m > _RELIST_M or self._is_doubtful)):
            return
        parts = [(kind, box) for label, kind in _PARKED.items() for box in self._boxes((label,))]
        is_doubtful = self.is_streamed and self._has_unlisted_actors()
        if is_doubtful and moved_m < _STALE_M:
            return  # the old list will do until the next tick
        if is_doubtful:
            parts = [(kind, box) for kind, box in parts if not self._is_in_lane(box.location)]
        self._listed_at, self._is_doubtful, self._opaque = here, is_doubtful, None
        self._vehicles = _whole_vehicles(parts)
        self._parked = _LevelBoxes([vehicle.box for vehicle in self._vehicles])
        self._solid = _LevelBoxes(self._boxes(_SOLID))

    def _has_unlisted_actors(self) -> bool:
        """Level boxes include what was spawned since the last tick, of which the client knows no place yet."""
        newest = max(state.id for state in self._world.get_snapshot())
        found = self._world.get_actors(list(range(newest + 1, newest + _MAX_NEW_ACTORS)))
        return any(actor.type_id.startswith(("vehicle.", "static.")) for actor in found)

    def _boxes(self, labels: tuple[carla.CityObjectLabel, ...]) -> list[carla.BoundingBox]:
        """A large map's tiles hold no environment objects. Its level boxes cover them, and the actors too."""
        if not self.is_streamed:
            return [each.bounding_box for label in labels for each in self._world.get_environment_objects(label)]
        found = [box for label in labels for box in self._world.get_level_bbs(label)]
        centres = np.array([flat(box.location) for box in found], np.complex128)
        is_actor = np.zeros(len(found), bool)
        actors = self._world.get_actors()
        for kind, tolerance_m in (("vehicle.*", _MOVED_BOX_M), ("static.*", _SAME_BOX_M)):
            for actor in actors.filter(kind):
                is_actor |= np.abs(centres - flat(actor.get_location())) < tolerance_m
        return [box for box, skipped in zip(found, is_actor.tolist(), strict=True) if not skipped]

    def opaque(self, here: complex, reach_m: float) -> OpaqueBoxes:
        """The buildings and walls within about `reach_m`."""
        self._refresh(here)
        if self._opaque is None:
            found = self._boxes(_OPAQUE)
            matrices = np.array([carla.Transform(box.location, box.rotation).get_matrix() for box in found])
            extents = np.array([point(box.extent) for box in found])
            self._opaque = OpaqueBoxes(matrices.reshape(-1, 4, 4), extents.reshape(-1, 3))
        to_world, extent = self._opaque
        apart = np.hypot(to_world[:, 0, 3] - here.real, to_world[:, 1, 3] - here.imag)
        near = apart < reach_m + np.hypot(extent[:, 0], extent[:, 1])
        return OpaqueBoxes(to_world[near], extent[near])

    def parked(self, points: Points, z: Floats, reach_m: float) -> list[Box]:
        """The parked vehicles within about `reach_m` of a stretch of road."""
        self._refresh(points.item(0))
        boxes = self._parked.near(points, z, reach_m)
        close = np.abs(boxes.centre[:, None] - points).min(axis=1) < np.abs(boxes.half_size) + reach_m
        return [Box(*fields) for fields in zip(*(field[close].tolist() for field in boxes), strict=True)]

    def parked_around(self, here: carla.Location, radius_m: float) -> list[ParkedVehicle]:
        self._refresh(flat(here))
        apart_m = np.hypot(np.abs(self._parked.boxes.centre - flat(here)), self._parked.z - here.z)
        return [self._vehicles[number] for number in np.flatnonzero(apart_m < radius_m).tolist()]

    def _is_in_lane(self, location: carla.Location) -> bool:
        """No map has a parked car there."""
        lane = self._map.get_waypoint(location)
        return bool(abs(flat(lane.transform.location) - flat(location)) < lane.lane_width / 2)

    def struck(self, points: Points, headings: Points, z: Floats, half_size: complex) -> list[Box]:
        """Where a body that moves through these poses, a metre apart, would meet a solid surface."""
        self._refresh(points.item(0))
        boxes = self._solid.near(points, z, abs(half_size))
        suspects, poses = touching(boxes, points, headings, half_size)
        rays: list[tuple[complex, complex, int, int]] = []
        for first in sorted({pose - pose % _RAY_STATIONS for pose in poses.tolist()}):
            last = min(first + _RAY_STATIONS, len(points) - 1)
            for corner in (half_size, half_size.conjugate(), half_size.real):
                start, end = (points.item(at) + headings.item(at) * corner for at in (first, last))
                rays.append((start, end, first, last))
        for suspect in set(suspects[np.abs(boxes.half_size[suspects]) < _SMALL_M].tolist()):
            pose = int(np.abs(points - boxes.centre[suspect]).argmin())
            rays.append((points.item(pose), boxes.centre.item(suspect), pose, pose))
        return [
            Box(flat(hit.location), 1, _HIT_SIZE)
            for start, end, first, last in rays
            for hit in self._hits(_raised(start, z.item(first)), _raised(end, z.item(last)))
            if hit.label in _SOLID
        ]

    def vehicle_surfaces(self, start: complex, end: complex, ground_z: float) -> list[carla.Location]:
        """Where a level ray at bumper height meets any part of a vehicle."""
        hits = self._hits(_raised(start, ground_z), _raised(end, ground_z))
        return [hit.location for hit in hits if hit.label in _PARKED]

    def _hits(self, start: carla.Location, end: carla.Location) -> Iterator[carla.LabelledPoint]:
        """All that a segment meets. `cast_ray` would say so in one call, but misplaces its ends on a large map."""
        length_m, done_m = start.distance(end), 0.0
        while done_m < length_m:
            direction = (end - start) / length_m
            hit = self._world.project_point(carla.Location(start + direction * done_m), direction, length_m - done_m)
            if hit is None:
                return
            yield hit
            done_m = max(done_m, start.distance(hit.location)) + _PAST_HIT_M


def _raised(place: complex, ground_z: float) -> carla.Location:
    return carla.Location(place.real, place.imag, ground_z + _BUMPER_M)
