"""Route XML of leaderboard 1.0, 2.x and Bench2Drive."""

import math
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from routestore import xml_reader
from routestore.display.text import printable
from routestore.errors import InputError
from routestore.routes import Point, Route, Scenario, WeatherKey

MAX_FAULTS = 1000
MAX_TOWN_CHARACTERS = 255
WEATHER_FIELDS = (
    "cloudiness",
    "dust_storm",
    "fog_density",
    "fog_distance",
    "fog_falloff",
    "mie_scattering_scale",
    "precipitation",
    "precipitation_deposits",
    "rayleigh_scattering_scale",
    "scattering_intensity",
    "sun_altitude_angle",
    "sun_azimuth_angle",
    "wetness",
    "wind_intensity",
)
_coordinates = itemgetter("x", "y", "z")

Filter = Callable[[str, Collection[str]], bool]  # whether a route of this town and these scenario types is wanted


def _number(element: Element, name: str, place: str) -> float:
    text = element.get(name)
    if text is None:
        raise InputError(f"{place}: <{element.tag}> has no {name}. Add it.")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) < 1e9:
        raise InputError(f"{place}: <{element.tag}> has {name}={text[:40]!r}. Write a number such as 12.5.")
    return value + 0.0  # -0.0 and 0.0 are one place, and must give one id


def _point(element: Element, place: str) -> Point:
    return _number(element, "x", place), _number(element, "y", place), _number(element, "z", place)


def _points(elements: list[Element], place: str) -> tuple[Point, ...]:
    """Like `_point` for each element, but several times faster if all are valid."""
    with suppress(KeyError, ValueError):
        numbers = [float(text) + 0.0 for element in elements for text in _coordinates(element.attrib)]
        if sum(map(abs, numbers)) < 1e9:
            return tuple(zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True))
    return tuple(_point(element, f"{place}, point {number}") for number, element in enumerate(elements, 1))


def _weather(route: Element, cloudiness: float, place: str) -> tuple[WeatherKey, ...]:
    """Unnamed fields take the leaderboard's defaults, and unknown ones are ignored, as they are there."""
    default = {"cloudiness": cloudiness, "sun_altitude_angle": 70.0}
    keys = [
        WeatherKey(
            _number(element, "route_percentage", place) if "route_percentage" in element.attrib else 0.0,
            default | {name: _number(element, name, place) for name in WEATHER_FIELDS if name in element.attrib},
        )
        for element in route.iter("weather")
    ]
    return tuple(sorted(keys, key=lambda key: key.percent)) or (WeatherKey(0.0, default),)


def _scenario(element: Element, place: str) -> Scenario:
    kind, trigger = element.get("type", "").strip(), element.find("trigger_point")
    if not kind or trigger is None:
        raise InputError(f"{place}: scenario {element.get('name', '')[:80]!r} needs a type and a <trigger_point>.")
    seen: Counter[str] = Counter()
    parameters = {}
    for child in element:
        if child is not trigger:
            seen[child.tag] += 1
            parameters[child.tag + (f"#{seen[child.tag]}" if seen[child.tag] > 1 else "")] = dict(child.attrib)
    return Scenario(kind, _point(trigger, place), _number(trigger, "yaw", place), parameters)


def _route(element: Element, town: str, place: str) -> Route:
    if not town:
        raise InputError(f'{place}: the route names no town. Add town="Town01" or the like.')
    if len(town) > MAX_TOWN_CHARACTERS:
        raise InputError(f"{place}: the town's name has {len(town):,} characters. Check it.")
    positions = [point for group in element.findall("waypoints") for point in group.findall("position")]
    points = positions or list(element.iter("waypoint"))  # at any depth, as leaderboard 1.0 reads them
    if len(points) < 2:
        raise InputError(f"{place}: the route has {len(points)} points. Give it a start and an end.")
    return Route(
        town=town,
        weather=_weather(element, 50.0 if positions else 30.0, place),
        points=_points(points, place),
        scenarios=tuple(_scenario(scenario, place) for scenario in element.iter("scenario")),
        source=place,
    )


def _parse(path: Path, wanted: Filter) -> tuple[list[Route], list[str]]:
    routes: list[Route] = []
    faults: list[str] = []
    shown = printable(str(path))  # a file's name need not be UTF-8, and a route's source is stored
    for number, element in enumerate(xml_reader.route_elements(path)):
        town = element.get("town", "").strip()
        types = [scenario.get("type", "").strip() for scenario in element.iter("scenario")]
        try:
            if not town or wanted(town, types):
                routes.append(_route(element, town, f"{shown}, route {element.get('id', str(number))[:80]}"))
        except InputError as error:
            faults.append(str(error))
        if len(faults) > MAX_FAULTS:
            raise InputError(f"{path} has over {MAX_FAULTS:,} bad routes, so none is taken. The first: {faults[0]}")
    return routes, faults


def read_each(path: Path, wanted: Filter = lambda town, types: True) -> tuple[list[Route], list[str]]:
    """The good routes, and a message for each bad one. A file that is bad as a whole gives one message and no route."""
    try:
        return _parse(path, wanted)
    except InputError as error:
        return [], [str(error)]


def scenario_name(scenario: Scenario, number: int) -> str:
    """What `write` calls a route's scenario. Numbers start at 1."""
    return f"{scenario.type}_{number}"


def write(route: Route, path: Path, route_id: int = 0) -> None:
    """Writes one route with key points as XML 2.x."""

    def add(parent: Element, tag: str, **numbers: float) -> None:
        SubElement(parent, tag, {name: repr(value) for name, value in numbers.items()})

    root = Element("routes")
    element = SubElement(root, "route", id=str(route_id), town=route.town)
    weathers, waypoints, scenarios = (SubElement(element, tag) for tag in ("weathers", "waypoints", "scenarios"))
    for key in route.weather:
        add(weathers, "weather", route_percentage=key.percent, **key.values)
    for x, y, z in route.points:
        add(waypoints, "position", x=x, y=y, z=z)
    for number, scenario in enumerate(route.scenarios, 1):
        node = SubElement(scenarios, "scenario", name=scenario_name(scenario, number), type=scenario.type)
        x, y, z = scenario.trigger
        add(node, "trigger_point", x=x, y=y, z=z, yaw=scenario.trigger_yaw_deg)
        for name, attributes in scenario.parameters.items():
            SubElement(node, name.partition("#")[0], attributes)
    path.write_bytes(tostring(root, encoding="utf-8", xml_declaration=True))
