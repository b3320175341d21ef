"""One vehicle forces its way: into the ego's lane, across it, or past the ego."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from collector.scenarios.parameters import DIRECTION, Choice, Location, Number
from collector.scenarios.registry import Script, scenario

if TYPE_CHECKING:
    from collector.scenarios.junctions import Junction, Way
    from collector.scenarios.stage import Stage
    from collector.world.scene import Scene

_SIXTY_KMH = 60 / 3.6
_PULL_OUT_M = 9.0  # from a standstill, the leaderboard's cars steer straight into the lane
_FULL_LOCK_M = 6.0  # with no car parked ahead
_NEUTRAL_S = 2.0  # the leaderboard leaves this car in neutral, and its gearbox takes that long to find first
_MAX_RAMP_MPS = 45.0
_BESIDE_M = 2.5  # between the middles of two lanes
_ARM = Choice("right", ("right", "left", "opposite"))


@scenario("ParkingCutIn", "cut_in", direction=Choice("", ("right", "left"), strict=False))
def parking_cut_in(s: Stage) -> Script:
    s.suits_road(22, 42, s.side(), "parking")
    s.suits_road(10, 70)
    s.put("car", s.ahead(28).parked(s.side()))
    car = s.put("car", s.ahead(35).parked(s.side()))
    s.traffic.room(45)
    yield s.start()
    place = s.level_with(car)
    yield s.near(place, 10, 2.35) | s.past(place)
    s.traffic.lead(20)
    s.cut_in(car, 20 / 3.6, _FULL_LOCK_M).revs_for_s = _NEUTRAL_S
    s.expect(s.rules.cuts_in(car))
    yield s.has_moved(car, 30) | s.after(30)


# Public routes have 40 m and more, which leaves no room in a town of short blocks.
@scenario("StaticCutIn", "cut_in", distance=Number(100, (15, 170)), direction=DIRECTION)
def static_cut_in(s: Stage) -> Script:
    at_m, side = s.number("distance"), s.side()
    s.suits_road(at_m - 5, at_m + 57, side, "same")
    s.suits(s.trigger + at_m > 30, "the ego has no room to gain speed")
    places = [s.ahead(at_m + 11 * index).beside(side) for index in range(6)]
    cars = [s.put("car", place) for place in places]
    s.traffic.room(at_m + 66)
    if s.ahead(at_m).lane_beside(side) == "same":
        s.traffic.empty(s.lane(places[0], 0, 66))
    yield s.start()
    yield s.near(s.ahead(at_m + 22), 15, 2.7) | s.past(places[2])
    s.traffic.lead(30)
    mover = s.cut_in(cars[2], 3.0, _PULL_OUT_M)  # the leaderboard's car creeps while it steers hard
    s.expect(s.rules.cuts_in(cars[2]))
    s.end_when(s.has_moved(cars[2], 70) | s.after(30))
    yield s.after(2.2)
    mover.speed, mover.acceleration_mps2 = _SIXTY_KMH, 2.8


def _on_ramp(s: Stage, junction: Junction) -> Way:
    """A way that comes from another road at a shallow angle, and leaves in the ego's lane or beside it."""
    start = s.location("other_actor_location")
    if start is not None and junction.ways:
        return min(junction.ways, key=lambda way: abs(way.path(400, 0).main_part - start.position).min())
    exits = junction.lanes_with(junction.exit_lane)
    ways = [way for way in junction.merging_ways() if way.exit in exits]
    s.needs(ways and junction.turn == "straight" and not junction.has_light, "there is no on-ramp")
    return ways[0]


@scenario("HighwayCutIn", "cut_in", other_actor_location=Location())
def highway_cut_in(s: Stage) -> Script:
    junction = s.junction(within_m=(50, 120))
    s.suits(junction.exit + 70 < s.layout.course.end, "the route ends too soon")
    ramp, start = _on_ramp(s, junction), s.location("other_actor_location")
    path = ramp.path(400 if start else 0.8 * (junction.entry - s.trigger), 10)
    path = path.between(path.nearest(start.position), path.end_m) if start else path
    is_beside = abs(path.main_part[:, None] - s.layout.course.points).min(axis=1) > _BESIDE_M
    s.suits(bool(is_beside[0]), "the car would start on the route")
    car = s.put("car", s.place_on(path, path.begin_m))
    s.traffic.junction(junction, clear_ahead=False, entries=[ramp.approach], free_exit_m=170)
    s.traffic.empty(path)
    yield s.start()
    goal, merge, ego_mps = path.point(path.end_m), junction.after(0).position, 0.0

    def in_step(scene: Scene) -> float:
        """It gets to its goal as the ego gets to the junction's exit."""
        nonlocal ego_mps
        ego_mps = scene.ego.speed
        return min(ego_mps * abs(goal - car.position) / max(abs(merge - scene.ego.box.centre), 1.0), _MAX_RAMP_MPS)

    s.drive(car, path, in_step, at_once=True)
    if not is_beside.all():  # the ramp ends in the ego's lane, so the car cuts in by following it
        s.expect(replace(s.rules.cuts_in(car), dates_from_cue=False))
    yield s.when(lambda _: abs(goal - car.position) < 5) | s.past(junction)
    s.cut_in(car, max(0.8 * ego_mps, 3.0), max(2.3 * ego_mps, _PULL_OUT_M))
    s.expect(s.rules.cuts_in(car))
    yield s.arrived(car).then(s.after(3)) | s.after(30)


def _runner(s: Stage, *, has_lights: bool) -> Script:
    junction, arm = s.junction(), s.word("direction")
    s.suits(junction.has_light == has_lights, "the junction has the wrong kind of signal")
    ways = [way for way in junction.ways if way.arm != "own" and junction.conflict(way)]
    s.needs(ways, "no lane of the junction crosses the route")
    # A vehicle from the given arm that never gets in the ego's way would be no scenario, so another arm stands in.
    way = min(ways, key=lambda way: (way.arm != arm, way.turn != "straight"))
    s.suits(way.arm == arm and way.turn == "straight", f"no lane from the {arm} arm crosses the route")
    path, conflict = way.path(30, 10), junction.conflict(way)
    assert conflict is not None
    s.suits(way.approach.length_m > 15, "the arm is too short for a run-up")
    runner = s.put(("emergency vehicle", "car"), s.place_on(path, path.begin_m), lamps="beacons")
    if has_lights and junction.has_light:
        s.hold_lights(junction, ego_green=True)
    elif has_lights:  # the leaderboard sends it all the same, but it runs no red light
        s.family = "emergency_vehicle"
    s.traffic.junction(junction, entries=[way.approach], exits=[way.exit], stop_entries=not has_lights)
    s.traffic.empty(path)
    yield s.start()
    yield s.near(junction.crossing_of_lines(way) or conflict, 12, 2.2) | s.near(conflict, 6) | s.past(conflict)
    s.drive(runner, path, _SIXTY_KMH, blind_to="ego", at_once=True)
    s.expect(s.rules.crosses(runner))
    yield s.arrived(runner) | s.after(10)
    runner.drive_off()
    yield s.past(junction)


@scenario("OppositeVehicleRunningRedLight", "red_light_runner", direction=_ARM)
def opposite_vehicle_running_red_light(s: Stage) -> Script:
    yield from _runner(s, has_lights=True)


@scenario("OppositeVehicleTakingPriority", "emergency_vehicle", direction=_ARM)
def opposite_vehicle_taking_priority(s: Stage) -> Script:
    yield from _runner(s, has_lights=False)


@scenario("YieldToEmergencyVehicle", "emergency_vehicle", distance=Number(140, (26, 150)))
def yield_to_emergency_vehicle(s: Stage) -> Script:
    s.suits_road(0, 100, s.kerb if s.ahead(0).lane_beside(s.kerb) == "same" else -s.kerb, "same")
    s.suits(s.trigger + 200 < s.layout.course.end, "the route ends too soon")
    path = s.lane(s.ahead(0), s.number("distance"), 250)
    vehicle = s.send("emergency vehicle", path, lambda scene: scene.ego.speed + 25, lamps="beacons", gap_m=10)
    s.traffic.empty(path, followers_too=True)
    yield s.start()
    s.emergency_vehicle = vehicle
    s.expect(s.rules.comes_from_behind(vehicle))
    s.end_when(
        s.near(vehicle, 50).then(s.after(10) | s.has_overtaken(vehicle).then(s.has_moved(vehicle, 50))) | s.after(60)
    )
