"""Route files put scenarios where the road is not quite what their type expects. No server is needed."""

import random
from types import SimpleNamespace

import carla
import numpy as np
import pytest
from msgspec.structs import replace
from support.scenarios import PLANNER, generated, route_with

from collector.navigation import course as courses
from collector.navigation.planner import Planner
from collector.navigation.signals import LaneLight
from collector.scenarios import registry
from collector.scenarios.finding import PlaceFinder
from collector.scenarios.junctions import Junction
from collector.scenarios.layout import RoadLayout
from collector.scenarios.stage import Stage

TYPES = registry.built_in()


def layout_of(route):
    return RoadLayout(PLANNER.plan(route), PLANNER.roads, None)


def laid_out(name, layout, trigger, parameters=None):
    stage = Stage(layout, trigger, TYPES[name].read(parameters or {}), random.Random(0))
    script = TYPES[name].script(stage)
    next(script)
    return stage, script


@pytest.fixture(scope="module")
def junctions():
    layouts = (layout_of(generated(seed, 250)) for seed in range(60))
    return [Junction(each, *ends) for each in layouts for ends in each.junctions if ends[1] + 40 < each.course.end]


@pytest.mark.parametrize(("aside_m", "counts"), [(3.5, True), (-7, True), (9, False)])
def test_a_trigger_counts_in_a_lane_beside_the_route(aside_m, counts):
    route = route_with("ControlLoss")
    layout, [scenario] = layout_of(route), route.scenarios
    station = layout.trigger_station(scenario)
    moved = layout.place(station).shifted(right_m=aside_m).position
    found = layout.trigger_station(replace(scenario, trigger=(moved.real, moved.imag, 0.0)))
    assert found == (station if counts else None)


def test_a_junction_that_the_route_starts_in_is_passed_over():
    route = next(route for seed in range(60) if len(layout_of(route := generated(seed, 300)).junctions) > 2)
    steps = PLANNER.steps(route)
    first = next(at for at, step in enumerate(steps) if step.spot.lane.is_junction)
    layout = RoadLayout(courses.build(steps[first + 2 :]), PLANNER.roads, None)
    assert layout.junctions[0][0] == 0
    assert Stage(layout, 0, {}, random.Random(0)).junction().entry == layout.junctions[1][0]


@pytest.mark.parametrize(
    ("name", "turn", "arm"),
    [("NonSignalizedJunctionRightTurn", "right", "left"), ("NonSignalizedJunctionLeftTurn", "left", "opposite")],
)
def test_a_flow_comes_from_another_arm_where_its_own_is_missing(junctions, name, turn, arm):
    lacking = [each for each in junctions if each.turn == turn and arm not in each.arms and each.arms]
    lacking = [each for each in lacking if any(way.arm != "own" and each.conflict(way) for way in each.ways)]
    assert lacking
    for junction in lacking:
        stage, _ = laid_out(name, junction.layout, junction.entry - 5)
        assert stage.meeting(stage.flows[0].path)


def test_the_flow_to_enter_is_one_in_the_lane_that_the_ego_turns_into(junctions):
    def passes_by(junction):
        turning = [way for way in junction.ways if (way.arm, way.turn) == ("opposite", "right")]
        meets = (junction.layout.path_meeting(way.path(0, 50), junction.entry) for way in turning)
        return turning and not any(meets) and "right" in junction.arms

    wide = [each for each in junctions if each.turn == "left" and passes_by(each)]
    assert wide
    for junction in wide:
        stage, _ = laid_out("NonSignalizedJunctionLeftTurnEnterFlow", junction.layout, junction.entry - 5)
        assert np.abs(stage.flows[0].path.main_part - junction.after(10).position).min() < 1


def test_the_light_behind_a_two_way_obstacle_is_held_green_for_the_oncoming_flow():
    route = route_with("ParkedObstacleTwoWays", length_m=160, distance=40)
    layout, [scenario] = layout_of(route), route.scenarios
    trigger = layout.trigger_station(scenario)
    stage, script = laid_out(scenario.type, layout, trigger, scenario.parameters)
    lines = {
        name: stage.ahead(at_m).beside(-stage.kerb).position
        for name, at_m in (("next", 10), ("later", 0), ("passed", 60))
    }
    lines["the ego's"] = stage.ahead(20).position
    layout.signals = SimpleNamespace(by_lane={name: LaneLight(name, line) for name, line in lines.items()})
    stage.speed_limit = 8.0
    list(script)
    [held] = stage.light_plans
    assert (held._light, held._is_green) == ("next", True)


@pytest.mark.slow
def test_no_route_starts_in_a_parking_space_that_a_car_of_the_map_blocks(shared):
    roads = Planner(carla.Map("Town10HD", (shared / "data/maps/Town10HD.xodr").read_text())).roads

    def starts(scenery):
        finder = PlaceFinder(roads, scenery=scenery)
        return [finder.find(TYPES["ParkingExit"], 100, random.Random(seed)).course.points[0] for seed in range(12)]

    taken = starts(None)[:4]
    scenery = SimpleNamespace(is_streamed=False, parked=lambda points, *_: [at for at in taken if at in points])
    assert not set(starts(scenery)) & set(taken)
