"""Scenarios on generated routes: which type a route gets, and where. No server is needed."""

import random
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import get_args

import carla
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.odd_maps import odd_maps

import simulator
from collector.navigation.planner import Planner, UnplannableError
from collector.scenarios import registry, rota
from collector.scenarios.choosing import ScenarioChooser
from collector.scenarios.finding import PlaceFinder
from collector.scenarios.layout import RoadLayout
from collector.scenarios.stage import why_unfit
from collector.settings import HazardSettings, HazardWeights
from curation.label.hazards import BUILT_IN
from daemon.policy.ledger import Ledger
from routestore import opendrive, plan
from routestore.generate import generate
from routestore.journal import Ended
from routestore.layout import Layout
from routestore.routes import Generated, Route
from routestore.situations import HazardKind, daytime_of, sky_of

TYPES = registry.built_in()


@pytest.fixture(scope="module")
def planner():
    return Planner(carla.Map("Town90", (Path(simulator.__file__).parent / "Town90.xodr").read_text()))


@pytest.fixture(scope="module")
def chooser(planner):
    return ScenarioChooser(planner, TYPES, HazardSettings())


@pytest.fixture(scope="module")
def planned(chooser):
    routes = [generate(index, 0, ["Town90"], 180.0, 0)[0] for index in range(200)]
    return [(route, chooser.resolve(route)) for route in routes]


def assert_fits(planner, course, scenario):
    layout = RoadLayout(course, planner.roads, None)
    assert why_unfit(TYPES[scenario.type], layout, layout.trigger_station(scenario), scenario.parameters) == ""
    assert not course.junction[[0, course.end]].any()
    assert abs(course.points[1:] - course.points[:-1]).max() < 1.1


def test_every_list_of_families_is_the_registrys():
    families = set(registry.families(TYPES))
    assert families == set(get_args(HazardKind)) == set(HazardWeights.__struct_fields__) - {"other"}
    cued = {cue.removeprefix("staged:") for hazard in BUILT_IN for cue in hazard.cues if cue.startswith("staged:")}
    assert cued == families - {"plain_route"}


@pytest.mark.slow
def test_200_routes_have_every_type_that_fits_equally_often(planner, planned):
    counts = Counter(scenario.type for _, resolved in planned for scenario in resolved.scenarios)
    [no_room] = {resolved.no_room for _, resolved in planned}
    assert counts.keys() == TYPES.keys() - set(no_room)
    assert max(counts.values()) - min(counts.values()) <= 1
    assert counts.total() in range(148, 153)
    assert {"ParkingExit", "HighwayExit", "CrossingBicycleFlow"} <= set(no_room)  # it has no such lanes
    assert len(counts) >= 33
    for _, resolved in planned:
        assert resolved.course.end >= 0.8 * 180
        for scenario in resolved.scenarios:
            assert_fits(planner, resolved.course, scenario)


@pytest.mark.slow
def test_a_light_that_turns_red_without_yellow_leaves_time_to_pass_it(planner, planned):
    for _, resolved in planned:
        for scenario in resolved.scenarios:
            if scenario.type == "VanillaSignalizedTurnEncounterGreenLight":
                layout = RoadLayout(resolved.course, planner.roads, None)
                trigger = layout.trigger_station(scenario)
                assert layout.next_entry(trigger) - trigger <= 16  # it is green for 5 s, and a queue does 5 m/s


@pytest.mark.slow
def test_an_obstacle_on_a_two_way_road_cannot_be_passed_in_a_lane_of_the_egos_direction(planner, planned):
    for _, resolved in planned:
        for scenario in resolved.scenarios:
            if scenario.type.endswith("TwoWays"):
                layout = RoadLayout(resolved.course, planner.roads, None)
                place = layout.place(layout.trigger_station(scenario) + float(scenario.parameters["distance"]["value"]))
                assert "same" not in (place.lane_beside(-1), place.lane_beside(1))


@pytest.mark.slow
def test_no_type_is_tied_to_one_place_or_distance(planned):
    by_type = defaultdict(list)
    for _, resolved in planned:
        for scenario in resolved.scenarios:
            by_type[scenario.type].append(scenario)
    for name, scenarios in by_type.items():
        assert len({scenario.trigger for scenario in scenarios}) > 1
        if distance := TYPES[name].parameters.get("distance"):
            drawn = {float(scenario.parameters["distance"]["value"]) for scenario in scenarios}
            assert len(drawn) > 1
            assert distance.published[0] <= min(drawn) <= max(drawn) <= distance.published[1]


@pytest.mark.parametrize("types", [28, 35, 48])  # the weather repeats after 35 routes
def test_no_type_is_tied_to_one_weather(types):
    weights, met = dict.fromkeys(map(str, range(types)), 1.0), defaultdict(set)
    for index in range(12 * types):
        route, _ = generate(index, 0, ["Town90"], 180.0, 0)
        weather = route.weather[0].values
        met[rota.name_at(weights, route.generated.turn.number, "")].add((sky_of(weather), daytime_of(weather)))
    assert min(map(len, met.values())) >= 3


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=6), st.integers(0, 10**6))
def test_the_rota_keeps_to_the_weights_over_any_stretch(values, first):
    weights = {str(number): value for number, value in enumerate(values)}
    counts = Counter(rota.name_at(weights, turn, "seed") for turn in range(first, first + 60))
    for name, weight in weights.items():
        assert counts[name] == pytest.approx(60 * weight / sum(values), abs=2 + len(values) * weight / sum(values))


@pytest.mark.slow
def test_a_recipe_gives_the_same_route_whatever_was_asked_before(planner, planned):
    fresh = ScenarioChooser(planner, TYPES, HazardSettings())
    for route, before in planned[:-9:-1]:
        again = fresh.resolve(route)
        assert (again.scenarios, again.course.poses()) == (before.scenarios, before.course.poses())


def test_only_a_miss_moves_a_scenario_and_it_keeps_its_type_and_name(tmp_path, chooser):
    entry = plan.entry(Route("Town90", (), generated=Generated(5, 100.0, "blocked_lane")), "training")
    ledger, scenarios = Ledger(Layout(tmp_path), [entry], 9), []
    for attempt, reason in enumerate(("collisions_vehicle", "not_played", ""), 1):
        route = ledger.open[entry.name].route
        assert plan.entry(route, "training").name == entry.name
        scenarios += chooser.resolve(route).scenarios
        ledger.note(Ended(0, entry.name, attempt, "rejected", True, reason))
    assert scenarios[0] == scenarios[1] != scenarios[2]
    assert scenarios[1].type == scenarios[2].type


def test_the_weights_of_version_0_2_0_still_choose_the_families(planner):
    off = dict.fromkeys(("lead_braking", "cut_in", "red_light_runner", "crossing_pedestrian"), 0.0)
    weights = HazardWeights(lead_stopped=3.0, blocked_lane=1.0, **off)
    chooser = ScenarioChooser(planner, TYPES, HazardSettings(share=1.0, weights=weights))
    routes = (generate(index, 0, ["Town90"], 60.0, 0)[0] for index in range(28))
    families = Counter(TYPES[chooser.resolve(route).scenarios[0].type].family for route in routes)
    assert families == pytest.approx({"lead_stopped": 21, "blocked_lane": 7}, abs=1)


@settings(max_examples=30, phases=[Phase.generate], deadline=None)
@given(odd_maps(), st.integers(0, 1000))
def test_an_odd_map_gets_a_scenario_that_fits_or_none(odd, seed):
    with suppress(UnplannableError):
        planner = Planner(carla.Map("Odd", odd.opendrive))
        chooser = ScenarioChooser(planner, TYPES, HazardSettings(share=1.0))
        resolved = chooser.resolve(Route("Odd", (), generated=Generated(seed, 50.0)))
        assert len(resolved.scenarios) == (len(resolved.no_room) < len(TYPES))
        for scenario in resolved.scenarios:
            assert_fits(planner, resolved.course, scenario)


def test_what_is_asked_for_and_has_no_room_is_not_passed_over_in_silence(chooser):
    route = Route("Town90", (), generated=Generated(1, 100.0, "parking_exit"))
    [outcome] = chooser.resolve(route).left_out
    assert (outcome.type, outcome.played, outcome.note) == ("parking_exit", False, "Town90 has no room for it")
    with pytest.raises(UnplannableError, match="Town90 has no room for HighwayExit"):
        chooser.resolve(replace(route, generated=Generated(1, 100.0, scenario="HighwayExit")))


def test_a_type_that_is_asked_for_with_its_family_gives_way_to_that_where_it_has_no_room(chooser):
    def resolve(name):
        return chooser.resolve(Route("Town90", (), generated=Generated(1, 100.0, TYPES[name].family, name)))

    assert [each.type for each in resolve("Accident").scenarios] == ["Accident"]
    [other] = resolve("HighwayCutIn").scenarios
    assert other.type != "HighwayCutIn"
    assert TYPES[other.type].family == TYPES["HighwayCutIn"].family
    assert [each.played for each in resolve("ParkingExit").left_out] == [False]


def test_a_long_route_has_its_length_and_its_scenario_anywhere(planner, chooser):
    stations = []
    for seed in range(5):
        resolved = chooser.resolve(
            Route("Town90", (), generated=Generated(seed, 1500.0, scenario="BlockedIntersection"))
        )
        assert resolved.course.end == pytest.approx(1500, abs=60)
        assert_fits(planner, resolved.course, resolved.scenarios[0])
        stations.append(RoadLayout(resolved.course, planner.roads, None).trigger_station(resolved.scenarios[0]))
    assert max(stations) > 200


@pytest.mark.slow
def test_a_large_town_has_room_for_every_type_and_is_searched_once(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planner = Planner(carla.Map("Town12", opendrive.read(shared / "data/all_towns/Town12.xodr.gz")))
    finder = PlaceFinder(planner.roads)
    assert finder.without_room(TYPES.values()) == []
    finder = PlaceFinder(planner.roads, lambda: pytest.fail("it searches again"))
    assert finder.without_room(TYPES.values()) == []
    finder.on_progress = lambda: None
    for name in ("HighwayExit", "ParkingExit", "CrossingBicycleFlow", "MergerIntoSlowTrafficV2"):
        assert_fits(planner, *finder.find(TYPES[name], 180.0, random.Random(0)))


@pytest.mark.slow
@pytest.mark.parametrize(("town", "has_room"), [("Town04", True), ("Town05", False)])
def test_the_car_of_a_highway_cut_in_starts_beside_the_route(shared, tmp_path, monkeypatch, town, has_room):
    monkeypatch.chdir(tmp_path)
    planner = Planner(carla.Map(town, opendrive.read(shared / f"data/all_towns/{town}.xodr.gz")))
    assert PlaceFinder(planner.roads).without_room([TYPES["HighwayCutIn"]]) == ([] if has_room else ["HighwayCutIn"])
