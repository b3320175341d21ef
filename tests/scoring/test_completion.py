"""A drive from another tool is held against its result and its route."""

import math
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.gate import verdict_of
from support.synthetic import leaderboard_result, write_json, write_route

from routestore.records import Drive
from routestore.routes import Generated, Route
from scoring import completion, results
from scoring.settings import ScoringSettings


def place(along_m):
    return 300 * np.exp(1j * np.asarray(along_m) / 300)


def drive(length_m, top_speed, wait_s=0):
    """As PDM-Lite drives: from rest at full throttle, every fifth tick saved, until 10 m before the goal."""
    speeds = [0.0] * (20 * wait_s)
    along, at = list(speeds), 0.0
    while at < length_m - 10:
        speeds.append(min(top_speed, (speeds[-1] if speeds else 0) + 7 * 0.05))
        along.append(at := at + speeds[-1] * 0.05)
    return np.array(along[::5]), np.array(speeds[::5]), len(along) * 0.05


def findings(along, speeds, length_m, duration_s, points=None, generated=None):
    position = place(along)
    track = SimpleNamespace(position=position, speed=speeds, step=np.diff(position), frames=along, frame_s=0.25)
    if points is None:
        points = place(np.linspace(0, length_m, math.ceil(length_m / 20) + 1))
    route = Route("Town01", (), tuple((p.real, p.imag, 0.0) for p in points), generated=generated)
    raw = leaderboard_result() | {"meta": {"route_length": length_m, "duration_game": duration_s}}
    by_route = completion.against_route(track, SimpleNamespace(route=route, drive=Drive(frames=len(along))))
    by_result = completion.against_result(track, msgspec.convert(raw, results.Result))
    return [finding.kind for finding in by_route], [finding.kind for finding in by_result]


@given(st.floats(80, 1500), st.floats(3, 30), st.integers(0, 30), st.integers(0, 10), st.floats(1, 1.3))
def test_an_honest_drive_passes(length_m, top_speed, wait_s, unsaved, inflation):
    along, speeds, duration_s = drive(length_m, top_speed, wait_s)
    assert findings(along[unsaved:], speeds[unsaved:], length_m, duration_s) == ([], [])
    assert findings(along[unsaved:], speeds[unsaved:], length_m * inflation, duration_s)[1] == []


@given(st.floats(150, 1500), st.floats(3, 12), st.floats(0.2, 0.7))
def test_a_drive_that_was_cut_off_fits_neither_its_route_nor_its_result(length_m, top_speed, share):
    along, speeds, duration_s = drive(length_m, top_speed)
    kept = int(share * len(along))
    assert findings(along[:kept], speeds[:kept], length_m, duration_s) == (["cut_off"], ["cut_off"])


@pytest.mark.parametrize(
    "points",
    [
        place([200, 100, 0]),
        place([0, 100, 200]) + 40,
        place([0, 150, 50, 200]),
        [place(0), place(100) + 50, place(200)],
        place([0, 100]),
    ],
    ids=["reversed", "elsewhere", "out of order", "a detour left out", "driven on"],
)
def test_a_whole_drive_along_another_route_is_found(points):
    along, speeds, duration_s = drive(200, 8)
    assert findings(along, speeds, 200, duration_s, points) == (["wrong_route"], [])


def test_a_route_that_passes_its_goal_near_its_end_may_stop_there():
    along, speeds, duration_s = drive(1000, 8)
    points = [*place(np.arange(0, 1000, 50)), place(1040), place(1040) + 30, place(1000)]
    assert findings(along, speeds, 1150, duration_s, points) == ([], [])


@pytest.mark.parametrize(("length_m", "expected"), [(80, []), (2000, ["wrong_route"])])
def test_an_older_record_without_key_points_is_held_to_its_length(length_m, expected):
    along, speeds, duration_s = drive(80, 8)
    assert findings(along, speeds, 80, duration_s, [], Generated(0, length_m))[0] == expected


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (leaderboard_result(), "cut_off"),
        (leaderboard_result() | {"clip_of": {}}, ""),
        (leaderboard_result(route=40.0, status="Failed"), "unfinished"),
    ],
)
def test_only_a_whole_route_that_claims_completion_can_be_cut_off(tmp_path, result, reason):
    route = write_route(tmp_path / "Town01_Rep0_a", 25, ours=False)
    write_json(route / "results.json.gz", result | {"meta": {"route_length": 80.0, "duration_game": 13.0}})
    assert verdict_of(route, ScoringSettings()).reason == reason
