"""Everything about a town that no episode changes."""

from functools import lru_cache

import numpy as np

from simulator.geometry import Array, flat
from simulator.regions import CACHED_REGIONS, REGION_M, Region, inside, middle_of, regions_near
from simulator.roads import Roads, Section
from simulator.scenery import Scenery
from simulator.settings import StandinSettings
from simulator.shapes import ANCHOR, FACE_COLUMNS, faces_of
from simulator.signals import find_signs, trigger_grid
from simulator.surface import FURTHEST_FACE_M, surface_faces

CACHED_TOWNS = 6


class Town:
    """Raises `RefusedError` for a bad map. Scenery and faces are made by region, when first needed."""

    def __init__(self, name: str, opendrive: str, settings: StandinSettings) -> None:
        self.name, self.opendrive = name, opendrive
        self.roads = Roads(name, opendrive)
        self.signs = find_signs(self.roads)
        self.triggers = trigger_grid(self.signs)
        self.stop_triggers = trigger_grid(self.signs, of_stop_signs=True)
        self.scenery = Scenery(self.roads, self.signs, settings)
        self._surface = lru_cache(CACHED_REGIONS)(self._make_surface)
        self._region_faces = lru_cache(CACHED_REGIONS // 4)(self._make_faces)
        self._faces = lru_cache(4)(self._join_faces)

    def faces_near(self, at: complex, reach_m: float) -> Array:
        """All the faces that can be seen from within `reach_m` of a point, and more."""
        regions = regions_near(at, reach_m + FURTHEST_FACE_M)
        return self._faces(tuple(region for region in regions if region in self.scenery.regions))

    def _join_faces(self, regions: tuple[Region, ...]) -> Array:
        return np.vstack([np.zeros((0, FACE_COLUMNS), np.float32), *map(self._region_faces, regions)])

    def _make_surface(self, section: Section) -> Array:
        return surface_faces(section, self.roads.ground.terrain_z)

    def _make_faces(self, region: Region) -> Array:
        surfaces = map(self._surface, self.roads.near(middle_of(region), REGION_M / 2))
        own = [faces[inside(region, flat(faces[:, ANCHOR]))] for faces in surfaces]
        return np.vstack([*own, faces_of(self.scenery.patch(region).parts)])


_build = lru_cache(CACHED_TOWNS)(Town)


def cached_town(name: str, opendrive: str, settings: StandinSettings) -> Town:
    """Only the settings of scenery shape a town."""
    scenery = StandinSettings(
        oversized_fences=settings.oversized_fences,
        overhanging_trees=settings.overhanging_trees,
        parked_cars=settings.parked_cars,
    )
    return _build(name, opendrive, scenery)
