"""Everything about a town that no episode changes."""

from functools import cached_property

import numpy as np

from simulator.geometry import Array
from simulator.roads import Roads
from simulator.scenery import Scenery
from simulator.settings import StandinSettings
from simulator.shapes import faces_of
from simulator.signals import find_signs, trigger_grid
from simulator.surface import surface_faces


class Town:
    """Raises `RefusedError` for a bad map. Scenery and faces are made when first needed."""

    def __init__(self, name: str, opendrive: str, settings: StandinSettings) -> None:
        self.name, self.opendrive, self._settings = name, opendrive, settings
        self.roads = Roads(name, opendrive)
        self.signs = find_signs(self.roads)
        self.triggers = trigger_grid(self.signs)

    @cached_property
    def scenery(self) -> Scenery:
        return Scenery(self.roads, self.signs, self._settings)

    @cached_property
    def faces(self) -> Array:
        return np.vstack([surface_faces(self.roads), faces_of(self.scenery.parts)])
