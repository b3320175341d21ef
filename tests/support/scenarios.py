"""Routes through the built-in town with a scenario of a given type."""

import re
from pathlib import Path

import carla

import simulator
from collector.navigation.planner import Planner
from collector.scenarios import registry
from collector.scenarios.layout import RoadLayout
from collector.scenarios.stage import why_unfit
from routestore.routes import Generated, Route, Scenario, WeatherKey

DOCS = Path(__file__).resolve().parents[2] / "docs" / "scenarios.md"
TOWN90 = (Path(simulator.__file__).parent / "Town90.xodr").read_text()
PLANNER = Planner(carla.Map("Town90", TOWN90))
NOON = (WeatherKey(0.0, {"sun_altitude_angle": 70.0}),)


def generated(seed, length_m=130):
    return Route("Town90", NOON, generated=Generated(seed, length_m))


def example_file(folder):
    """The docs' example of a user's type."""
    [code] = re.findall(r"^```python\n(.*?)^```", DOCS.read_text(), re.MULTILINE | re.DOTALL)
    (folder / "my_types.py").write_text(code)
    return str(folder / "my_types.py")


def route_with(name, types="", length_m=130, stations=range(5, 60, 5), **given):
    """On the first generated path that has room for the type. A parameter is a value, or a pair for an interval."""
    kind = registry.load(types)[name]
    parameters = {
        key: {"from": str(value[0]), "to": str(value[1])} if isinstance(value, tuple) else {"value": str(value)}
        for key, value in given.items()
    }
    for seed in range(200):
        course = PLANNER.plan(generated(seed, length_m))
        layout = RoadLayout(course, PLANNER.roads, None)
        for station in stations:
            if not why_unfit(kind, layout, station, parameters):
                x, y, z, yaw_deg = course.poses()[station]
                points = tuple(PLANNER.key_points(generated(seed, length_m)))
                return Route("Town90", NOON, points, (Scenario(name, (x, y, z), yaw_deg, parameters),))
    raise AssertionError(f"Town90 has no room for {name}")
