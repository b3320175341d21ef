"""Drives past what CARLA misreports: stop triggers under the road, the speed limit, and a dormant prop's size."""

import pytest
from support.drives import Job, Prop, drive
from support.standin import standin
from support.straight_roads import opendrive, road, signal, speed

from collector.settings import CollectorSettings, DriveSettings, HazardSettings, TrafficSettings
from routestore.routes import Route, WeatherKey

DECK_M = 5.5  # the stand-in sinks triggers by as much, which puts those of the upper road on the lower one
HEEDLESS = """
import routewarden

class Heedless(routewarden.Expert):
    def __init__(self, task):
        task.signals.stop_signs.clear()
        super().__init__(task)
"""


def job(start, end, z=0.0, expert="", town="Town15", props=()):
    route = Route(town, (WeatherKey(0.0, {"sun_altitude_angle": 70.0}),), ((start, 1.75, z), (end, 1.75, z)))
    quiet = TrafficSettings(vehicles=0), HazardSettings(share=0)
    return Job(route, DriveSettings(CollectorSettings(expert=expert), *quiet), props=list(props))


@pytest.fixture(scope="module")
def drives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signs")
    lower = road(types=speed(90), signals=signal(10, value=60) + signal(60, "206"))
    upper = road(types=speed(50), signals=signal(260, "206"), z=DECK_M)
    levels = [road(50), lower, road(50)], [road(50, z=DECK_M), upper, road(50, z=DECK_M)]
    (folder / "Town15.xodr").write_text(opendrive(*levels))
    (folder / "Town12.xodr").write_text(opendrive([road(50), road(1000, types=speed(90)), road(50)]))
    (folder / "mine.py").write_text(HEEDLESS)
    jobs = {
        "stop": job(80.0, 140.0),
        "heedless": job(80.0, 140.0, expert=f"{folder}/mine.py:Heedless"),
        "under": job(230.0, 340.0),
        "upper stop": job(280.0, 340.0, DECK_M),
        "far prop": job(60.0, 800.0, town="Town12", props=[Prop("static.prop.barrel", 690, aside_m=1.0)]),
    }
    with standin(maps=folder, version="0.9.16") as port:
        return dict(zip(jobs, drive(port, list(jobs.values())), strict=True))


def stops(driven):
    return any(frame["stop_sign_hazard"] and frame["speed"] < 0.1 for frame in driven.frames)


@pytest.mark.parametrize("name", ["stop", "upper stop"])
def test_the_expert_stops_at_a_sign_whose_trigger_is_under_the_road(drives, name):
    assert (stops(drives[name]), drives[name].objection) == (True, "")


def test_running_that_sign_is_scored(drives):
    assert drives["heedless"].objection.startswith("stop_infraction")


def test_the_sign_of_an_overpass_is_not_ours(drives):
    assert (stops(drives["under"]), drives["under"].objection) == (False, "")


def test_a_sign_behind_the_start_sets_the_label_and_the_speed(drives):
    frames = drives["under"].frames
    assert {round(3.6 * frame["speed_limit"]) for frame in frames} == {60}
    assert 50 < 3.6 * max(frame["speed"] for frame in frames) < 60


def test_a_prop_that_was_dormant_at_the_start_is_passed(drives):
    assert drives["far prop"].objection == ""
    assert any(frame["changed_route"] for frame in drives["far prop"].frames)
