"""Scenarios on whole drives with the real client. A user's expert drives, and notes what it sees."""

import json
from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace
from support.drives import Job, drive
from support.scenarios import example_file, route_with
from support.standin import standin

from collector.settings import CollectorSettings, DriveSettings, HazardSettings, TrafficSettings

WATCHER = """
import json
from pathlib import Path

import routewarden

class Watcher(routewarden.Expert):
    def __init__(self, task):
        super().__init__(task)
        self.ticks, self.lights = [], [light.actor for light in task.signals.lights]

    def step(self, scene):
        decision, ego = super().step(scene), scene.ego
        local = {body.id: ((body.box.centre - ego.box.centre) / ego.box.heading, body) for body in scene.within(400)}
        self.ticks.append({
            "actors": {key: (at.real, at.imag, body.speed) for key, (at, body) in local.items()},
            "wanted": decision.steer,
            "applied": ego.actor.get_control().steer,
            "labelled": getattr(scene._actors.ego.commanded, "steer", 0.0),
            "lights": [str(light.state) for light in self.lights],
            "green_s": [light.get_green_time() for light in self.lights],
        })
        return decision

    def close(self):
        with Path(__file__).with_name("seen.jsonl").open("a") as file:
            print(json.dumps(self.ticks), file=file)
"""
FLOW_MPS, GAPS_M = 9, (45, 55)


@pytest.fixture(scope="module")
def drives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenarios")
    (folder / "watcher.py").write_text(WATCHER)
    types = example_file(folder)
    settings = DriveSettings(
        CollectorSettings(expert=f"{folder}/watcher.py:Watcher"),
        TrafficSettings(vehicles=0, walkers=0, two_wheelers=0, cross_green_s=0),
        HazardSettings(types=types),
    )
    flow = {"flow_speed": FLOW_MPS, "source_dist_interval": GAPS_M}
    routes = {
        "own": route_with("RunnerBehindVan", types, 90),
        "noise": route_with("ControlLoss", length_m=110),
        "flow": route_with("SignalizedJunctionLeftTurn", length_m=110, stations=(5,), **flow),
    }
    [debris] = routes["noise"].scenarios
    crossing = replace(debris, type="DynamicObjectCrossing", parameters={"distance": {"value": "60"}})
    routes["noise"] = replace(routes["noise"], scenarios=(debris, crossing))  # two that overlap
    with standin() as port:
        driven = drive(port, [Job(route, settings) for route in routes.values()])
    seen = map(json.loads, (folder / "seen.jsonl").read_text().splitlines())
    return dict(zip(routes, zip(driven, seen, strict=True), strict=True))


def test_each_plays_is_survived_and_leaves_nothing_behind(drives):
    for driven, _ in drives.values():
        assert (driven.objection, driven.actors_left) == ("", [])
        for outcome in driven.drive.scenarios:
            assert (outcome.played, outcome.note) == (True, "")
            assert 0 <= outcome.first_frame <= outcome.last_frame <= driven.drive.frames
    assert [len(driven.drive.scenarios) for driven, _ in drives.values()] == [1, 2, 1]


def test_the_docs_runner_has_its_pace_although_the_server_starts_walkers_slowly(drives):
    driven, ticks = drives["own"]
    speeds = np.array([tick["actors"][str(driven.drive.scenarios[0].actors[0])][2] for tick in ticks[:200]])
    assert speeds[(speeds > 0.05).argmax() + 16] == pytest.approx(3, abs=0.2)
    assert any(frame["walker_hazard"] for frame in driven.frames)


def test_noise_reaches_the_car_and_no_label(drives):
    driven, ticks = drives["noise"]
    wanted, applied, labelled = (np.array([tick[key] for tick in ticks]) for key in ("wanted", "applied", "labelled"))
    assert (np.abs(applied[1:] - wanted[:-1]) > 0.02).sum() > 10
    assert labelled[1:] == pytest.approx(wanted[:-1], abs=1e-6)
    assert [frame["steer"] for frame in driven.frames] == pytest.approx(wanted[::5], abs=1e-3)


def test_a_flow_has_its_speed_and_nothing_comes_or_goes_in_the_cameras_view(drives):
    driven, ticks = drives["flow"]
    first = str(driven.drive.scenarios[0].actors[0])
    near = [tick["actors"][first] for tick in ticks if first in tick["actors"]]
    assert min(near, key=lambda each: np.hypot(*each[:2]))[2] == pytest.approx(FLOW_MPS, abs=0.3)
    changes = [
        complex(*(before["actors"] | after["actors"])[key][:2])
        for before, after in pairwise(ticks)
        for key in before["actors"].keys() ^ after["actors"].keys()
    ]
    assert changes
    assert all(abs(at) > 55 and (abs(at) > 120 or abs(np.angle(at, deg=True)) > 55) for at in changes)


def test_a_flow_is_moving_on_the_first_frame(drives):
    driven, ticks = drives["flow"]
    speeds = [speed for key, (*_, speed) in ticks[0]["actors"].items() if int(key) in driven.drive.scenarios[0].actors]
    assert speeds
    assert speeds == pytest.approx([FLOW_MPS] * len(speeds), abs=0.5)


def test_held_lights_are_red_for_5_s_and_get_their_times_back(drives):
    _, ticks = drives["flow"]
    states = [tick["lights"][0] for tick in ticks]
    assert set(states[:100]) == {"Red"}
    assert 100 < states.index("Green") < 150
    assert ticks[50]["green_s"][0] > 1000 > ticks[-1]["green_s"][0]
