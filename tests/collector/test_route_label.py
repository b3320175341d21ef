from types import SimpleNamespace

import numpy as np
import pytest
from msgspec import Struct

from collector.capture.route_label import RouteRelabeller, points_ahead
from collector.geometry import Box, ease

COURSE = np.arange(200.0) + 0j
DETOUR = COURSE + 3.5j * ease((COURSE.real - 50) / 15)
METRES_A_TICK = 0.25


class Labels(Struct):
    route: list


def labels_of(line_at):
    """Of an ego that follows `line_at(station)`: by each frame's station, the largest offset in its route label."""
    saved = []
    relabeller = RouteRelabeller(COURSE, saved.__setitem__)
    for tick in range(300):
        station = tick * METRES_A_TICK
        line = line_at(station)
        scene = SimpleNamespace(tick=tick, station=station, ego=SimpleNamespace(box=Box(station + 0j, 1, 2 + 1j)))
        relabeller.follow(scene, line)
        if tick % 4 == 0:
            saved.append(Labels(points_ahead(COURSE if line is None else line, station, scene.ego.box)))
            relabeller.add(scene, saved[-1])
    relabeller.finish()
    return [max(y for _, y in labels.route) for labels in saved]


def test_a_sudden_lane_change_shows_in_the_frames_whose_waypoints_make_it_and_in_no_earlier_ones():
    offsets_m = labels_of(lambda station: DETOUR if station >= 50 else None)
    assert offsets_m[:40] == [0] * 40
    assert offsets_m[40:] == pytest.approx([3.5] * 35)


def test_a_lane_change_that_is_given_up_leaves_the_labels():
    assert labels_of(lambda station: DETOUR if 40 <= station < 49 else None) == [0] * 75
