"""What CARLA's manager of large maps does: it loads the world around the hero, and moves the origin along with it."""

import numpy as np

from simulator.geometry import Array

HERO_ROLES = ("hero", "ego_vehicle")
TILE_M = 2000.0
REBASE_M = 2000.0
TILE_LOAD_S = 0.5
MIN_SPAWN_HEIGHT_M = 0.3
"""The road's mesh can lie this far above its OpenDRIVE height. A hero that is put lower falls through it."""


class LargeMap:
    """Places are complex numbers in the global frame."""

    def __init__(self) -> None:
        self.origin = 0j
        self.tile_reach_m, self.actor_reach_m, self.spectator_as_ego = 3000.0, 2000.0, True
        self.centres: list[complex] = []

    def follow(self, centres: list[complex]) -> None:
        """`centres` are the places of the heroes. The origin follows the first, from tile to tile."""
        self.centres = centres
        if centres and abs(centres[0] - self.origin) > REBASE_M:
            self.origin = TILE_M * complex(round(centres[0].real / TILE_M), round(centres[0].imag / TILE_M))

    def is_loaded(self, places: Array) -> Array:
        return self._within(places, self.tile_reach_m)

    def is_dormant(self, places: Array) -> Array:
        return np.asarray(~self._within(places, min(self.actor_reach_m, self.tile_reach_m)))

    def _within(self, places: Array, reach_m: float) -> Array:
        near = np.zeros(np.shape(places), bool)
        for centre in self.centres:
            near |= np.abs(places - centre) < reach_m
        return near
