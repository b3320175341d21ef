"""What stands beside the roads. OpenDRIVE has none of it, so it is made up from the lanes, the same on every load.

Candidates are strewn along the outermost lanes, and those in the way of a car that keeps to any lane are dropped.
Railings line the inside of tight bends at about the lane's edge, where a driver who cuts the corner hits them.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from simulator import shapes
from simulator.geometry import HALF_X, HALF_Y, HALF_Z, YAW, Array, Z, enclosing, footprints, pairs
from simulator.roads import Lane, Roads, Section
from simulator.settings import StandinSettings
from simulator.shapes import GLASS, METAL, PART_COLUMNS, part
from simulator.signals import Sign
from simulator.wire import Label

TIGHT_BEND_M = 25.0
RAILING_M = {1 / 12: 1.76, 1 / 7: 1.88, 1 / 4: 2.2}
"""From the lane's centre, by curvature: the tighter the bend, the further the rear wheels cut it."""
FENCED_LANE_M = 3.3
"""The width that fences leave of any lane."""
SWEPT_HALF_M = (2.6, 1.57)
"""Half sizes of the room that a car needs in a bend: its body, and half a metre for its errors."""
HEADROOM_M = 3.2
FENCE_PIECES = 10
WALLS = ((150, 175, 205), (95, 110, 170), (185, 190, 190), (140, 160, 165), (175, 160, 140), (120, 165, 200))
PAINTS = ((40, 40, 170), (150, 90, 40), (205, 205, 205), (45, 45, 45), (70, 120, 60), (140, 140, 145))


@dataclass(frozen=True)
class Thing:
    """`parts` are in its own frame, with y pointing away from the road. `solid` is the box that vehicles hit."""

    label: Label
    parts: Array
    solid: list[float]
    at: complex
    z: float
    yaw: float
    run: int = 0
    """Pieces of one fence share a number."""


class Scenery:
    """`parts` are drawn and scanned; `solids`, with their `labels`, are collided with."""

    def __init__(self, roads: Roads, signs: list[Sign], settings: StandinSettings) -> None:
        self._settings, self._signs = settings, signs
        roadside = Roadside(settings, roads.ground.terrain_z)
        things = [thing for section in roads.sections for thing in roadside.along(section)]
        things += [Thing(Label.POLE, np.zeros((0, PART_COLUMNS)), _post(0.06, 2.1), s.at, s.z, 0.0) for s in signs]
        solids = np.array([[*thing.solid, *[0] * 9] for thing in things]).reshape(-1, PART_COLUMNS)
        at, z, yaw = (np.array([getattr(thing, name) for thing in things]) for name in ("at", "z", "yaw"))
        solids = shapes.placed(solids, at, z, yaw)[:, : YAW + 1]
        labels = np.array([thing.label for thing in things], int)
        kept = _clear(roads, solids, labels)
        self._things = [things[i] for i in kept]
        self.solids, self.labels = solids[kept], labels[kept]
        self._owner = np.repeat(kept, [len(thing.parts) for thing in self._things])
        local = np.vstack([np.zeros((0, PART_COLUMNS)), *(thing.parts for thing in self._things)])
        placed = shapes.placed(local, at[self._owner], z[self._owner], yaw[self._owner])
        self.parts = np.vstack([placed, *(sign.parts() for sign in signs)])

    @cached_property
    def objects(self) -> list[tuple[Label, list[float]]]:
        """Labels and boxes as CARLA reports them: one box around all of a thing, crown or arm included."""
        meshes: dict[object, tuple[Label, list[Array]]] = {}
        start = 0
        for thing in self._things:
            if len(thing.parts):
                key = thing.run if thing.run and self._settings.oversized_fences else ("alone", start)
                meshes.setdefault(key, (thing.label, []))[1].append(self.parts[start : start + len(thing.parts)])
                start += len(thing.parts)
        objects = [(label, enclosing(np.vstack(parts))) for label, parts in meshes.values()]
        for sign in self._signs:
            pole, head = sign.parts()[:, : YAW + 1].tolist()
            objects += [(Label.POLE, pole), (sign.label, head)]
        return objects


def _post(half: float, height: float) -> list[float]:
    return [0, 0, height / 2, half, half, height / 2, 0]


class Roadside:
    """Strews candidates."""

    def __init__(self, settings: StandinSettings, terrain_z: float) -> None:
        self._settings, self._terrain_z = settings, terrain_z
        self._random, self._runs = random.Random(90), 0

    def along(self, section: Section) -> Iterator[Thing]:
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
                yield from self._street(lane, shoulder, sidewalk) if sidewalk else self._highway(lane, shoulder)

    def _spots(self, lane: Lane, gap_m: float, beyond_m: float) -> Iterator[tuple[complex, float, float]]:
        """Place, height and heading about every `gap_m` along the lane, `beyond_m` outside its right edge."""
        stations = np.arange(self._random.uniform(0.2, 0.8) * gap_m, lane.along[-1], gap_m)
        if len(stations):
            at, z, forward = (
                np.interp(stations, lane.along, v) for v in (lane.edge(1, beyond_m), lane.z, lane.forward)
            )
            yield from zip(at.tolist(), z.tolist(), np.angle(forward).tolist(), strict=True)

    def _fence(
        self, lane: Lane, beyond_m: Array | float, starts: Array, stride: int, label: Label, span: tuple[float, float]
    ) -> Iterator[Thing]:
        """Pieces from each of the samples `starts` to `stride` samples on, between the two heights of `span`."""
        edge, ends = lane.edge(1, beyond_m), np.minimum(starts + stride, len(lane.z) - 1)
        colour, reach = ((175, 175, 170), 80) if label == Label.GUARDRAIL else ((70, 85, 75), 55)
        chords, middles = edge[ends] - edge[starts], (edge[ends] + edge[starts]) / 2
        heights = (lane.z[starts] + lane.z[ends]) / 2
        for count, (at, z, length, yaw) in enumerate(
            zip(middles.tolist(), heights.tolist(), np.abs(chords).tolist(), np.angle(chords).tolist(), strict=True)
        ):
            self._runs += count % FENCE_PIECES == 0
            panel = part((0, 0, sum(span) / 2), (length / 2, 0, (span[1] - span[0]) / 2), colour, label, reach)
            solid = [0, 0, span[1] / 2, length / 2, 0.03, span[1] / 2, 0]
            yield Thing(label, np.array([panel]), solid, at, z, yaw, self._runs)

    def _railings(self, lane: Lane) -> Iterator[Thing]:
        tight = np.flatnonzero(lane.curvature[:-1] > 1 / TIGHT_BEND_M)
        if len(tight):
            beyond = np.interp(lane.curvature.max(), list(RAILING_M), list(RAILING_M.values())) - lane.width / 2
            yield from self._fence(lane, beyond, tight, 1, Label.FENCE, (0.0, 0.7))

    def _highway(self, lane: Lane, shoulder_m: float) -> Iterator[Thing]:
        starts = np.arange(0, len(lane.z) - 1, 3)
        yield from self._fence(lane, max(shoulder_m, 0.5) + 0.2, starts, 3, Label.GUARDRAIL, (0.35, 0.8))
        for at, z, yaw in self._spots(lane, 24, shoulder_m + 7):
            if z < self._terrain_z + 3:
                yield self._tree(at, self._terrain_z, yaw, 2.6)

    def _street(self, lane: Lane, shoulder_m: float, sidewalk_m: float) -> Iterator[Thing]:
        back = shoulder_m + sidewalk_m
        starts = np.arange(0, len(lane.z) - 1, 2)
        bent = np.abs(lane.curvature[starts]) > 0.005
        yield from self._fence(lane, back + 0.2, starts[bent], 2, Label.FENCE, (0.0, 1.3))
        for at, z, yaw in self._spots(lane, 19, back + 7):
            yield self._building(at, z, yaw)
        for at, z, yaw in self._spots(lane, 37, shoulder_m + 0.6):
            pole = part((0, 0, 3.3), (0.07, 0.07, 3.3), METAL, Label.POLE, 70)
            arm = part((0, -1.2, 6.6), (0.1, 1.3, 0.04), (190, 225, 235), Label.POLE, 70, 1)
            yield Thing(Label.POLE, np.array([pole, arm]), _post(0.07, 6.6), at, z, yaw)
        for at, z, yaw in self._spots(lane, 31, shoulder_m + 1.5):
            yield self._tree(at, z, yaw, 2.4 if self._settings.overhanging_trees else 1.0)
        for at, z, yaw in self._spots(lane, 70, 1.45):
            body = shapes.car((2.2, 0.9, 0.72), self._random.choice(PAINTS), Label.CAR)[:-4]
            if self._settings.parked_cars:
                yield Thing(Label.CAR, body, [0, 0, 0.72, 2.2, 0.9, 0.72, 0], at, z, yaw)

    def _tree(self, at: complex, z: float, yaw: float, half_m: float) -> Thing:
        green = (self._random.uniform(35, 60), self._random.uniform(95, 135), self._random.uniform(45, 80))
        parts = [
            part((0, 0, 4.9), (half_m * 0.75, half_m, 1.1), green, Label.VEGETATION, 110),
            part((0, 0, 1.9), (0.16, 0.16, 1.9), (45, 65, 90), Label.VEGETATION, 70),
        ]
        return Thing(Label.VEGETATION, np.array(parts), _post(0.16, 3.8), at, z, yaw)

    def _building(self, at: complex, z: float, yaw: float) -> Thing:
        half_x, half_y, floors = (
            self._random.uniform(6.5, 8.8),
            self._random.uniform(4, 5.5),
            self._random.randint(2, 4),
        )
        half_z = floors * 1.6 + 0.3
        walls = part((0, 0, half_z), (half_x, half_y, half_z), self._random.choice(WALLS), Label.BUILDING, 150)
        windows = [
            part((0, -half_y, 2 + 3.2 * floor), (half_x - 1.2, 0, 0.6), GLASS, Label.BUILDING, 60, floor % 2)
            for floor in range(floors)
        ]
        return Thing(Label.BUILDING, np.array([walls, *windows]), walls[: YAW + 1], at, z, yaw)


def _polygons(corners: Array) -> Array:
    return np.asarray(shapely.polygons(pairs(corners)))


def _lane_quads(lanes: list[Lane], widest_m: float = np.inf) -> tuple[Array, Array]:
    """The corners and the height of the stretch from each sample of the lanes to the next."""
    centre, forward, width, z = (
        np.concatenate([getattr(lane, name) for lane in lanes]) for name in ("centre", "forward", "width", "z")
    )
    across = forward * 0.5j * np.minimum(width, widest_m)
    left, right = centre - across, centre + across
    start = np.delete(np.arange(len(z)), np.cumsum([len(lane.z) for lane in lanes]) - 1)
    return np.array([left[start], left[start + 1], right[start + 1], right[start]]).T, z[start]


def _swept(lanes: list[Lane]) -> tuple[Array, Array]:
    """The corners and the height of the room that a car needs at each sample of the lanes' bends."""
    centre, forward, curvature, z = (
        np.concatenate([getattr(lane, name) for lane in lanes]) for name in ("centre", "forward", "curvature", "z")
    )
    bent = np.abs(curvature) > 1 / TIGHT_BEND_M
    boxes = np.zeros((bent.sum(), YAW + 1))
    boxes[:, :Z], boxes[:, HALF_X], boxes[:, HALF_Y] = pairs(centre[bent]), *SWEPT_HALF_M
    boxes[:, YAW] = np.angle(forward[bent]) - np.arcsin(np.clip(1.418 * curvature[bent], -0.5, 0.5))
    return footprints(boxes), z[bent]


def _clear(roads: Roads, solids: Array, labels: Array) -> Array:
    """The indices of the solids that are in nobody's way."""
    polygons = _polygons(footprints(solids))
    tree = shapely.STRtree(polygons)
    keep = np.ones(len(solids), bool)
    others = [lane for section in roads.sections for lane in section.lanes if lane.kind != "driving"]
    for (corners, z), banned in (
        (_lane_quads(roads.driving), labels != Label.FENCE),
        (_lane_quads(roads.driving, FENCED_LANE_M), labels == Label.FENCE),
        (_swept(roads.driving), keep.copy()),
        (_lane_quads(others or roads.driving), labels == Label.BUILDING),
    ):
        stretch, solid = tree.query(_polygons(corners), predicate="intersects")
        level = np.abs(z[stretch] + HEADROOM_M / 2 - solids[solid, Z]) < HEADROOM_M / 2 + solids[solid, HALF_Z]
        keep[solid[level & banned[solid]]] = False
    for first, second in tree.query(polygons, predicate="intersects").T.tolist():
        if first != second and keep[second] and labels[first] in (Label.BUILDING, Label.CAR):
            keep[first] = False
    return np.flatnonzero(keep)
