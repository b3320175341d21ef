"""The height of the ground: level terrain, and the roads that rise above it, two at most over any point."""

import math
from typing import TYPE_CHECKING

import numpy as np

from simulator.geometry import Array

if TYPE_CHECKING:
    from simulator.roads import Roads

LEVEL_M, SAME_LEVEL_M = 0.01, 1.5
CELL_M, TILE_CELLS = 2.0, 32
TILE_M = CELL_M * TILE_CELLS
MAX_TILES = 2048
"""At 24 KiB each. Beyond this many, all are dropped and made again as needed."""
LANE_HALF_M, VERGE_M = 2.4, 3.0
"""A lane holds up what is this near to its centre, and where no other lane does, what is this near to its edge."""
MARGIN_M = 10.0
_ALONG_M = np.arange(-1.5, 2, 1.0)[:, None]
_UNMADE, _EMPTY = -1, 0


class Ground:
    """Each cell has a plane for its lowest road and one for its highest, each from that road's nearest sample.

    Cells are worked out a tile at a time.
    """

    def __init__(self, roads: "Roads", lowest_z: float, highest_z: float) -> None:
        self._roads, self.terrain_z = roads, lowest_z
        self.is_level = highest_z - lowest_z < LEVEL_M
        # An empty tile lies all round, and stands for everything further out.
        self._origin = complex(roads.low.real // TILE_M - 2, roads.low.imag // TILE_M - 2) * TILE_M
        size = (roads.high - self._origin) / TILE_M
        self._shape = math.ceil(size.real) + 2, math.ceil(size.imag) + 2
        self._forget()

    def _forget(self) -> None:
        self._slots = np.full(self._shape, _UNMADE, np.int32)
        self._planes = np.full((1, TILE_CELLS**2, 2, 3), np.nan, np.float32)
        """By slot, cell and layer: the height in the cell's middle, and the gradient's x and y."""
        self._used = 1

    def under(self, points: Array, z: Array | float) -> tuple[Array, Array]:
        """Height and gradient (as a complex number) of the highest surface at each point that is not well over `z`."""
        height, rise = np.full(points.shape, self.terrain_z), np.zeros(points.shape, complex)
        if self.is_level:
            return height, rise
        cells = (points - self._origin) / CELL_M
        x = np.minimum(np.fmax(cells.real, 0), self._shape[0] * TILE_CELLS - 1).astype(np.intp)
        y = np.minimum(np.fmax(cells.imag, 0), self._shape[1] * TILE_CELLS - 1).astype(np.intp)
        slots = self._slots_of(x // TILE_CELLS * self._shape[1] + y // TILE_CELLS)
        cell = (slots * TILE_CELLS + x % TILE_CELLS) * TILE_CELLS + y % TILE_CELLS
        planes = self._planes.reshape(-1, 2, 3).take(cell, axis=0)
        off_x, off_y = (cells.real - x - 0.5) * CELL_M, (cells.imag - y - 0.5) * CELL_M
        for layer in (0, 1):
            middle, per_x, per_y = (planes[..., layer, column] for column in range(3))
            surface = middle + per_x * off_x + per_y * off_y
            found = surface < z + SAME_LEVEL_M
            height, rise = np.where(found, surface, height), np.where(found, per_x + 1j * per_y, rise)
        return height, rise

    def _slots_of(self, tiles: Array) -> Array:
        slots = self._slots.take(tiles)
        if slots.min(initial=_EMPTY) == _UNMADE:
            if self._used > MAX_TILES:
                self._forget()
            for tile in np.unique(tiles[self._slots.take(tiles) == _UNMADE]).tolist():
                column, row = divmod(tile, self._shape[1])
                self._slots[column, row] = self._make(self._origin + complex(column, row) * TILE_M)
            slots = self._slots.take(tiles)
        return np.asarray(slots)

    def _make(self, corner: complex) -> int:
        """Returns the slot of the tile."""
        middle, reach_m = corner + complex(TILE_M, TILE_M) / 2, TILE_M / 2 + MARGIN_M
        lanes = [lane for section in self._roads.near(middle, reach_m) for lane in section.lanes]
        lanes = [lane for lane in lanes if np.abs(lane.z - self.terrain_z).max() > LEVEL_M]
        if not lanes:
            return _EMPTY
        samples = [
            np.concatenate([getattr(lane, name) for lane in lanes])
            for name in ("centre", "forward", "width", "z", "gradient")
        ]
        near = np.flatnonzero(np.abs(samples[0] - middle) < reach_m * math.sqrt(2) + samples[2] / 2)
        centre, forward, width, z, gradient = (values[near] for values in samples)

        planes = np.full_like(self._planes[0], np.nan)
        for half_m in (width / 2 + VERGE_M, np.maximum(width / 2, LANE_HALF_M)):
            cell, sample = _covered(centre - corner, forward, half_m)
            apart = corner + (cell // TILE_CELLS + 0.5 + 1j * (cell % TILE_CELLS + 0.5)) * CELL_M - centre[sample]
            rise = gradient[sample]
            plane = np.column_stack([z[sample] + (apart * rise.conj()).real, rise.real, rise.imag])
            nearest_first = np.argsort(np.abs(apart), kind="stable")
            for layer, height in enumerate((z[sample], -z[sample])):
                least = np.full(TILE_CELLS**2, np.inf)
                np.minimum.at(least, cell, height)
                on_level = nearest_first[(height < least[cell] + SAME_LEVEL_M)[nearest_first]]
                cells, first = np.unique(cell[on_level], return_index=True)
                planes[cells, layer] = plane[on_level[first]]

        if self._used == len(self._planes):
            self._planes = np.concatenate([self._planes, np.empty_like(self._planes)])
        self._planes[self._used] = planes
        self._used += 1
        return self._used - 1


def _covered(centre: Array, forward: Array, half_m: Array) -> tuple[Array, Array]:
    """Pairs of a tile's cell and a sample whose stretch of lane reaches into it. `centre` is from the tile's corner."""
    across = half_m[:, None, None] * np.linspace(-1, 1, 2 * math.ceil(half_m.max(initial=1) / 1.2) + 1)
    cells = (centre[:, None, None] + forward[:, None, None] * (_ALONG_M + 1j * across)) / CELL_M
    x, y = np.floor(cells.real).astype(np.intp), np.floor(cells.imag).astype(np.intp)
    within = (x >= 0) & (x < TILE_CELLS) & (y >= 0) & (y < TILE_CELLS)
    sample, cell = np.divmod(
        np.unique(np.nonzero(within)[0] * TILE_CELLS**2 + (x * TILE_CELLS + y)[within]), TILE_CELLS**2
    )
    return cell, sample
