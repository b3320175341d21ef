"""The ego drives along x at 10 m/s, and loses 3.5 m/s between frames 2 and 3."""

import cmath
import math
import random

import msgspec
import pytest
from support.gate import verdict_of
from support.synthetic import measurement, pose_at, read_json, write_json, write_route

from routestore.frames.clock import FRAME_S
from routestore.frames.labels import BoxLabel, Measurement
from scoring import hard_stops
from scoring.motion import EgoTrack
from scoring.settings import ScoringSettings

SPEEDS = (10, 10, 10, 6.5, 6.5)
EXTENTS = {"car": (2.3, 1.0, 0.7), "walker": (0.2, 0.2, 0.9), "static": (0.3, 0.3, 0.4)}
LEFT, RIGHT, BACK = -math.pi / 2, math.pi / 2, math.pi


def actor(kind, x, y, yaw=0.0, speed=0.0, *, gain=0.0, turn=0.0, z=0.0, **fields):
    """Its box by time, in the ego frame of frame 2. It gains `gain` m/s and turns by `turn` radians a second."""

    def at(time_s, ego_x):
        place = complex(x - ego_x, y) + cmath.rect(speed * time_s + gain * time_s**2 / 2, yaw + turn * time_s / 2)
        moving = {"yaw": yaw + turn * time_s, "speed": speed + gain * time_s}
        sized = {"extent": EXTENTS.get(kind, (1.5, 1.5, 0.5))} | fields
        return BoxLabel(kind=kind, id=7, position=(place.real, place.imag, z), **moving, **sized)

    return at


def light(x, state, affects_ego=True):
    return actor("traffic_light", x, 0, state=state, affects_ego=affects_ego)


def unexplained(*actors, speeds=SPEEDS, **labels):
    frames, boxes, x = [], [], -FRAME_S * (speeds[0] + speeds[1])
    for index, speed in enumerate(speeds):
        x += FRAME_S * (speed + speeds[max(index - 1, 0)]) / 2 if index else 0
        straight = {"pos_global": (x, 0), "theta": 0, "route": [(2.5 + step, 0) for step in range(40)]}
        frames.append(msgspec.convert(measurement(0, speed, 50) | straight | labels, Measurement))
        boxes.append([each((index - 2) * FRAME_S, x) for each in actors])
    track = EgoTrack(frames)
    kept = {index: boxes[index] for index in hard_stops.frames_to_read(track)}
    return hard_stops.unexplained(track, kept.__getitem__)


EXPLAINS = {
    "a standing car": actor("car", 20, 0),
    "a lead that brakes": actor("car", 15, 0, speed=8, gain=-7),
    "a car that cuts in": actor("car", 8, -3, yaw=0.25, speed=5),
    "a car that pulls out": actor("car", 15, -3, yaw=0.2, speed=2, gain=4, turn=0.3),
    "a car that crosses": actor("car", 18, -16, RIGHT, 9),
    "an oncoming car in our lane": actor("car", 45, 0, BACK, 9),
    "an oncoming car that turns across": actor("car", 26, -3.5, BACK, 6, turn=-0.5),
    "a walker who steps out": actor("walker", 18, 4, LEFT, 2),
    "a prop": actor("static", 16, 0.8),
    "a red light": light(18, "Red"),
    "a yellow light": light(18, "Yellow"),
    "a stop sign": actor("stop_sign", 16, 0, affects_ego=True),
}
DOES_NOT = {
    "a standing car far ahead": actor("car", 34, 0),
    "a lead at our speed": actor("car", 17, 0, speed=10),
    "a car in the next lane": actor("car", 6, -3.5, speed=6),
    "an oncoming car in its own lane": actor("car", 20, -3.5, BACK, 9),
    "a car that has crossed": actor("car", 18, 2, RIGHT, 9),
    "a car that waits at the side": actor("car", 18, -7, RIGHT),
    "a follower": actor("car", -7, 0, speed=12),
    "a car on a bridge": actor("car", 18, -16, RIGHT, 9, z=7),
    "a walker on the pavement": actor("walker", 15, 4, speed=1.5),
    "a flat prop": actor("static", 16, 0, extent=(1, 1, 0.02)),
    "a red light within comfortable braking": light(24.5, "Red"),
    "a green light": light(18, "Green"),
    "another lane's red light": light(18, "Red", affects_ego=False),
    "a stop sign already stopped at": actor("stop_sign", 3, 0, affects_ego=False),
}


@pytest.mark.parametrize("name", EXPLAINS)
def test_a_hard_stop_is_explained_by(name):
    assert unexplained(EXPLAINS[name]) == []


@pytest.mark.parametrize("name", DOES_NOT)
def test_a_hard_stop_is_not_explained_by(name):
    named = {"speed_reduced_by_obj_id": 7, "speed_reduced_by_obj_distance": 5.0}
    assert unexplained(DOES_NOT[name], **named) == [range(2, 4)]


def test_the_path_follows_the_route_label_round_a_bend():
    bend = [(x - 100, y - 50) for x, y, _ in (pose_at(2.5 + step) for step in range(40))]
    assert unexplained(actor("static", *bend[15]), route=bend) == []
    assert unexplained(actor("static", 17.5, 0), route=bend) != []


def test_the_path_goes_on_where_the_route_label_ends():
    assert unexplained(actor("car", 20, 0), route=[(2.5, 0), *[(3.5, 0)] * 39]) == []
    assert unexplained(actor("car", 60, 3), speeds=(20, 20, 20, 18, 16)) == []


@pytest.mark.parametrize(("distance_m", "count"), [(15.0, 0), (40.0, 1)])
def test_scenery_explains_it_if_it_is_near(distance_m, count):
    assert (
        len(unexplained(speed_reduced_by_obj_type="static.scenery", speed_reduced_by_obj_distance=distance_m)) == count
    )


@pytest.mark.parametrize("speeds", [(3, 2.6, 2.2, 0, 0), (10, 10, 8.55, 7.1, 5.65)])
def test_firm_braking_and_the_end_of_an_ordinary_stop_need_no_cause(speeds):
    assert unexplained(speeds=speeds) == []


def test_a_stop_over_several_frames_is_judged_once():
    speeds = (10, 10, 10, 7, 4, 1, 0)
    assert unexplained(speeds=speeds) == [range(2, 6)]
    assert unexplained(actor("car", 20, 0), speeds=speeds) == []


def test_whatever_stands_in_the_way_of_a_stop_at_4_mps2_explains_it():
    rng = random.Random(0)
    for _ in range(100):
        speed = rng.uniform(3, 22)
        thing = actor(
            rng.choice(list(EXTENTS)), 2.5 + rng.uniform(0, speed**2 / 8), rng.uniform(-1, 1), rng.uniform(-3, 3)
        )
        assert unexplained(thing, speeds=(speed, speed, speed, speed - 2, speed - 2)) == []


def test_the_gate_rejects_our_own_drive_until_its_boxes_show_a_cause(tmp_path):
    folder = write_route(tmp_path / "ours", wait_frames=2, stop_ticks=10)
    verdict = verdict_of(folder, ScoringSettings())
    assert (verdict.outcome, verdict.reason) == ("rejected", "unexplained_stop")
    assert verdict.message.startswith("measurements/0008.json.gz: the car brakes at 12.0 m/s2 from 5.4 m/s")
    walker = {"class": "walker", "position": [7, -1, 0.9], "extent": EXTENTS["walker"], "yaw": 0, "speed": 0}
    file = folder / "boxes/0008.json.gz"
    write_json(file, [*read_json(file), walker])
    assert verdict_of(folder, ScoringSettings()).outcome == "accepted"


def test_the_gate_leaves_another_tools_hard_stop_alone(tmp_path):
    folder = write_route(tmp_path / "theirs", wait_frames=2, stop_ticks=10, ours=False)
    assert verdict_of(folder, ScoringSettings()).outcome == "accepted"
