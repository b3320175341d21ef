"""The faces that lie on the ground: pavement, sidewalks and lane markings."""

from collections.abc import Iterator

import numpy as np

from simulator.geometry import Array
from simulator.roads import Lane, Section
from simulator.shapes import ANCHOR, COLOUR, CORNERS, FACE_COLUMNS, GLOW, LABEL, LAYER, NORMAL, PLANE, REACH, UPRIGHT
from simulator.wire import Label

MAX_PIECE_M, DASH_M, LINE_M = 45.0, 3.0, 0.15
STYLES = {  # layer, colour, label, reach
    "apron": (0.5, (88, 86, 85), Label.ROAD, 50),
    "sidewalk": (1, (158, 162, 166), Label.SIDEWALK, 100),
    "road": (2, (88, 86, 85), Label.ROAD, 170),
    "junction": (2, (88, 86, 85), Label.ROAD, 90),
    "White": (3, (225, 228, 228), Label.ROAD_LINE, 50),
    "Yellow": (3, (60, 190, 225), Label.ROAD_LINE, 50),
}
FURTHEST_FACE_M = 200.0
"""The longest reach of any face: that of a road, and half of its longest piece."""
DECK_FROM_M = 2.0
APRON_M = 4.0
"""In a junction, no lane covers the pavement next to the kerb."""

Quads = tuple[str, Array, Array]
"""A style, the corners of quadrilaterals as complex numbers, and their heights."""


def surface_faces(section: Section, terrain_z: float) -> Array:
    batches = list(_section(section))
    if not batches:
        return np.zeros((0, FACE_COLUMNS), np.float32)
    points, z = (np.concatenate([batch[i] for batch in batches]) for i in (1, 2))
    corners = np.stack([points.real, points.imag, z], axis=-1)
    normal = np.cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1])
    looks = [(layer, *colour, label, reach) for layer, colour, label, reach in (STYLES[batch[0]] for batch in batches)]
    look = np.repeat(looks, [len(batch[1]) for batch in batches], axis=0)
    faces = np.empty((len(corners), FACE_COLUMNS), np.float32)
    faces[:, CORNERS], faces[:, ANCHOR] = corners.reshape(-1, 12), corners.mean(axis=1)
    faces[:, NORMAL] = normal / (np.copysign(np.linalg.norm(normal, axis=1) + 1e-12, normal[:, 2]))[:, None]
    faces[:, LAYER], faces[:, COLOUR], faces[:, LABEL], faces[:, GLOW] = look[:, 0], look[:, 1:4], look[:, 4], 0
    faces[:, REACH] = look[:, 5] + np.abs(points[:, 2] - points[:, 0]) / 2
    undersides = faces[(faces[:, LABEL] == Label.ROAD) & (z.min(axis=1) > terrain_z + DECK_FROM_M)]
    undersides[:, NORMAL] *= -1
    undersides[:, LAYER], undersides[:, COLOUR], undersides[:, LABEL] = UPRIGHT, (150, 150, 150), Label.BRIDGE
    faces = np.vstack([faces, undersides])
    faces[:, PLANE] = np.einsum("ij,ij->i", faces[:, NORMAL], faces[:, ANCHOR])
    return faces


def _section(section: Section) -> Iterator[Quads]:
    paved = [lane for lane in section.lanes if lane.kind != "sidewalk"]
    if paved:
        first, last = paved[0], paved[-1]
        # Seen along the first lane, the ids rise towards one side.
        rising = first.outward * (-1 if first.id < 0 else 1)
        one = first.edge(-rising)
        other = last.edge(rising) if first.id * last.id > 0 else last.edge(-rising)[::-1]
        style, tolerance = ("junction", 0.15) if section.in_junction else ("road", 0.06)
        yield _strip(style, first, one, other, _breaks(first, tolerance))
    driving = {lane.id for lane in section.lanes if lane.kind == "driving"}
    for lane in section.lanes:
        outward = lane.outward
        if lane.kind == "sidewalk":  # reaches under the road, so that no gap shows between their chords
            if section.in_junction:
                yield _strip("apron", lane, lane.edge(-outward, APRON_M), lane.centre, _breaks(lane, 0.6))
            yield _strip("sidewalk", lane, lane.edge(-outward, 0.3), lane.edge(outward), _breaks(lane, 0.15))
        elif lane.kind == "driving" and not section.in_junction:
            yield from _marking(lane, outward)
            if (-1 if lane.id == 1 else lane.id - np.sign(lane.id)) not in driving:
                yield from _marking(lane, -outward)


def _breaks(lane: Lane, tolerance_m: float) -> Array:
    """The samples between which chords stay about `tolerance_m` from the lane."""
    if len(lane.z) == 2:
        return np.arange(2)
    longest = MAX_PIECE_M if lane.z.max() - lane.z.min() < 0.01 else MAX_PIECE_M / 4
    per_m = np.maximum(np.sqrt(np.abs(lane.curvature[:-1]) / (8 * tolerance_m)), 1 / longest)
    chords = (per_m * (lane.along[1:] - lane.along[:-1])).cumsum().astype(int)
    return np.array([0, *(np.flatnonzero(chords[1:-1] != chords[:-2]) + 1), len(lane.z) - 1])


def _strip(style: str, lane: Lane, left: Array, right: Array, breaks: Array, every: int = 1) -> Quads:
    start, end = breaks[:-1:every], breaks[1::every]
    corners = np.array([left[start], left[end], right[end], right[start]]).T
    return style, corners, lane.z[np.array([start, end, end, start]).T]


def _marking(lane: Lane, side: int) -> Iterator[Quads]:
    marking = lane.middle.right_lane_marking if side > 0 else lane.middle.left_lane_marking
    if marking is None:
        return
    kind, style = str(marking.type), "Yellow" if str(marking.color) == "Yellow" else "White"
    edges = lane.edge(side, -LINE_M / 2), lane.edge(side, LINE_M / 2)
    if "Solid" in kind:
        yield _strip(style, lane, *edges, _breaks(lane, 0.06))
    elif "Broken" in kind:
        yield _strip(style, lane, *edges, np.arange(len(lane.z)), every=3)
