"""Someone crosses the road right before the ego."""

from __future__ import annotations

from typing import TYPE_CHECKING

from collector.scenarios.parameters import DIRECTION, Blueprint, Number
from collector.scenarios.registry import Script, scenario

if TYPE_CHECKING:
    from collector.scenarios.actors import StagedActor
    from collector.scenarios.places import Place
    from collector.scenarios.stage import Stage

_FAMILY = "crossing_pedestrian"
_ANGLE = Number(0, (-4, 20), limits=(-90, 90))
_END_M = 40.0
_MAX_SIDEWALK_M = 8.0  # from the middle of the lane; from farther away, nobody gets there before the ego is past
_VENDING_MACHINE = "static.prop.vendingmachine"
_PROPS = ("vendingmachine", "advertisement", "container", "foodcart", "busstoplb", "haybalelb")
_BLOCKER = Blueprint(_VENDING_MACHINE, (*(f"static.prop.{name}" for name in _PROPS), "vehicle.tesla.model3"))


def _cross(
    s: Stage, actor: StagedActor, mark: StagedActor, side: int, speed: float, warning_s: float, way_m: float
) -> Script:
    """The actor waits on that side of the road, and sets off when the ego nears `mark`."""
    yield s.start()
    place = s.level_with(mark)
    yield s.near(place, 6, warning_s) | s.past(place)
    actor.cross(speed, way_m, place.sidewalk(-side))
    s.expect(s.rules.crosses(actor))
    yield (s.arrived(actor) | s.after(way_m / speed)).then(s.driven(_END_M))


def _warning_s(s: Stage, straight_s: float) -> float:
    """A slanted way is longer."""
    return straight_s + 0.1 * (s.number("crossing_angle") // 5)


def _facing_road(s: Stage, place: Place, side: int) -> Place:
    return place.shifted(0.1).turned(-side * (90 + s.number("crossing_angle")))


@scenario(
    "DynamicObjectCrossing",
    _FAMILY,
    distance=Number(12, (15, 113)),
    direction=DIRECTION,
    crossing_angle=_ANGLE,
    blocker_model=_BLOCKER,
)
def dynamic_object_crossing(s: Stage) -> Script:
    at_m, side, model = s.number("distance"), s.side(), s.word("blocker_model")
    s.suits_road(at_m - 15, at_m + 25)
    place = s.ahead(at_m)
    sidewalk = place.sidewalk(side)
    away_m = abs(sidewalk.position - place.position)
    s.suits(away_m < _MAX_SIDEWALK_M and s.trigger + at_m > 40, "the sidewalk is too far from the ego's lane")
    is_car = model.startswith("vehicle.")
    blocker = s.put((model, "car" if is_car else _VENDING_MACHINE), sidewalk.turned(0 if is_car else side * 90))
    walker = s.put("walker", _facing_road(s, sidewalk, side), hidden_by=blocker)
    s.traffic.room(at_m + 10)
    s.traffic.clear_crossing(place)
    yield from _cross(s, walker, blocker, side, 2.0, _warning_s(s, 2.1), 2 * away_m)


@scenario(
    "ParkingCrossingPedestrian", _FAMILY, distance=Number(12, (30, 80)), direction=DIRECTION, crossing_angle=_ANGLE
)
def parking_crossing_pedestrian(s: Stage) -> Script:
    at_m, side = s.number("distance"), s.side()
    s.suits_road(at_m - 10, at_m + 20, side, "parking")
    parked = s.ahead(at_m).towards(side, 2.0)
    walker = s.put("walker", _facing_road(s, parked, side), hidden_by=s.put("car", parked))
    s.traffic.room(at_m + 15)
    yield from _cross(s, walker, walker, side, 2.0, _warning_s(s, 2.15), 8.0)


@scenario("PedestrianCrossing", _FAMILY)
def pedestrian_crossing(s: Stage) -> Script:
    junction, side = s.junction(within_m=(20, 50)), s.kerb
    place = junction.before(1)
    sidewalk, far_side = place.sidewalk(side), place.sidewalk(-side)
    s.suits(
        sidewalk.lane_type == "Sidewalk" and abs(sidewalk.position - place.position) < _MAX_SIDEWALK_M,
        "no sidewalk is near",
    )
    starts = (sidewalk.shifted(on_m, side * out_m) for on_m, out_m in ((0.4, 1.5), (1.0, 2.5), (1.6, 0.5)))
    walkers = [s.put("walker", start.turned(-side * 90)) for start in starts]
    s.traffic.junction(junction, clear_middle=False)
    yield s.start()
    yield s.near(place, 12, 3.5) | s.past(place)
    s.end_when(s.driven(_END_M))
    waited_s = 0.0
    for delay_s, walker in zip(sorted(s.rng.uniform(0, 1.5) for _ in walkers), s.rng.sample(walkers, 3), strict=True):
        yield s.after(delay_s - waited_s)
        waited_s = delay_s
        walker.cross(s.rng.uniform(1.3, 2.0), 2.3 * abs(walker.position - place.position), far_side)
        s.expect(s.rules.crosses(walker))


def _after_turn(s: Stage, metres: float) -> Place:
    junction = s.junction()
    s.suits(junction.turn != "straight", "the route does not turn")
    s.suits(s.layout.is_plain(junction.exit + 1, junction.exit + metres + 10), "another junction follows too soon")
    place = junction.after(metres)
    s.traffic.clear_crossing(place)
    return place


@scenario("VehicleTurningRoute", "crossing_cyclist")
def vehicle_turning_route(s: Stage) -> Script:
    place = _after_turn(s, 11)
    sidewalk = place.sidewalk(s.kerb)
    away_m = abs(sidewalk.position - place.position)
    s.suits(away_m < _MAX_SIDEWALK_M, "the sidewalk is too far from the ego's lane")
    bicycle = s.put(("vehicle.diamondback.century", "bicycle"), sidewalk.turned(-s.kerb * 90))
    yield from _cross(s, bicycle, bicycle, s.kerb, 1.8, 1.8, 2 * away_m)


@scenario("VehicleTurningRoutePedestrian", _FAMILY)
def vehicle_turning_route_pedestrian(s: Stage) -> Script:
    place = _after_turn(s, 0.5)
    side = 1 if (place.heading / s.ahead(0).heading).imag < 0 else -1  # the outside of the turn
    sidewalk = place.sidewalk(side)
    s.suits(abs(sidewalk.position - place.position) < _MAX_SIDEWALK_M, "the sidewalk is too far from the ego's lane")
    walker = s.put("walker", sidewalk.turned(-side * 90))
    yield from _cross(s, walker, walker, side, 1.8, 2.2, abs(sidewalk.position - place.sidewalk(-side).position))
