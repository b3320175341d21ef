"""Limits from OpenDRIVE records and signs, without a server."""

import gzip

import carla
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.straight_roads import opendrive, road, signal, speed

from collector.navigation.planner import Planner
from collector.navigation.speed_limits import SpeedLimits
from routestore.routes import Route


def limits_at(text, xs, *, start=None, oncoming=False):
    """In km/h, on a route through these places."""
    planner = Planner(carla.Map("Strip", text))
    y, first = -1.75 if oncoming else 1.75, xs[0] if start is None else start
    course = planner.plan(Route("Strip", (), ((first, y, 0.0), (xs[-1] + (-8 if oncoming else 8), y, 0.0))))
    limits = SpeedLimits(planner.roads).along(course)
    return [round(3.6 * limits[np.abs(course.points.real - x).argmin()]) for x in xs]


def between_stubs(*roads):
    return opendrive([road(50), *roads, road(50)])


def named(name, s, t=-5, orientation="-"):
    return f'<object id="{s}" name="{name}" s="{s}" t="{t}" orientation="{orientation}" type="-1"/>'


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        (speed(90), 90),
        (speed(55, "mph"), 89),
        (speed(25, "m/s"), 90),
        (speed("2.5e+1", ""), 90),
        (speed("no limit", "", kind="motorway"), 130),
        (speed(120, "mph"), 130),
        (speed("undefined"), 30),
        (speed(0), 30),
        ("", 30),
        (f"{speed(70)}<!-- {speed(20)} <road id='2'> -->", 70),
        ("<type\n type='rural' s='0'><speed unit = 'km/h' max='80'></speed></type>", 80),
    ],
)
def test_a_road_without_signs_has_the_limit_of_its_record(types, expected):
    assert limits_at(between_stubs(road(types=types)), [100]) == [expected]


def test_records_change_along_a_road_and_a_lane_has_its_own():
    lane = '<speed sOffset="250" max="60" unit="km/h"/>'
    text = between_stubs(road(types=speed(90) + speed(70, s=100), lane=lane))
    assert limits_at(text, [100, 200, 350]) == [90, 70, 60]
    assert limits_at(text, [350, 200, 100], oncoming=True) == [70, 70, 90]


@given(start=st.integers(55, 600))
@settings(max_examples=8)
def test_the_limit_of_a_place_is_the_same_wherever_the_route_began(start):
    text = between_stubs(road(types=speed(90), signals=signal(100, value=60)), road(types=speed(90)))
    assert limits_at(text, [700], start=start) == [60]


@pytest.mark.parametrize(
    ("parts", "expected", "oncoming"),
    [
        ({"signals": signal(100, value=60)}, 60, 90),
        ({"signals": signal(100, value=60, lanes=None)}, 60, 90),
        ({"signals": signal(300, value=60, lanes=(1, 1))}, 90, 60),
        ({"signals": signal(100, value=40, unit="mph")}, 64, 90),
        ({"signals": signal(100, "R2-1", 40, unit="")}, 64, 90),
        ({"signals": signal(50, value=60) + signal(100, "278", 60)}, 90, 90),
        ({"signals": signal(100, "206")}, 90, 90),
        ({"signals": signal(390, value=60) + '<signalReference id="390" s="100" t="-5" orientation="+"/>'}, 60, 90),
        ({"objects": named("Speed_60", 100)}, 60, 90),
        ({"objects": named("Speed_60", 100, orientation="+")}, 60, 90),
        ({"objects": named("Speed_STATIC_120", 300, t=5)}, 90, 120),
        ({"objects": named("Speedlimit60Assembly", 100)}, 60, 90),
        ({"objects": named("SpeedBump_20", 100)}, 90, 90),
    ],
)
def test_a_sign_is_for_its_own_lanes(parts, expected, oncoming):
    text = between_stubs(road(types=speed(90), **parts))
    assert limits_at(text, [60, 250]) == [90, expected]
    assert limits_at(text, [250], oncoming=True) == [oncoming]


@pytest.mark.parametrize(
    ("sign_s", "unit", "expected"), [(100, "km/h", 100), (380, "km/h", 30), (100, "mph", 30)], ids=str
)
def test_a_new_record_ends_a_sign_unless_they_go_together_or_it_is_the_editors_default(sign_s, unit, expected):
    text = between_stubs(road(types=speed(50, unit), signals=signal(sign_s, value=30)), road(types=speed(100, unit)))
    assert limits_at(text, [600]) == [expected]


@pytest.mark.parametrize(
    ("town", "lowest_mean", "highest"), [("Town10HD", 49, 50), ("Town06", 55, 90), ("Town15", 35, 50)]
)
def test_town_streets_are_not_raced_through_and_highways_are_not_crawled_along(shared, town, lowest_mean, highest):
    text = gzip.decompress((shared / f"data/all_towns/{town}.xodr.gz").read_bytes()).decode()
    roads = Planner(carla.Map(town, text)).roads
    limits = SpeedLimits(roads)
    every_metre = [kmh for lane in roads.lanes.values() for kmh in limits.in_lane(lane, list(range(len(lane.points))))]
    assert max(every_metre) == highest
    assert np.mean(every_metre) > lowest_mean


def test_a_restart_on_a_large_map_does_not_read_the_file_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("collector.navigation.map_cache.LARGE_MAP_LANES", 0)
    text = between_stubs(road(200))
    first = limits_at(text, [100])
    monkeypatch.setattr("collector.navigation.speed_limits.speed_tags", None)
    assert limits_at(text, [100]) == first
