"""The ego drives along x at 8 m/s."""

import msgspec
import pytest
from support.synthetic import measurement

from routestore.frames.clock import FRAME_S
from routestore.frames.labels import Measurement
from scoring import motion

SPEED = 8.0


def findings(ahead_m, aside_m):
    labels = {"theta": 0, "route": [(ahead_m + step, aside_m) for step in range(40)]}
    frames = [
        msgspec.convert(measurement(0, SPEED, 50) | labels | {"pos_global": (index * SPEED * FRAME_S, 0)}, Measurement)
        for index in range(30)
    ]
    return [finding.kind for finding in motion.route_label(motion.EgoTrack(frames))]


@pytest.mark.parametrize("ahead_m", [2.5, 7.5, 10.6, 14])
def test_a_label_on_the_driven_path_may_begin_further_ahead_as_pdm_lites_first_ones_do(ahead_m):
    assert findings(ahead_m, 0) == []


@pytest.mark.parametrize(("ahead_m", "aside_m"), [(2.5, 3.5), (10.6, 3.5), (10.6, -3.5), (20, 0), (500, 0)])
def test_a_label_in_the_next_lane_or_out_of_reach_is_a_finding(ahead_m, aside_m):
    assert findings(ahead_m, aside_m) == ["route_label"]
