"""Something stands or creeps in the ego's lane, and has to be passed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from collector.scenarios.parameters import DIRECTION, Interval, Number
from collector.scenarios.registry import Script, scenario

if TYPE_CHECKING:
    from collections.abc import Callable

    from collector.scenarios.actors import StagedActor
    from collector.scenarios.stage import Stage

_FAMILY = "blocked_lane"
_SPEED_CAP = Number(60, (30, 70))  # km/h
_ONCOMING_GAPS = Interval((20, 100), (10, 75), (85, 220))
_BICYCLES = {"bicycle_speed": Number(10, (5, 15)), "bicycle_drive_distance": Number(50, (40, 300))}
_END_M = 50.0
_WAIT_S = 5.0  # from when the ego comes near, until the other traffic changes
_DOOR_M = 1.1


def _warning_board(s: Stage, name: str) -> None:
    s.put(name, s.ahead(0).verge(s.side()).turned(90))


def _accident(s: Stage) -> tuple[list[StagedActor], float, float]:
    """Like the next two, returns the actors, and the distances of the first and the last."""
    at_m = s.before_junction(s.number("distance"), 16)
    police, first, second = (s.ahead(at_m + on_m).towards(s.side(), 0.6) for on_m in (0, 10, 16))
    cars = [s.put(("vehicle.dodge.charger_police_2020", "vehicle.dodgecop.*", "car"), police, lamps="beacons")]
    cars += [s.put("car", first), s.put("car", second)]
    _warning_board(s, "static.prop.warningaccident")
    return cars, at_m + 10, at_m + 16


def _parked_car(s: Stage) -> tuple[list[StagedActor], float, float]:
    at_m = s.before_junction(s.number("distance"))
    car = s.put("car", s.ahead(at_m).towards(s.side(), 0.7), lamps="hazard")
    _warning_board(s, "static.prop.warningaccident")
    return [car], at_m, at_m


def _construction(s: Stage) -> tuple[list[StagedActor], float, float]:
    at_m, side = s.number("distance"), s.side()
    site = s.ahead(at_m)
    edge = site.towards(-side, 0.85)
    cones = [edge.shifted(on_m) for on_m in (2, 4, 6, 8)] + [edge.shifted(8, side * in_m) for in_m in (1, 2, 3)]
    props = [s.put(("static.prop.trafficwarning", "static.prop.streetbarrier"), site.shifted(-5).turned(270))]
    props += [s.put("static.prop.constructioncone", cone) for cone in cones]
    s.put("static.prop.dirtdebris02", site.shifted(2).turned(90))
    _warning_board(s, "static.prop.warningconstruction")
    s.traffic.empty(s.route(0, at_m + 20).main_part)
    return props, at_m, at_m + 8


def _end_past(s: Stage, at_m: float) -> None:
    """50 m on, or at the next junction."""
    entry = s.layout.next_entry(s.trigger + at_m + 10) or math.inf
    s.end_when(s.past(s.ahead(0), min(at_m + _END_M, entry - s.trigger)))


def _oncoming_traffic(s: Stage, at_m: float) -> Script:
    """After the wait, a flow replaces the oncoming traffic, and the ego may use that lane."""
    place = s.ahead(at_m)
    if place.lane_beside(-s.kerb) == "oncoming":
        reach_m = 30 + 1.5 * 3.6 * s.speed_limit
        path = s.lane(place.beside(-s.kerb), reach_m, reach_m, within_road=True)
        s.keep_moving(s.flow(path, s.interval("frequency"), delay_s=_WAIT_S), place)
    yield s.after(_WAIT_S)
    s.oncoming_allowed = True


def _suits_outer_lane(s: Stage, at_m: float) -> None:
    s.suits(s.ahead(at_m).lane_beside(s.kerb) != "same", "the obstacle can be passed in the next lane")


def _suits(s: Stage, at_m: float, *, two_ways: bool) -> None:
    if two_ways:
        s.suits(s.side() == s.kerb, "the obstacle is not at the kerb")
        s.suits_road(at_m - 30, at_m + 45, -s.kerb, "oncoming")
        _suits_outer_lane(s, at_m)
    else:
        s.suits_road(at_m - 30, at_m + 35, -s.side(), "same")


def _obstacle(
    s: Stage, build: Callable[[Stage], tuple[list[StagedActor], float, float]], *, two_ways: bool, near_m: float = 50
) -> Script:
    _suits(s, s.number("distance"), two_ways=two_ways)
    actors, at_m, last_m = build(s)
    s.traffic.room(last_m + 20)
    if two_ways:
        s.traffic.no_oncoming(once_at=s.ahead(max(at_m - 10, 0)))
    yield s.start(timeout=True)
    s.expect(s.rules.blocks_lane(actors))
    _end_past(s, last_m)
    yield s.near(s.ahead(at_m), near_m)
    if two_ways:
        yield from _oncoming_traffic(s, at_m)
    else:
        yield s.after(_WAIT_S)
        s.traffic.speed_cap(s.number("speed"))


@scenario("Accident", _FAMILY, distance=Number(120, (40, 200)), direction=DIRECTION, speed=_SPEED_CAP)
def accident(s: Stage) -> Script:
    yield from _obstacle(s, _accident, two_ways=False)


@scenario("AccidentTwoWays", _FAMILY, distance=Number(120, (40, 170)), direction=DIRECTION, frequency=_ONCOMING_GAPS)
def accident_two_ways(s: Stage) -> Script:
    yield from _obstacle(s, _accident, two_ways=True)


@scenario("ParkedObstacle", _FAMILY, distance=Number(120, (40, 160)), direction=DIRECTION, speed=_SPEED_CAP)
def parked_obstacle(s: Stage) -> Script:
    yield from _obstacle(s, _parked_car, two_ways=False)


@scenario(
    "ParkedObstacleTwoWays", _FAMILY, distance=Number(120, (40, 130)), direction=DIRECTION, frequency=_ONCOMING_GAPS
)
def parked_obstacle_two_ways(s: Stage) -> Script:
    yield from _obstacle(s, _parked_car, two_ways=True)


@scenario("ConstructionObstacle", _FAMILY, distance=Number(100, (40, 200)), direction=DIRECTION, speed=_SPEED_CAP)
def construction_obstacle(s: Stage) -> Script:
    yield from _obstacle(s, _construction, two_ways=False, near_m=30)


@scenario(
    "ConstructionObstacleTwoWays",
    _FAMILY,
    distance=Number(100, (40, 300)),
    direction=DIRECTION,
    frequency=_ONCOMING_GAPS,
)
def construction_obstacle_two_ways(s: Stage) -> Script:
    yield from _obstacle(s, _construction, two_ways=True, near_m=30)


def _bicycles(s: Stage, beside: str) -> Script:
    """Ends when the ego has been near them for a while."""
    distance_m, ride_m, speed = (
        s.number("distance"),
        s.number("bicycle_drive_distance"),
        s.number("bicycle_speed") / 3.6,
    )
    # The ego catches up with them within about their own speed's share of the distance again.
    s.suits_road(distance_m - 20, distance_m + min(ride_m, 0.8 * distance_m + 20) + 40, -s.kerb, beside)
    at_m = s.before_junction(distance_m, 9)
    places = [s.ahead(at_m + on_m) for on_m in (0, 9)]
    bicycles = [s.put("bicycle", place.towards(s.kerb, 0.55)) for place in places]
    paths = [s.lane(place, 0, ride_m).shifted(s.kerb * 0.55 * place.lane_width_m / 2) for place in places]
    s.traffic.room(at_m + 29 + min(ride_m, distance_m))
    s.traffic.lead(30)
    yield s.start(timeout=True)
    for bicycle, path in zip(bicycles, paths, strict=True):
        s.drive(bicycle, path, speed, stops=True)
    s.expect(s.rules.blocks_lane(bicycles))
    s.end_when(s.overtaken(bicycles[-1]).then(s.driven(_END_M)))
    yield s.near(bicycles[0], 50).then(s.after(_WAIT_S))


@scenario("HazardAtSideLane", _FAMILY, distance=Number(100, (40, 135)), speed=_SPEED_CAP, **_BICYCLES)
def hazard_at_side_lane(s: Stage) -> Script:
    yield from _bicycles(s, "same")
    s.traffic.speed_cap(s.number("speed"))


@scenario(
    "HazardAtSideLaneTwoWays", _FAMILY, distance=Number(100, (40, 135)), frequency=Number(100, (40, 140)), **_BICYCLES
)
def hazard_at_side_lane_two_ways(s: Stage) -> Script:
    s.traffic.gaps(oncoming_m=s.number("frequency"))
    _suits_outer_lane(s, s.number("distance"))
    yield from _bicycles(s, "oncoming")
    s.oncoming_allowed = True


@scenario(
    "VehicleOpensDoorTwoWays",
    _FAMILY,
    distance=Number(50, (35, 80)),
    direction=DIRECTION,
    frequency=Interval((20, 100), (15, 45), (65, 115)),
)
def vehicle_opens_door_two_ways(s: Stage) -> Script:
    at_m, side = s.number("distance"), s.side()
    _suits(s, at_m, two_ways=True)
    s.suits_road(at_m - 5, at_m + 5, side, "parking")
    car = s.put("car with doors", s.ahead(at_m).parked(side, towards_road=True))
    s.traffic.room(at_m + 20)
    s.traffic.no_oncoming(once_at=s.ahead(at_m - 10))
    yield s.start(timeout=True)
    _end_past(s, at_m)
    yield s.near(s.level_with(car), 10, 3.0)
    car.open_door(-side)
    s.expect(s.rules.blocks_lane([car], wider_m=_DOOR_M))
    s.traffic.halt_behind()
    yield from _oncoming_traffic(s, at_m)
