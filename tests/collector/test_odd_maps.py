"""Maps that are unlike CARLA's towns, in the planner, in the labels, and in whole drives."""

import math
import re
from dataclasses import replace

import carla
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from msgspec.structs import replace as replace_fields
from support.boxes import box_at
from support.drives import Job, drive
from support.odd_maps import OddMap, odd_maps
from support.standin import standin

from collector.capture import road_raster
from collector.capture.ego_info import EgoInfoReader
from collector.navigation.course import LANE_CHANGES
from collector.navigation.planner import Planner, UnplannableError
from collector.navigation.roads import CAR_WIDTH_M
from collector.scenarios.layout import RoadLayout
from collector.scenarios.registry import built_in
from collector.scenarios.running import RunningScenario
from collector.settings import DriveSettings, HazardSettings, TrafficSettings
from routestore.routes import Generated, Route, Scenario
from simulator.settings import StandinSettings
from simulator.town import Town

KNOWS_LEFT_HAND = hasattr(carla.Waypoint, "is_rht")
STRIPS = OddMap(right=(("driving", 3.5), ("driving", 1.5)), left=(("driving", 3.5), ("driving", 1.5)))


def planner_of(odd):
    return Planner(carla.Map("Odd", odd.opendrive))


def generated(seed, length_m):
    return Route("Odd", (), generated=Generated(seed, length_m))


def between(*points):
    return Route("Odd", (), tuple((x, y, 0.0) for x, y in points))


def test_a_map_in_utm_coordinates_is_refused_with_its_cause():
    far = re.sub(r'(<geometry [^>]*? y=")([^"]+)', lambda y: f"{y[1]}{float(y[2]) + 5_400_000}", STRIPS.opendrive)
    with pytest.raises(UnplannableError, match="5,400 km from its origin"):
        Planner(carla.Map("Odd", far))


def test_the_stand_in_reads_a_map_with_a_default_namespace():
    named = STRIPS.opendrive.replace("<OpenDRIVE", '<OpenDRIVE xmlns="urn:opendrive"', 1)
    plain, with_namespace = (
        Town("Odd", text, StandinSettings()).roads.spawn_points for text in (STRIPS.opendrive, named)
    )
    assert named != STRIPS.opendrive
    assert with_namespace == plain != []


@pytest.mark.parametrize("maps", [25, pytest.param(100, marks=pytest.mark.slow)])
def test_an_odd_map_is_planned_on_wherever_a_car_fits(maps):
    settings(max_examples=maps, phases=[Phase.generate])(given(odd_maps())(assert_planned_on))()


def assert_planned_on(odd):
    widths = [width for kind, width in odd.left + odd.right if kind == "driving"]
    if not widths or (odd.rule == "LHT" and not KNOWS_LEFT_HAND):
        with pytest.raises(UnplannableError, match="left-hand" if widths else "no driving lane"):
            planner_of(odd)
        return
    lengths = [length for length, _ in odd.pieces]
    longest_m = sum(lengths) if odd.linked else max(lengths)
    if max(widths) < CAR_WIDTH_M and longest_m < 85:
        return  # so short that it could be the end of a lane that closes
    try:
        planner = planner_of(odd)
        course = planner.plan(generated(0, 40))
    except UnplannableError:
        assert longest_m < 85 or max(widths) < CAR_WIDTH_M
        return
    assert course.end >= 30
    assert np.abs(np.diff(course.points[: course.end])) == pytest.approx(1, abs=0.06)
    assert min(spot.waypoint.lane_width for spot in course.spots[: course.end]) >= CAR_WIDTH_M or longest_m < 85
    for station in np.flatnonzero(~course.changing[: course.end])[::5]:
        waypoint = course.spots[station].waypoint
        middle = planner.roads.map.get_waypoint_xodr(waypoint.road_id, 0, 0.999 * waypoint.s).transform.location
        aside_m = ((course.points[station] - complex(middle.x, middle.y)) / course.headings[station]).imag
        assert (aside_m > 0) == (odd.rule == "RHT")
    again = planner.plan(Route("Odd", (), tuple(planner.key_points(generated(0, 40)))))
    assert abs(again.points[again.end] - course.points[course.end]) < 2

    here = carla.Location(*course.poses()[course.end // 2][:3])
    info = EgoInfoReader(planner.roads.map).describe([box_at("ego_car", carla.Transform(here))])
    assert info.num_lanes_same_direction + info.num_lanes_opposite_direction == len(widths)
    picture, corner = road_raster.RoadRaster(planner.roads.map).around(here, 1)
    pixel = (complex(here.x, here.y) - corner) * road_raster.PIXELS_PER_M
    assert picture[int(pixel.imag), int(pixel.real)] in (
        road_raster.ROAD,
        road_raster.MARKING,
        road_raster.BROKEN_MARKING,
    )


def test_no_route_runs_in_a_strip_that_is_narrower_than_the_car():
    planner = planner_of(STRIPS)
    for seed in range(8):
        course = planner.plan(generated(seed, 70))
        assert np.abs(course.points.imag) == pytest.approx(1.75, abs=0.01)
    with pytest.raises(UnplannableError, match=r"point 2 \(x=300.* under 2.2 m wide; move it"):
        planner.plan(between((100, 1.75), (300, 4.25)))


def test_a_lane_change_needs_no_marking_and_crosses_no_strip():
    wide, strip = ("driving", 3.5), ("driving", 1.5)
    course = planner_of(OddMap(right=(wide, wide), marked=False)).plan(between((60, 1.75), (300, 5.25)))
    assert set(course.commands) & set(LANE_CHANGES)
    with pytest.raises(UnplannableError, match="no way leads"):
        planner_of(OddMap(right=(wide, strip, wide))).plan(between((60, 1.75), (300, 6.75)))


@pytest.mark.parametrize("y", [1.75, -1.75])
def test_a_road_without_links_is_planned_on_in_both_directions(y):
    ends = [(60, y), (300, y)][:: 1 if y > 0 else -1]
    assert planner_of(OddMap(linked=False)).plan(between(*ends)).end == pytest.approx(240, abs=1)


def test_routes_are_generated_on_a_ring_of_short_roads():
    ring = OddMap(pieces=((6, math.tau / 300),) * 50, ring=True)
    assert planner_of(ring).plan(generated(0, 400)).end == pytest.approx(400, abs=15)
    one_long = replace(ring, pieces=((60, math.tau / 300), *ring.pieces[10:]))
    assert planner_of(one_long).plan(generated(0, 100)).end >= 99


def test_a_client_that_would_drive_left_hand_roads_on_the_right_refuses_them(monkeypatch):
    monkeypatch.delattr(carla.Waypoint, "is_rht", raising=False)
    planner_of(OddMap(rule="RHT"))
    with pytest.raises(UnplannableError, match=r"Odd has roads with left-hand traffic.*use CARLA 0\.9\.16"):
        planner_of(OddMap(rule="LHT"))


@pytest.mark.slow
@pytest.mark.skipif(not KNOWS_LEFT_HAND, reason="needs a client that knows left-hand traffic")
def test_in_left_hand_traffic_a_blocked_lane_is_passed_and_a_pedestrian_comes_from_the_left(tmp_path):
    (tmp_path / "Odd.xodr").write_text(OddMap(rule="LHT", marked=False).opendrive)
    empty = DriveSettings(traffic=TrafficSettings(vehicles=0), hazards=HazardSettings(share=0))
    routes = [
        replace_fields(
            between((60, -1.75), (60 + length_m, -1.75)),
            scenarios=(Scenario(kind, (65, -1.75, 0), 0, {"distance": {"value": "30"}}),),
        )
        for kind, length_m in (("AccidentTwoWays", 90), ("DynamicObjectCrossing", 50))
    ]
    with standin(maps=tmp_path) as port:
        blocked, crossing = drive(port, [Job(route, empty) for route in routes])
    for driven in (blocked, crossing):
        assert (driven.objection, driven.drive.not_staged) == ("", ())
    assert -0.6 < max(frame["pos_global"][1] for frame in blocked.frames) < 2.25  # the cars stand at y = -2.8
    assert any(frame["walker_hazard"] for frame in crossing.frames)
    planner = planner_of(OddMap(rule="LHT"))
    layout = RoadLayout(planner.plan(routes[1]), planner.roads, None)
    stage = RunningScenario(0, built_in()["DynamicObjectCrossing"], routes[1].scenarios[0], layout, 0).stage
    assert all(((actor.position - stage.ahead(0).position) / stage.ahead(0).heading).imag < 0 for actor in stage.actors)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('<arc curvature="0.001"/>', '<spiral curvStart="0.001" curvEnd="0.001"/>'),
        ('x="150.0" y="0.0"', 'x="150" y="60"'),
    ],
    ids=["a road that CARLA cannot place", "a link to a road elsewhere"],
)
def test_no_route_leaps_over_a_break_in_the_road(old, new):
    text = OddMap(pieces=((150, 0), (30, 0.001), (150, 0))).opendrive
    assert old in text
    planner = Planner(carla.Map("Odd", text.replace(old, new)))
    for seed in range(6):
        course = planner.plan(generated(seed, 80))
        assert np.isfinite(course.points).all()
        assert np.abs(np.diff([spot.position for spot in course.spots])).max() < 3
    with np.errstate(invalid="raise"):
        road_raster.RoadRaster(planner.roads.map).around(carla.Location(150, 0, 0), 40)
    assert planner.plan(between((10, 1.75), (140, 1.75))).end == pytest.approx(130, abs=1)
    with pytest.raises(UnplannableError, match="no way leads"):
        planner.plan(between((10, 1.75), (250, -1)))


def test_a_lane_that_narrows_to_nothing_is_left_by_a_ramp():
    text = OddMap(pieces=((100, 0), (25, 0), (100, 0)), right=(("driving", 3.5),) * 2, left=()).opendrive
    second = text.split("<road ")[2]
    inner, outer = second.split('<lane id="-2"')
    outer = outer.replace('a="3.5" b="0"', 'a="3.5" b="-0.14"').replace('<successor id="-2"/>', '<successor id="-1"/>')
    text = text.replace(second, f'{inner}<lane id="-2"{outer}').replace('laneChange="both"', 'laneChange="none"')
    course = Planner(carla.Map("Odd", text)).plan(between((20, 5.25), (115, 4.2), (160, 1.75)))
    assert course.points[course.end] == pytest.approx(160 + 1.75j, abs=1)
    assert np.abs(np.angle(course.headings[1:] / course.headings[:-1])).max() < 0.1


def test_the_roads_are_drawn_from_above_when_one_names_a_junction_that_is_not_there():
    text = OddMap().opendrive.replace('length="300" junction="-1"', 'length="300" junction="7"')
    picture, corner = road_raster.RoadRaster(carla.Map("Odd", text)).around(carla.Location(200, 1.75, 0), 1)
    pixel = (200 + 1.75j - corner) * road_raster.PIXELS_PER_M
    assert picture[int(pixel.imag), int(pixel.real)] == road_raster.ROAD
