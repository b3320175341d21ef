"""What is built into a map: parked cars that are not actors, walls, fences, poles and trees."""

from collections.abc import Iterator
from typing import NamedTuple

import carla
import numpy as np

from collector.geometry import Box, Boxes, Floats, Points, facing, flat, point, touching

_LABEL = carla.CityObjectLabel
_PARKED = (_LABEL.Car, _LABEL.Truck, _LABEL.Bus, _LABEL.Motorcycle, _LABEL.Bicycle)
_SOLID = (
    *(_LABEL.Buildings, _LABEL.Fences, _LABEL.GuardRail, _LABEL.Poles, _LABEL.Static, _LABEL.Dynamic),
    *(_LABEL.TrafficLight, _LABEL.TrafficSigns, _LABEL.Vegetation, _LABEL.Walls),
)
_OPAQUE = (_LABEL.Buildings, _LABEL.Walls)  # trees and fences leave gaps
_BUMPER_M = 0.6
_RAY_STATIONS = 4
_SMALL_M = 1.5  # half a diagonal; a thing of this size can stand between two rays
_HIT_SIZE = 0.15 + 0.15j
_RELIST_M = 300.0
_LARGE_MAP_M = 2000.0  # the size of a tile
_IN_ANY_TOWN = (_LABEL.Buildings, _LABEL.Vegetation, _LABEL.Fences, _LABEL.GuardRail)
_MOVED_BOX_M = 1.7  # in hybrid physics mode, the Traffic Manager moves far vehicles between two ticks
_SAME_BOX_M = 0.6  # from an actor's origin to the middle of its box, seen from above
_PAST_HIT_M = 0.5


class OpaqueBoxes(NamedTuple):
    to_world: Floats  # a 4x4 matrix from the centre of each
    extent: Floats  # half sizes


NOTHING_OPAQUE = OpaqueBoxes(np.zeros((0, 4, 4)), np.zeros((0, 3)))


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
        self._streamed = is_wide or not any(len(world.get_environment_objects(label)) for label in _IN_ANY_TOWN)
        self._listed_at: complex | None = None
        self._opaque: OpaqueBoxes | None = None

    def _refresh(self, here: complex) -> None:
        """A large map lists only the tiles that are loaded."""
        if self._listed_at is None or (self._streamed and abs(here - self._listed_at) > _RELIST_M):
            self._listed_at, self._opaque = here, None
            self._parked, self._solid = _LevelBoxes(self._boxes(_PARKED)), _LevelBoxes(self._boxes(_SOLID))

    def _boxes(self, labels: tuple[carla.CityObjectLabel, ...]) -> list[carla.BoundingBox]:
        """A large map's tiles hold no environment objects. Its level boxes cover them, and the actors too."""
        if not self._streamed:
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
        """The buildings, walls and parked vehicles within about `reach_m`."""
        self._refresh(here)
        if self._opaque is None:
            found = self._boxes(_OPAQUE)
            for box in self._boxes(_PARKED):
                if not (self._streamed and self._is_in_lane(Box(flat(box.location), 1, 0j), box.location.z)):
                    found.append(box)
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
        found = [Box(*fields) for fields in zip(*(field[close].tolist() for field in boxes), strict=True)]
        return [box for box in found if not (self._streamed and self._is_in_lane(box, z.item(0)))]

    def _is_in_lane(self, box: Box, z: float) -> bool:
        """Level boxes include vehicles spawned since the last tick, which the client does not list as actors yet."""
        lane = self._map.get_waypoint(carla.Location(box.centre.real, box.centre.imag, z))
        return abs(flat(lane.transform.location) - box.centre) < _SAME_BOX_M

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
