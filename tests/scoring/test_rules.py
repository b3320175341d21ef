"""Scripted drives on a straight 200 m road along +x, scored from their evidence."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from routestore.evidence import Collision, Evidence, Header, LaneState, Light, ScenarioEvent, StopLine, StopSign, Tick
from scoring import results
from scoring.rules import Criteria

PATH = [(float(x), 0.0, 0.0, 0.0) for x in range(201)]
OWN, ONCOMING = (1, -1), (1, 1)
LIGHT = Light(7, (100, 4, 0), (96, 0, 0), (StopLine(OWN, 100, 0, 0, 3.5),))
SIGN = StopSign(8, (100, 4, 0), (100, 0, 0), (1.5, 1.5))


def drive(points, **facts):
    """A tick at each point. Each of `facts` is a function of x."""
    ticks, yaw = [], 0.0
    for frame, ((x0, y0), (x, y)) in enumerate(zip([points[0], *points], points, strict=False)):
        yaw = math.degrees(math.atan2(y - y0, x - x0)) if (x, y) != (x0, y0) else yaw
        lane = (
            LaneState(OWN, False, 0, abs(y) - 1.75)
            if y > -1.75
            else LaneState(ONCOMING, False, 180, abs(y + 3.5) - 1.75)
        )
        velocity = ((x - x0) * 20, (y - y0) * 20)
        ahead = tuple((x + step / 2, 0, 0) for step in range(9))
        more = {name: fact(x) for name, fact in facts.items()}
        ticks.append(
            Tick(frame, frame / 20, (x, y, 0), yaw, velocity, 36, lane, tail_lane=OWN, lane_ahead=ahead, **more)
        )
    return ticks


def straight(start=0.0, end=201.0, speed=5.0, y=lambda x: 0.0):
    xs = [start + (step + 0.5) * speed / 20 for step in range(int((end - start) * 20 / speed))]
    return [(x, y(x)) for x in xs]


def wait(points, seconds):
    return points + [points[-1]] * round(seconds * 20)


def score(ticks, collisions=(), leaderboard="2.0", events=(), **signals):
    header = Header(path=PATH, half_length_m=2.45, **signals)
    return results.score(Evidence(header, ticks, list(collisions), 1.0, events), leaderboard, "route")


def listed(result):
    return {kind: len(events) for kind, events in result.infractions.items() if events}


def hit(x, other_type, other_id=0, impulse=500.0):
    return Collision(int(x * 4), other_id, other_type, (impulse, 0, 0))


def test_a_clean_drive_is_perfect():
    result = score(drive(straight()))
    assert (result.status, result.scores.score_composed, result.num_infractions) == ("Perfect", 100, 0)
    assert len(result.infractions) == 12
    assert results.driving_fault(result) is None


@pytest.mark.parametrize(("leaderboard", "expected"), [("2.0", 70), ("2.1", 71.428571)])
def test_a_scenarios_timeout_takes_the_place_of_the_rule_against_standing(leaderboard, expected):
    points = wait(straight(end=50), 240) + straight(start=50)
    assert listed(score(drive(points))) == {"vehicle_blocked": 1}
    ticks = drive(points, timeout_running=lambda x: 40 < x < 50)
    assert listed(score(ticks)) == {}
    result = score(ticks, leaderboard=leaderboard, events=[ScenarioEvent(4900, 0, "timed_out")])
    assert (listed(result), result.scores.score_composed) == ({"scenario_timeouts": 1}, expected)


@pytest.mark.parametrize("ends_at", [100, 999])  # the scenario ends, or the route ends first
@pytest.mark.parametrize(("ahead_m", "expected"), [(-8, 70), (8, 100)])
def test_an_emergency_vehicle_must_be_past_when_its_scenario_ends(ends_at, ahead_m, expected):
    def vehicle(x):
        return (x + (ahead_m if x > 80 else -30), 0, 0, 0) if 20 < x < ends_at else None

    result = score(drive(straight(), emergency_vehicle=vehicle))
    assert result.scores.score_composed == expected
    assert len(result.infractions["yield_emergency_vehicle_infractions"]) == (expected < 100)


@pytest.mark.parametrize("aside_m", [3.4, -7.0])  # on the shoulder, or beyond the oncoming lane
@pytest.mark.parametrize(("out_at", "expected"), [(12, {}), (40, {"outside_route_lanes": 1})])
def test_an_ego_that_starts_parked_has_room_to_pull_out(aside_m, out_at, expected):
    assert listed(score(drive(straight(y=lambda x: aside_m * min(1, max(0, (out_at - x) / 10)))))) == expected


def test_circling_scores_100_by_the_odometer_only():
    result = score(drive([(4.5 * math.sin(t / 18), 1.5 - 1.5 * math.cos(t / 18)) for t in range(1400)]))
    assert (result.status, result.scores.score_route) == ("Failed", 2.0)
    assert result.routewarden.odometer.score == 100


def test_weaving_and_stopping_half_way():
    result = score(drive(wait(straight(end=99.5, y=math.sin), 181)))
    assert (result.status, result.scores.score_route) == ("Failed - Agent got blocked", 49.5)
    assert listed(result) == {"vehicle_blocked": 1}


def test_a_long_wait_is_no_fault():
    assert score(drive(wait(straight(end=90), 170) + straight(90))).status == "Perfect"


def test_driving_the_wrong_way_ends_at_30_m():
    result = score(drive([(-x, y) for x, y in straight()]))
    assert (result.status, result.scores.score_route) == ("Failed - Agent deviated from the route", 0)
    assert result.routewarden.odometer.score == pytest.approx(15, abs=0.1)


def test_a_long_detour_is_a_deviation_within_30_m():
    result = score(drive(straight(y=lambda x: min(x, 20))))
    assert result.status == "Failed - Agent deviated from the route"
    assert result.scores.score_route == pytest.approx(37.5, abs=1)


def test_each_metre_gained_extends_the_timeout():
    result = score(drive(straight(speed=0.25)))  # a metre takes 4 s and earns 1 s
    assert result.status == "Failed - Agent timed out"
    assert result.scores.score_route == pytest.approx(50, abs=1)


@pytest.mark.parametrize(
    ("red", "expected"),
    [(lambda x: (7,), 70), (lambda x: (7,) * (x < 101), 100), (lambda x: (7,) * (x > 104), 100)],
    ids=["red", "green before the tail crosses", "red after it has crossed"],
)
def test_red_light(red, expected):
    assert score(drive(straight(), red=red), lights=(LIGHT,)).scores.score_composed == expected


def test_a_light_for_another_lane_does_not_count():
    other = Light(7, (100, 4, 0), (96, 0, 0), (StopLine(ONCOMING, 100, 0, 0, 3.5),))
    assert score(drive(straight(), red=lambda x: (7,)), lights=(other,)).status == "Perfect"


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        (straight(end=95) + straight(95, 103, speed=0.3) + straight(103), 80),
        (wait(straight(end=90), 1) + straight(90), 80),
        (wait(straight(end=98), 0.1) + straight(98), 100),
    ],
    ids=["rolled", "stopped too early", "stopped"],
)
def test_stop_sign(points, expected):
    assert score(drive(points), stop_signs=(SIGN,)).scores.score_composed == expected


def test_a_light_for_the_other_direction_does_not_count():
    other = replace(LIGHT, lines=(StopLine(OWN, 100, 0, 180, 3.5),))
    assert score(drive(straight(), red=lambda x: (7,)), lights=(other,)).status == "Perfect"


def test_each_stop_sign_needs_a_stop_of_its_own():
    second = StopSign(9, (150, 4, 0), (150, 0, 0), (1.5, 1.5))
    result = score(drive(wait(straight(end=98), 1) + straight(98)), stop_signs=(SIGN, second))
    assert ["id=9" in message for message in result.infractions["stop_infraction"]] == [True]


@pytest.mark.parametrize(
    ("points", "completed"),
    [
        (straight(end=199.5), True),
        (straight(end=197.5), False),
        (straight(y=lambda x: 9.0 * (x > 190)), True),
        (straight(y=lambda x: 11.0 * (x > 190)), False),
    ],
    ids=["99.5%", "98.5%", "9 m from the goal", "11 m from the goal"],
)
def test_completion_takes_99_percent_and_the_car_near_the_goal(points, completed):
    assert (score(drive(points)).scores.score_route == 100) == completed


@pytest.mark.parametrize(("beyond_edge_m", "is_fault"), [(0.4, False), (0.6, True)])
def test_half_a_metre_beyond_the_lane_is_tolerated(beyond_edge_m, is_fault):
    ticks = drive(straight(y=lambda x: (1.75 + beyond_edge_m) * (50 < x < 70)))
    assert listed(score(ticks)) == ({"outside_route_lanes": 1} if is_fault else {})
    assert Criteria.replay(Evidence(Header(path=PATH, half_length_m=2.45), ticks, [], 1.0)).has_fault == is_fault


@pytest.mark.parametrize(
    ("kind", "factor", "weight"),
    [
        ("collisions_pedestrian", 0.5, 1.0),
        ("collisions_vehicle", 0.6, 0.7),
        ("collisions_layout", 0.65, 0.6),
        ("red_light", 0.7, 0.4),
        ("stop_infraction", 0.8, 0.25),
        ("scenario_timeouts", 0.7, 0.4),
        ("yield_emergency_vehicle_infractions", 0.7, 0.4),
    ],
)
def test_each_penalty_is_the_documented_one(kind, factor, weight):
    assert [results.penalty([(kind, None)], rules) for rules in ("2.0", "2.1")] == [factor, 1 / (1 + weight)]


def without_lane_ahead(ticks):
    """As 0.2.0 recorded a drive past a trigger that was out of reach."""
    return [replace(tick, lane_ahead=()) for tick in ticks]


@given(depth=st.floats(4, 400) | st.floats(-400, -4), pole_z=st.floats(-0.5, 3))
@settings(max_examples=10)
def test_a_stop_sign_counts_wherever_its_trigger_lies(depth, pole_z):
    signs = (replace(SIGN, position=(100, 4, pole_z), trigger=(100, 0, -depth)),)
    assert listed(score(without_lane_ahead(drive(straight())), stop_signs=signs)) == {"stop_infraction": 1}
    stopping = wait(straight(end=98), 1) + straight(98)
    assert listed(score(without_lane_ahead(drive(stopping)), stop_signs=signs)) == {}


@pytest.mark.parametrize(
    ("pole", "trigger"),
    [((100, 4, -5.5), (100, 0, -4.5)), ((100, 4, 5.5), (100, 0, 6.5)), ((100, -8, 0), (100, -3.5, -4.5))],
    ids=["road below", "road above", "oncoming lane"],
)
def test_the_stop_sign_of_another_road_or_lane_does_not_count(pole, trigger):
    signs = (replace(SIGN, position=pole, trigger=trigger),)
    assert listed(score(without_lane_ahead(drive(straight())), stop_signs=signs)) == {}


@pytest.mark.parametrize("aside", [-3.5, 2.5], ids=["oncoming lane", "pavement"])
def test_a_tenth_of_the_route_outside_its_lanes(aside):
    result = score(drive(straight(y=lambda x: aside * (50 < x < 70))))
    assert listed(result) == {"outside_route_lanes": 1}
    assert result.scores.score_composed == pytest.approx(90, abs=0.1)


def test_a_staged_obstacle_opens_the_oncoming_lane():
    ticks = drive(straight(y=lambda x: -3.5 * (50 < x < 70)), oncoming_allowed=lambda x: 40 < x < 80)
    assert score(ticks).status == "Perfect"


def test_the_oncoming_lane_is_a_fault_again_where_the_obstacle_ends():
    ticks = drive(straight(y=lambda x: -3.5 * (50 < x < 90)), oncoming_allowed=lambda x: 40 < x < 70)
    assert listed(score(ticks)) == {"outside_route_lanes": 1}
    assert score(ticks).scores.score_composed == pytest.approx(90, abs=0.1)


def test_an_open_oncoming_lane_does_not_open_the_pavement():
    ticks = drive(straight(y=lambda x: 2.5 * (50 < x < 70)), oncoming_allowed=lambda x: True)
    assert listed(score(ticks)) == {"outside_route_lanes": 1}


@pytest.mark.parametrize(("exit_yaw_deg", "expected"), [(180, 60), (125, 60), (115, 100), (0, 100)])
def test_leaving_a_junction_against_the_traffic_is_a_fault(exit_yaw_deg, expected):
    def lane_at(x):
        if x < 100:
            return LaneState(OWN, False, 0, -1.75)
        return LaneState((2, -1), True, 0, -1.75) if x < 120 else LaneState((3, 1), False, exit_yaw_deg, -1.75)

    result = score([replace(tick, lane=lane_at(tick.position[0])) for tick in drive(straight())])
    assert result.scores.score_composed == pytest.approx(expected, abs=0.5)
    assert listed(result) == ({"outside_route_lanes": 1} if expected < 100 else {})


@pytest.mark.parametrize(("leaderboard", "expected"), [("2.0", 100 * 0.85**4), ("2.1", 100 / 1.8)])
def test_half_the_traffic_speed_costs_points_and_is_fit_to_train_on(leaderboard, expected):
    result = score(drive(straight(), traffic_speed=lambda x: 10.0), leaderboard=leaderboard)
    assert listed(result) == {"min_speed_infractions": 4}
    assert result.scores.score_composed == pytest.approx(expected, abs=0.1)
    assert results.driving_fault(result) is None


def test_a_pedestrian_hit_without_impulse_counts():
    result = score(drive(straight()), [hit(50, "walker.pedestrian.0001", 31, impulse=0)])
    assert (result.scores.score_composed, result.routewarden.odometer.score > 99) == (50, True)
    [event] = result.routewarden.events
    assert (event.other_type, event.impulse_ns) == ("walker.pedestrian.0001", 0)


@pytest.mark.parametrize(
    ("hits", "expected"),
    [
        ([hit(50 + step / 4, "static.wall") for step in range(18)], {"collisions_layout": 1}),
        ([hit(50, "static.wall"), hit(56, "static.pole")], {"collisions_layout": 2}),
        ([hit(50, "vehicle.a", 9), hit(70, "vehicle.a", 9)], {"collisions_vehicle": 1}),
        ([hit(50, "vehicle.a", 9), hit(80, "vehicle.a", 9)], {"collisions_vehicle": 2}),
        ([hit(50, "vehicle.a", 9), hit(53, "walker.b", 10)], {"collisions_vehicle": 1}),
        ([hit(50, "traffic.traffic_light", 4)], {"collisions_layout": 1}),
        ([hit(50, "static.sidewalk")], {}),
    ],
)
def test_collisions_are_merged(hits, expected):
    assert listed(score(drive(straight()), hits)) == expected


def test_a_hit_that_a_kerb_hides_from_the_score_still_keeps_the_route_out():
    result = score(drive(straight()), [hit(50, "static.sidewalk"), hit(52, "walker.b", 10)])
    assert result.status == "Perfect"
    assert results.driving_fault(result)[0] == "collisions_pedestrian"


def test_being_hit_at_a_standstill_is_no_fault_but_being_stopped_by_a_wall_is():
    ticks = drive(wait(straight(end=50), 3) + straight(50))
    assert listed(score(ticks, [Collision(230, 9, "vehicle.a", (900, 0, 0))])) == {}
    assert listed(score(ticks, [Collision(200, 0, "static.wall", (900, 0, 0))])) == {"collisions_layout": 1}


@given(st.lists(st.tuples(st.integers(1, 300), st.integers(0, 2)), max_size=8), st.integers(-3, 40))
def test_the_recorder_and_the_scorer_agree_however_late_collisions_arrive(events, delay):
    ticks = drive(straight(end=90))
    collisions = [Collision(frame, actor, "vehicle.a", (1, 0, 0)) for frame, actor in sorted(events)]
    live = Criteria(Header(path=PATH, half_length_m=2.45))
    for tick in ticks:
        live.tick(tick)
        for collision in collisions:
            if max(0, collision.frame + delay) == tick.frame:
                live.collision(collision)
    assert live.infractions() == score(ticks, collisions).routewarden.events
    assert live.has_fault == bool(events)


@pytest.mark.parametrize(
    ("completion", "events", "expected"),
    [
        (100, [("collisions_vehicle", None)], (60, 58.823529)),
        (100, [("collisions_layout", None)] * 2, (42.25, 45.454545)),
        (80, [("collisions_pedestrian", None), ("red_light", None)], (28, 33.333333)),
        (100, [("min_speed_infractions", 0.5), ("outside_route_lanes", 0.1)], (76.5, 75)),
    ],
)
def test_reference_scores(completion, events, expected):
    assert [completion * results.penalty(events, rules) for rules in ("2.0", "2.1")] == pytest.approx(expected)


def test_the_penalties_reproduce_published_records(shared):
    records = json.loads((shared / "data/results/autopilot_longest6.json").read_text())["_checkpoint"]["records"]
    assert len(records) == 36
    for record in records:
        # Longest6 does not charge for stop signs.
        events = [
            (kind, None) for kind, each in record["infractions"].items() for _ in each if kind != "stop_infraction"
        ]
        scores = record["scores"]
        assert scores["score_route"] * results.penalty(events, "2.0") == pytest.approx(scores["score_composed"])
