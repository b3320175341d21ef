"""Plans that ask for situations, as `select` and `label` write them."""

from collections import Counter
from pathlib import Path
from typing import get_args

import pytest
from support.runs import SHORT, routewarden

import simulator
from curation import steering
from routestore import plan
from routestore.errors import InputError
from routestore.generate import fill, generate
from routestore.layout import Layout
from routestore.records import read_record
from routestore.situations import Daytime, Focus, Order, Sky, daytime_of, sky_of
from routewarden import config
from routewarden.planning.checks import check_without_server
from routewarden.planning.draft import make_draft
from routewarden.planning.state import read_state
from routewarden.planning.store import commit

TOWNS = ["Town01", "Town02"]


def planned(root, maps=None, **values):
    layout = Layout(root)
    draft, problems = make_draft(*config.load(layout, config.Request(values=values)), read_state(layout), root)
    draft, _ = check_without_server(draft, problems, root, maps=maps or {}, server_towns=TOWNS, default_towns=TOWNS)
    commit(layout, draft.with_towns(TOWNS))
    return [entry.route for entry in plan.load(layout).routes]


def test_a_generated_route_keeps_the_name_that_stored_plans_know_it_by():
    assert plan.entry(*generate(0, 0, ["Town90"], 180.0, 0.05)).name == "Town90_Rep0_1d38eda3470c95aa"


@pytest.mark.parametrize("sky", get_args(Sky))
@pytest.mark.parametrize("daytime", get_args(Daytime))
def test_an_order_gets_the_weather_that_it_names(sky, daytime):
    routes = [fill(Order(sky=sky, daytime=daytime), index, 0, TOWNS, 180) for index in range(30)]
    assert {(sky_of(r.weather[0].values), daytime_of(r.weather[0].values)) for r in routes} == {(sky, daytime)}
    assert {route.town for route in routes} == set(TOWNS)


def test_a_focus_shapes_new_routes_by_weight_and_leaves_the_old(tmp_path):
    before = planned(tmp_path, **{"plan.count": 10})
    focus = [Focus(town="Town02", hazard="cut_in", weight=3), Focus(sky="fog")]
    routes = planned(tmp_path, **{"plan.count": 410, "plan.focus": focus})
    assert routes[:10] == before
    kinds = Counter(
        (r.town, r.generated.hazard) if r.generated.hazard else sky_of(r.weather[0].values) for r in routes[10:]
    )
    assert kinds.keys() == {("Town02", "cut_in"), "fog"}
    assert 70 < kinds["fog"] < 130


@pytest.mark.slow
def test_a_scenario_is_planned_only_in_towns_with_room_for_it(tmp_path):
    built_in = Path(simulator.__file__).with_name("Town90.xodr")
    no_lights = tmp_path / "Town02.xodr"
    no_lights.write_text(built_in.read_text().replace('type="1000001"', 'type="0"'))
    maps, wanted = {"Town01": built_in, "Town02": no_lights}, "SignalizedJunctionLeftTurn"
    values = {
        "plan.count": 4,
        "plan.focus": [Focus(scenario=wanted)],
        "plan.orders": [Order(scenario=wanted, routes=4)],
    }
    routes = planned(tmp_path, maps, **values)
    assert [(route.town, route.generated.scenario) for route in routes] == [("Town01", wanted)] * 8
    routes = planned(tmp_path, maps, **{"plan.orders": [Order(hazard="red_light_runner", routes=4)]})
    assert [route.town for route in routes] == ["Town01"] * 12
    with pytest.raises(InputError, match=f"no room for {wanted} in Town02. Name another town"):
        planned(tmp_path, maps, **{"plan.orders": [Order(scenario=wanted, town="Town02")]})
    with_family = Order(scenario=wanted, hazard="junction_flow", town="Town02")
    assert planned(tmp_path, maps, **{"plan.orders": [with_family]})[-1].town == "Town02"


def test_a_fault_in_an_ordered_type_is_blamed_on_its_script_and_not_on_the_map(tmp_path):
    code = "from routewarden import scenario\n@scenario('Mine', 'mine')\ndef f(s):\n    s.ahed(5)\n    yield s.start()"
    (tmp_path / "mine.py").write_text(code)
    values = {"hazards.types": str(tmp_path / "mine.py"), "plan.orders": [Order(scenario="Mine")]}
    with pytest.raises(InputError, match=r"(?s)the script of Mine failed with AttributeError.*mine.py.*line 4"):
        planned(tmp_path, {"Town01": Path(simulator.__file__).with_name("Town90.xodr")}, **values)


def test_a_bad_parameter_costs_only_its_route(tmp_path):
    points = '<waypoints><position x="0" y="0" z="0"/><position x="50" y="0" z="0"/></waypoints>'
    scenario = '<scenario type="Accident"><trigger_point x="9" y="0" z="0" yaw="0"/><distance value="{}"/></scenario>'
    routes = (f'<route id="{text}" town="Town01">{points}{scenario.format(text)}</route>' for text in ("40", "far"))
    (tmp_path / "two.xml").write_text(f"<routes>{''.join(routes)}</routes>")
    values = {"plan.routes": [str(tmp_path / "two.xml")]}
    with pytest.raises(InputError, match="route far: <distance> of the scenario Accident has value='far'"):
        planned(tmp_path, **values)
    assert len(planned(tmp_path, **values, **{"plan.skip_unplannable": True})) == 1


def test_an_order_is_filled_once_unless_it_grows_or_has_another_batch(tmp_path):
    def size(*orders):
        return len(planned(tmp_path, **{"plan.orders": orders}))

    assert size(Order(sky="rain", routes=1), Order(sky="rain")) == 2
    assert size(Order(sky="rain", routes=2)) == 2
    assert size(Order(sky="rain", routes=3)) == 3
    assert size(Order(sky="rain", routes=3, batch="again")) == 6


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"plan.orders": [{"town": "Town07"}]}, "plan.orders: the server has no Town07"),
        ({"plan.count": 1, "plan.focus": [{"town": "Town07"}]}, "plan.focus: the server has no Town07"),
        ({"plan.orders": [{"sky": "hail"}]}, r"orders\[0\].sky`. Choose from 'clear', 'cloud', 'fog', 'rain'"),
        ({"plan.focus": [{"weather": "fog"}]}, "Choose from 'town', 'sky', 'daytime', 'hazard', 'scenario', 'weight'"),
        ({"plan.orders": [{"town": "town01"}]}, "Write it as Town01"),
        ({"plan.orders": [{"hazard": "cut_in"}], "collector.command": "x"}, "only the built-in collector"),
        ({"plan.orders": [{"scenario": "Accident"}], "collector.command": "x"}, "only the built-in collector"),
        ({"plan.orders": [{"scenario": "acident"}]}, "no scenario type 'acident'. Did you mean Accident"),
        ({"plan.orders": [{"scenario": "cut_in"}]}, "That is the family of ParkingCutIn"),
        ({"plan.orders": [{"scenario": "Accident", "hazard": "cut_in"}]}, "of the family blocked_lane, not cut_in"),
    ],
)
def test_what_cannot_be_collected_is_refused(tmp_path, values, words):
    with pytest.raises(InputError, match=words):
        planned(tmp_path, **values)


@pytest.mark.slow
def test_ordered_hazards_are_staged_and_survive_a_lost_plan(run, tmp_path):
    orders = [Order(hazard="red_light_runner", daytime="night"), Order(hazard="crossing_pedestrian", sky="fog")]
    steering.write(tmp_path / "gaps.toml", "orders", orders, "Two gaps.")
    run.run("--config", tmp_path / "gaps.toml", settings=SHORT | {"plan.length_m": 90})
    drives = {(d := read_record(folder).drive).hazards[0].kind: d for folder in run.published().values()}
    assert daytime_of(drives["red_light_runner"].weather) == "night"
    assert sky_of(drives["crossing_pedestrian"].weather) == "fog"
    assert drives["crossing_pedestrian"].hazards[0].frame is not None

    Layout(run.root).plan.unlink()
    assert routewarden("run", run.root).returncode == 0
    assert run.status()["routes"]["planned"] == 2
