"""The expert as a leaderboard agent. The leaderboard itself is no dependency, so a few lines stand in for it."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import carla
import numpy as np
import pytest
from support.standin import standin

import collector.agents
import simulator
from collector.agents.plan_course import course_of
from collector.navigation.course import Command, build
from collector.navigation.planner import Planner, UnplannableError
from routestore.routes import Generated, Route

TOWN90 = (Path(simulator.__file__).parent / "Town90.xodr").read_text()
UPSTREAM = {
    "leaderboard/autoagents/autonomous_agent.py": """
import enum
Track = enum.Enum("Track", "SENSORS MAP")
class AutonomousAgent:
    def __init__(self, host, port, debug): self.track = Track.SENSORS
    def set_global_plan(self, gps, world): self._global_plan_world_coord = world[::200]
""",
    "srunner/scenariomanager/carla_data_provider.py": "class CarlaDataProvider: pass",
}
EVALUATOR = """
import importlib, os, sys
import carla
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider
from collector.navigation.planner import Planner
from routestore.routes import Generated, Route

sys.path.insert(0, sys.argv[1])
module = importlib.import_module("leaderboard_agent")
client = carla.Client("127.0.0.1", int(sys.argv[2]))
client.set_timeout(60)
world = client.get_world()
world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
town = world.get_map()
steps = Planner(town).steps(Route("Town90", (), generated=Generated(1, 120)))
plan = [(step.spot.waypoint.transform, step.command) for step in steps]
blueprint = world.get_blueprint_library().find("vehicle.lincoln.mkz_2020")
hero = world.spawn_actor(blueprint, carla.Transform(plan[0][0].location + carla.Location(z=0.5), plan[0][0].rotation))
CarlaDataProvider.get_world, CarlaDataProvider.get_map = lambda: world, lambda: town
CarlaDataProvider.get_hero_actor = lambda: hero

agent = getattr(module, module.get_entry_point())("127.0.0.1", 0, False)
agent.set_global_plan([], plan)
agent.setup("")
assert agent.track.name == "MAP"
assert agent.sensors()
for tick in range(1600):
    world.tick()
    hero.apply_control(agent.run_step({}, tick / 20))
    assert min(hero.get_location().distance(place.location) for place, _ in plan) < 3.6
    if hero.get_location().distance(plan[-1][0].location) < 2:
        agent.destroy()
        os._exit(0)
sys.exit("The hero did not arrive.")
"""


@pytest.fixture(scope="module")
def planner():
    return Planner(carla.Map("Town90", TOWN90))


def steps_of(planner, seed):
    return planner.steps(Route("any", (), generated=Generated(seed, 300)))


def plan_of(steps):
    return [(step.spot.waypoint.transform, int(step.command)) for step in steps]


def assert_plans_give_their_courses(planner):
    commands = set()
    for seed in range(12):
        steps = steps_of(planner, seed)
        ours, theirs = build(steps), course_of(planner.roads, plan_of(steps))
        end = min(ours.end, theirs.end)
        assert abs(ours.end - theirs.end) <= 1
        assert np.abs(ours.points[:end] - theirs.points[:end]).max() < 0.1
        assert [spot.lane for spot in ours.spots[:end]] == [spot.lane for spot in theirs.spots[:end]]
        commands.update(theirs.commands)
    assert commands >= {Command.LEFT, Command.RIGHT, Command.CHANGE_LEFT, Command.CHANGE_RIGHT}


def test_a_plan_gives_the_course_that_it_was_made_from(planner):
    assert_plans_give_their_courses(planner)


def test_so_it_does_in_a_town_of_carla(shared):
    opendrive = gzip.decompress((shared / "data/all_towns/Town05.xodr.gz").read_bytes()).decode()
    assert_plans_give_their_courses(Planner(carla.Map("Town05", opendrive)))


def test_legs_that_repeat_points_or_overlap_do_not_turn_the_course_back(planner):
    plan = plan_of(steps_of(planner, 0))
    at = next(at for at in range(20, len(plan)) if {option for _, option in plan[at - 9 : at + 9]} == {Command.FOLLOW})
    whole = course_of(planner.roads, plan)
    for overlap in (1, 6):
        assert np.array_equal(course_of(planner.roads, plan[:at] + plan[at - overlap :]).points, whole.points)


def test_the_void_option_means_following_the_lane(planner):
    plan = [(place, -1) for place, _ in plan_of(steps_of(planner, 0))[:5]]
    assert set(course_of(planner.roads, plan).commands) == {Command.FOLLOW}


def test_a_bad_plan_is_refused(planner):
    first = plan_of(steps_of(planner, 0))[0]
    for plan in ([], [first], [first, first]):
        with pytest.raises(UnplannableError, match="two different points"):
            course_of(planner.roads, plan)
    with pytest.raises(UnplannableError, match="point 2 of the plan is not on a road"):
        course_of(planner.roads, [first, (carla.Transform(carla.Location(5000, 5000, 0)), 4)])


def test_the_agent_drives_its_plan_when_called_as_the_evaluator_calls_it(tmp_path):
    for name, source in UPSTREAM.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(source)
    with standin() as port:
        command = [sys.executable, "-c", EVALUATOR, Path(collector.agents.__file__).parent, str(port)]
        env = os.environ | {"HOME": str(tmp_path)}
        child = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120, check=False)
    assert child.returncode == 0, child.stderr
