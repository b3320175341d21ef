"""The registry, the parameters and the rules for "played", with no server."""

import random
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import carla
import numpy as np
import pytest
from msgspec.structs import replace
from support.scenarios import DOCS, PLANNER, example_file, generated, route_with

from collector.geometry import Box
from collector.navigation.planner import UnplannableError
from collector.navigation.signals import RouteLight
from collector.preflight import code_digest
from collector.scenarios import registry
from collector.scenarios.choosing import ScenarioChooser
from collector.scenarios.layout import RoadLayout
from collector.scenarios.lights import LightPlan
from collector.scenarios.movers import Mover
from collector.scenarios.parameters import Interval, Number
from collector.scenarios.paths import Path as Line
from collector.scenarios.places import NoRoomError
from collector.scenarios.played import Rules
from collector.scenarios.running import RunningScenario
from collector.scenarios.spawner import Spawner
from collector.scenarios.stage import Stage
from collector.scenarios.user_faults import blamed_on
from collector.settings import CollectorSettings, HazardSettings
from collector.world.camera_view import CameraView
from collector.world.scene import Body
from routestore.errors import InputError
from routestore.routes import Scenario

TYPES = registry.built_in()


def test_the_docs_list_all_48_types_with_their_families_and_parameters():
    tables = DOCS.read_text().partition("## When a scenario has played")[0]
    assert len(TYPES) == 48
    for kind in TYPES.values():
        assert {kind.name, kind.family, *kind.parameters} <= set(re.findall(r"`(\w+)`", tables)), kind.name


def test_the_registry_imports_nothing_heavy():
    code = "import sys, collector.settings, collector.scenarios.registry as registry; registry.built_in()"
    subprocess.run([sys.executable, "-c", f"{code}; assert not {{'numpy', 'carla'}} & set(sys.modules)"], check=True)


@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        ("Accident", {"distance": {"value": "far"}}, "<distance> of the scenario Accident has value='far'"),
        ("Accident", {"distance": {"value": "nan"}}, "not a number from 1 to 1000"),
        ("Accident", {"distance": {"value": "-5"}}, "not a number from 1 to 1000"),
        ("Accident", {"distance": {"from": "5"}}, "has no attribute value="),
        ("Accident", {"direction": {"value": "up"}}, "none of right, left"),
        ("AccidentTwoWays", {"frequency": {"from": "20"}}, "has no attribute to="),
        ("EnterActorFlow", {"flow_speed": {"value": "0"}}, "not a number from 0.5 to 60"),
        ("EnterActorFlow", {"start_actor_flow": {"x": "1", "y": "inf", "z": "0"}}, "has y='inf'"),
        ("DynamicObjectCrossing", {"blocker_model": {"value": "sensor.camera.rgb"}}, "no blueprint such as"),
    ],
)
def test_a_bad_parameter_is_named(name, given, words):
    with pytest.raises(InputError, match=re.escape(words)):
        TYPES[name].read(given)


def test_whatever_range_a_type_declares_what_it_draws_can_be_read():
    rng = random.Random(0)
    for _ in range(200):
        low, high = sorted(rng.uniform(-1, 1) * 10 ** rng.randint(-3, 5) for _ in range(2))
        for parameter in (Number(low, (low, high)), Interval((low, high), (low, high), (low, high))):
            assert np.ravel(parameter.read(parameter.draw(rng))) == pytest.approx(
                (low + high) / 2, abs=(high - low) / 2 + 0.5
            )


def test_two_plans_for_one_junction_give_the_lights_their_own_times_back():
    times = [10.0, 3.0, 2.0]
    light = SimpleNamespace(
        id=1, state=carla.TrafficLightState.Red, set_state=lambda _: None, get_group_traffic_lights=list
    )
    for at, colour in enumerate(("green", "yellow", "red")):
        setattr(light, f"get_{colour}_time", partial(times.__getitem__, at))
        setattr(light, f"set_{colour}_time", partial(times.__setitem__, at))
    junction = SimpleNamespace(has_light=True, light=light, entry=20)
    plans = [LightPlan(junction, ego_green=True, green_for=()) for _ in range(2)]
    while plans:
        for plan in plans:
            plan.update(0, 0)
        assert min(times) > 1000
        plans.pop(0).restore()
    assert times == [10, 3, 2]


def test_what_public_files_get_away_with_is_read():
    assert TYPES["ParkingCutIn"].read({"direction": {"value": "40"}, "unheard": {}}) == TYPES["ParkingCutIn"].read({})


def test_any_type_at_any_place_is_laid_out_or_says_what_it_lacks():
    rng, laid_out = random.Random(1), set()
    for seed in range(12):
        course = PLANNER.plan(generated(seed, rng.choice((60, 250))))
        layout = RoadLayout(course, PLANNER.roads, None)
        for kind in TYPES.values():
            x, y, z, yaw_deg = course.poses()[rng.choice((0, course.end, rng.randrange(course.end)))]
            try:
                RunningScenario(0, kind, Scenario(kind.name, (x, y, z), yaw_deg, kind.draw(rng)), layout, seed)
                laid_out.add(kind.name)
            except NoRoomError as error:
                assert str(error)  # noqa: PT017
    assert len(laid_out) > 30


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("x = 1", "declares no type"),
        ("1 / 0", "ZeroDivisionError"),
        ("@scenario('Accident', 'mine')\ndef f(s):\n    yield s.start()", "that name is taken"),
        ("@scenario('../up', 'mine')\ndef f(s):\n    yield s.start()", "cannot name a type"),
        ("@scenario('Mine', 'mine')\ndef f(s):\n    pass", "never yields"),
        ("Number((30, 70), 40)", "40 is no range"),
        ("Choice('left', 'right')", "no list of words"),
        ("@scenario('Mine', 'mine', distance=5)\ndef f(s):\n    yield s.start()", "must be a Number"),
    ],
)
def test_a_bad_file_of_types_is_refused(tmp_path, code, words):
    (tmp_path / "mine.py").write_text(f"from routewarden import Choice, Number, scenario\n{code}\n")
    with pytest.raises(InputError, match=f"hazards.types = .*{words}"):
        registry.load(str(tmp_path / "mine.py"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("s.ahed(5)", "AttributeError"),
        ("yield 5", "no cue"),
        ("s.side()", "no parameter 'direction'"),
        ("s.expect(s.rules.crosses)", "takes a rule"),
        ("s.end_when(50)", "takes a cue"),
        ("s.rules.crosses(s.put('walker', s.ahead(9)))", "call its `cross`"),
    ],
)
def test_a_fault_in_a_users_script_is_shown_as_theirs(tmp_path, line, words):
    code = f"from routewarden import scenario\n@scenario('Mine', 'mine')\ndef f(s):\n    {line}\n    yield s.start()"
    (tmp_path / "mine.py").write_text(code)
    kind, layout = registry.load(str(tmp_path / "mine.py"))["Mine"], straight_road()
    x, y, z, yaw_deg = layout.course.poses()[0]
    with pytest.raises(InputError, match=f"the script of Mine failed with .*{words}"):
        RunningScenario(0, kind, Scenario("Mine", (x, y, z), yaw_deg, {}), layout, 0)


def test_a_fault_in_a_users_script_is_named_once(tmp_path):
    kind = registry.load(example_file(tmp_path))["RunnerBehindVan"]
    with pytest.raises(InputError) as fault, blamed_on(kind), blamed_on(kind):
        raise LookupError("no pace")
    assert str(fault.value).count("the script of") == 1


def test_a_users_types_are_in_the_checksum_of_the_code(tmp_path):
    file = example_file(tmp_path)
    before = code_digest.of(CollectorSettings(), "", file)
    Path(file).write_text(Path(file).read_text().replace("within_s=2.0", "within_s=4.0"))
    assert None is not before != code_digest.of(CollectorSettings(), "", file)
    with pytest.raises(InputError, match="has changed since this run began") as refusal:
        code_digest.require(before, CollectorSettings(), "", file)
    vouched = CollectorSettings(code_digest=re.search(r"code_digest=(\w+:\w+)", str(refusal.value))[1])
    assert code_digest.of(vouched, "", file) == before
    Path(file).write_text(Path(file).read_text().replace("within_s=4.0", "within_s=6.0"))
    assert code_digest.of(vouched, "", file) != before
    assert code_digest.of(CollectorSettings(code_digest=before), "", file) == before


def straight_road():
    layouts = (RoadLayout(PLANNER.plan(generated(seed)), PLANNER.roads, None) for seed in range(99))
    return next(each for each in layouts if abs(each.course.points[70] - each.course.points[0]) > 69.9)


def spawned_beside_a_post(staged, reach_m):
    """Returns how far it has moved. The post stands at its place, and refuses what comes nearer than `reach_m`."""
    post = staged.position
    blueprint = SimpleNamespace(id="vehicle.van", set_attribute=lambda *_: None, has_attribute=lambda _: False)
    town = SimpleNamespace(
        world=None,
        walkers=[],
        cars=[blueprint],
        library=SimpleNamespace(filter=lambda _: [blueprint]),
        spawn=lambda _, position, *__: blueprint if abs(position - post) > reach_m else None,
    )
    is_there = Spawner(town, CameraView(None, []), random.Random(0), headlights=False).spawn(staged)
    return staged.position - post if is_there else None


def test_a_set_piece_whose_place_is_taken_moves_along_the_road_and_far_only_at_the_roadside():
    stage = Stage(straight_road(), 0, {}, random.Random(0))
    place = stage.ahead(30)
    assert spawned_beside_a_post(stage.put("van", place), 1.0) == pytest.approx(1.2 * place.heading, abs=0.01)
    assert spawned_beside_a_post(stage.put("van", place), 3.5) is None
    for aside in (place.sidewalk(1), place.sidewalk(1).turned(90), place.sidewalk(-1), place.towards(1, 2.0)):
        van = stage.put("van", aside)
        assert spawned_beside_a_post(van, 3.5) == pytest.approx(4 * place.heading, abs=0.01)
        assert stage.level_with(van).station == pytest.approx(34, abs=0.1)


def test_a_runner_comes_along_its_own_arm_and_is_no_red_light_runner_without_lights():
    route = route_with("OppositeVehicleTakingPriority")
    layout = RoadLayout(PLANNER.plan(route), PLANNER.roads, None)
    running = RunningScenario(0, TYPES["OppositeVehicleRunningRedLight"], route.scenarios[0], layout, 0)
    assert running.outcome(5).family == "emergency_vehicle"
    [runner] = running.stage.actors
    assert spawned_beside_a_post(runner, 1.0) == pytest.approx(1.2 * runner.place.heading, abs=0.1)


def test_a_flow_has_no_hole_where_something_stands_in_a_vehicles_place():
    stage = Stage(straight_road(), 0, {}, random.Random(0))
    path = stage.route(0, 70)

    def spawn(vehicle, **_):
        vehicle.actor = SimpleNamespace(id=0)
        return path.nearest(vehicle.position) % 10 > 4

    flow = stage.flow(path, (15, 15), 10, filled=True)
    flow.open(SimpleNamespace(view=CameraView(None, []), spawn=spawn), path.point(0) + 500, 10, 0)
    gaps_m = -np.diff([vehicle.mover.at_m for vehicle in flow.vehicles])
    assert len(gaps_m) >= 2
    assert gaps_m == pytest.approx(15, abs=6)


def test_a_route_whose_trigger_is_not_on_it_is_not_driven():
    route = route_with("ControlLoss")
    astray = replace(route, scenarios=(replace(route.scenarios[0], trigger=(9e3, 0.0, 0.0)),))
    chooser = ScenarioChooser(PLANNER, TYPES, HazardSettings())
    assert chooser.resolve(route).scenarios == route.scenarios
    with pytest.raises(UnplannableError, match="its trigger point is not on the route"):
        chooser.resolve(astray)
    assert ScenarioChooser(PLANNER, TYPES, HazardSettings(require_played=False)).resolve(astray).scenarios


class Street:
    """A straight road with the ego at station 10. Places are stations, with metres to the right as imaginary part."""

    def __init__(self):
        self.layout = straight_road()
        self.rules = Rules(self.layout, 0, lambda: [1])
        self.heading = self.layout.course.headings.item(0)

    def body(self, number, at, velocity=0j):
        centre = self.layout.course.points.item(0) + at * self.heading
        heading = self.heading * (velocity / abs(velocity) if velocity else 1)
        return Body(
            None, number, "vehicle", Box(centre, heading, 2.3 + 0.9j), 0, velocity * self.heading, abs(velocity)
        )

    def actor(self, at, velocity=0j):
        body = self.body(1, at, velocity)
        start = SimpleNamespace(position=body.box.centre, heading=body.box.heading, z=0.0)
        return SimpleNamespace(body=lambda _: body, mover=Mover(Line.straight(start, 90, 90), abs(velocity)))

    def light(self, station, state):
        self.layout.lights = [RouteLight(SimpleNamespace(state=getattr(carla.TrafficLightState, state)), station, 0)]

    def check(self, rule, ego_mps=0.0, others=()):
        others = [self.body(9, at) for at in others]
        return rule.check(SimpleNamespace(ego=self.body(0, 10, ego_mps + 0j), station=10.0, others=others))


def test_an_obstacle_plays_only_in_the_lane_in_reach_and_with_no_car_between():
    street = Street()
    blocks = street.rules.blocks_lane
    assert street.check(blocks([street.actor(30)])) == [1]
    assert street.check(blocks([street.actor(30)]), others=[20]) is None
    assert street.check(blocks([street.actor(30)]), others=[20 - 3.5j, 40]) == [1]
    assert street.check(blocks([street.actor(50)])) is None
    assert street.check(blocks([street.actor(50)]), ego_mps=14) == [1]
    assert street.check(blocks([street.actor(2)])) is None
    assert street.check(blocks([street.actor(30 + 3j)])) is None
    assert street.check(blocks([street.actor(30 + 3j)], wider_m=1.1)) == [1]


def test_a_car_that_never_moved_has_neither_braked_nor_cut_in():
    street = Street()
    assert street.check(street.rules.brakes_ahead(street.actor(25))) is None
    assert street.check(street.rules.cuts_in(street.actor(25))) is None


@pytest.mark.parametrize(
    ("places", "played"), [((25 + 3.5j, 26), [1]), ((25, 26), None), ((50, 26), None), ((25 + 3.5j, 26 + 3.5j), None)]
)
def test_a_car_cuts_in_only_from_beside_the_ego_s_track(places, played):
    street, car = Street(), SimpleNamespace()
    rule = street.rules.cuts_in(car)
    for place in places:
        car.body = street.actor(place, 5 + 0j).body
        found = street.check(rule)
    assert found == played


def test_a_runner_plays_only_if_it_is_due_within_3_s_and_the_ego_has_green():
    street = Street()
    crosses = street.rules.crosses
    street.light(15, "Green")
    assert street.check(crosses(street.actor(25 + 30j, -16j))) == [1]
    assert street.check(crosses(street.actor(25 + 30j, -5j))) is None
    assert street.check(crosses(street.actor(25 + 30j, 16j))) is None
    assert street.check(crosses(street.actor(3 + 30j, -16j))) is None
    street.light(15, "Red")
    assert street.check(crosses(street.actor(25 + 30j, -16j))) is None
    assert street.check(crosses(street.actor(25, -16j))) is None
