"""Makes up what could stand beside a section of road, the same on every load. OpenDRIVE has none of it.

Railings line the inside of tight bends at about the lane's edge, where a driver who cuts the corner hits them.
"""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from simulator import shapes
from simulator.geometry import YAW, Array
from simulator.roads import Lane, Section
from simulator.settings import StandinSettings
from simulator.shapes import GLASS, METAL, part
from simulator.wire import Label

TIGHT_BEND_M = 25.0
RAILING_M = {1 / 12: 1.61, 1 / 7: 1.73, 1 / 4: 2.05}
"""From the lane's centre, by curvature: the tighter the bend, the further the rear wheels cut it."""
FENCE_PIECES = 10
FURTHEST_PART_M = 150.0
"""The longest reach of any part of the scenery."""
WALLS = ((150, 175, 205), (95, 110, 170), (185, 190, 190), (140, 160, 165), (175, 160, 140), (120, 165, 200))
PAINTS = ((40, 40, 170), (150, 90, 40), (205, 205, 205), (45, 45, 45), (70, 120, 60), (140, 140, 145))


@dataclass(frozen=True)
class RoadsideObject:
    """`parts` are in its own frame, with y pointing away from the road. `solid` is the box that vehicles hit."""

    label: Label
    parts: Array
    solid: list[float]
    at: complex
    z: float
    yaw: float
    run: tuple[int, int] | None = None
    """Pieces of one fence share this: the number of their section, and one of their own."""


def post(half: float, height: float) -> list[float]:
    return [0, 0, height / 2, half, half, height / 2, 0]


class Roadside:
    """Strews things along the outermost lanes of one section, whether or not they are in somebody's way."""

    def __init__(self, section: Section, settings: StandinSettings, terrain_z: float) -> None:
        self._section, self._settings, self._terrain_z = section, settings, terrain_z
        self._random, self._runs = random.Random(section.number), 0

    def things(self) -> Iterator[RoadsideObject]:
        section = self._section
        for side in (-1, 1):
            lanes = sorted((lane for lane in section.lanes if lane.id * side > 0), key=lambda lane: abs(lane.id))
            driving = [lane for lane in lanes if lane.kind == "driving"]
            if not driving:
                continue
            lane, outside = driving[-1], lanes[lanes.index(driving[-1]) + 1 :]
            yield from self._railings(lane)
            if not section.in_junction:
                shoulder = sum(float(other.width.max()) for other in outside if other.kind != "sidewalk")
                sidewalk = sum(float(other.width.max()) for other in outside if other.kind == "sidewalk")
                things = self._street(lane, shoulder, sidewalk) if sidewalk else self._highway(lane, shoulder)
                # Scenarios spawn cars in parking lanes, at places that their authors found free on the real map.
                has_parking = any(other.kind == "parking" for other in outside)
                yield from (thing for thing in things if not (has_parking and thing.label == Label.CAR))

    def _spots(self, lane: Lane, gap_m: float, beyond_m: float) -> Iterator[tuple[complex, float, float]]:
        """Place, height and heading about every `gap_m` along the lane, `beyond_m` outside its outer edge."""
        stations = np.arange(self._random.uniform(0.2, 0.8) * gap_m, lane.along[-1], gap_m)
        if len(stations):
            edge = lane.edge(lane.outward, beyond_m)
            at, z, forward = (np.interp(stations, lane.along, values) for values in (edge, lane.z, lane.forward))
            yield from zip(at.tolist(), z.tolist(), np.angle(forward * lane.outward).tolist(), strict=True)

    def _fence(
        self, lane: Lane, beyond_m: Array | float, starts: Array, stride: int, label: Label, span: tuple[float, float]
    ) -> Iterator[RoadsideObject]:
        """Pieces from each of the samples `starts` to `stride` samples on, between the two heights of `span`."""
        edge, ends = lane.edge(lane.outward, beyond_m), np.minimum(starts + stride, len(lane.z) - 1)
        colour, reach = ((175, 175, 170), 80) if label == Label.GUARDRAIL else ((70, 85, 75), 55)
        chords, middles = edge[ends] - edge[starts], (edge[ends] + edge[starts]) / 2
        heights = (lane.z[starts] + lane.z[ends]) / 2
        for count, (at, z, length, yaw) in enumerate(
            zip(middles.tolist(), heights.tolist(), np.abs(chords).tolist(), np.angle(chords).tolist(), strict=True)
        ):
            self._runs += count % FENCE_PIECES == 0
            panel = part((0, 0, sum(span) / 2), (length / 2, 0, (span[1] - span[0]) / 2), colour, label, reach)
            solid = [0, 0, span[1] / 2, length / 2, 0.03, span[1] / 2, 0]
            yield RoadsideObject(label, np.array([panel]), solid, at, z, yaw, (self._section.number, self._runs))

    def _railings(self, lane: Lane) -> Iterator[RoadsideObject]:
        curvature = lane.curvature * lane.outward
        tight = np.flatnonzero(curvature[:-1] > 1 / TIGHT_BEND_M)
        if len(tight):
            beyond = np.interp(curvature.max(), list(RAILING_M), list(RAILING_M.values())) - lane.width / 2
            yield from self._fence(lane, beyond, tight, 1, Label.FENCE, (0.0, 0.7))

    def _highway(self, lane: Lane, shoulder_m: float) -> Iterator[RoadsideObject]:
        starts = np.arange(0, len(lane.z) - 1, 3)
        yield from self._fence(lane, max(shoulder_m, 0.5) + 0.2, starts, 3, Label.GUARDRAIL, (0.35, 0.8))
        for at, z, yaw in self._spots(lane, 24, shoulder_m + 7):
            if z < self._terrain_z + 3:
                yield self._tree(at, self._terrain_z, yaw, 2.6)

    def _street(self, lane: Lane, shoulder_m: float, sidewalk_m: float) -> Iterator[RoadsideObject]:
        back = shoulder_m + sidewalk_m
        starts = np.arange(0, len(lane.z) - 1, 2)
        bent = np.abs(lane.curvature[starts]) > 0.005
        yield from self._fence(lane, back + 0.2, starts[bent], 2, Label.FENCE, (0.0, 1.3))
        for at, z, yaw in self._spots(lane, 19, back + 7):
            yield self._building(at, z, yaw)
        for at, z, yaw in self._spots(lane, 37, shoulder_m + 0.6):
            pole = part((0, 0, 3.3), (0.07, 0.07, 3.3), METAL, Label.POLE, 70)
            arm = part((0, -1.2, 6.6), (0.1, 1.3, 0.04), (190, 225, 235), Label.POLE, 70, 1)
            yield RoadsideObject(Label.POLE, np.array([pole, arm]), post(0.07, 6.6), at, z, yaw)
        for at, z, yaw in self._spots(lane, 31, shoulder_m + 1.5):
            yield self._tree(at, z, yaw, 2.4 if self._settings.overhanging_trees else 1.0)
        for at, z, yaw in self._spots(lane, 70, 1.45):
            body = shapes.car((2.2, 0.9, 0.72), self._random.choice(PAINTS), Label.CAR)[:-4]
            if self._settings.parked_cars:
                with_traffic = yaw if lane.outward > 0 else yaw + math.pi
                yield RoadsideObject(Label.CAR, body, [0, 0, 0.72, 2.2, 0.9, 0.72, 0], at, z, with_traffic)

    def _tree(self, at: complex, z: float, yaw: float, half_m: float) -> RoadsideObject:
        green = (self._random.uniform(35, 60), self._random.uniform(95, 135), self._random.uniform(45, 80))
        parts = [
            part((0, 0, 4.9), (half_m * 0.75, half_m, 1.1), green, Label.VEGETATION, 110),
            part((0, 0, 1.9), (0.16, 0.16, 1.9), (45, 65, 90), Label.VEGETATION, 70),
        ]
        return RoadsideObject(Label.VEGETATION, np.array(parts), post(0.16, 3.8), at, z, yaw)

    def _building(self, at: complex, z: float, yaw: float) -> RoadsideObject:
        half_x, half_y, floors = (
            self._random.uniform(6.5, 8.8),
            self._random.uniform(4, 5.5),
            self._random.randint(2, 4),
        )
        half_z = floors * 1.6 + 0.3
        walls = part(
            (0, 0, half_z), (half_x, half_y, half_z), self._random.choice(WALLS), Label.BUILDING, FURTHEST_PART_M
        )
        windows = [
            part((0, -half_y, 2 + 3.2 * floor), (half_x - 1.2, 0, 0.6), GLASS, Label.BUILDING, 60, floor % 2)
            for floor in range(floors)
        ]
        return RoadsideObject(Label.BUILDING, np.array([walls, *windows]), walls[: YAW + 1], at, z, yaw)
