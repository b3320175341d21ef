"""The types that are like no other."""

from __future__ import annotations

from typing import TYPE_CHECKING

from collector.scenarios.parameters import DIRECTION, Number
from collector.scenarios.registry import Script, scenario

if TYPE_CHECKING:
    from collector.scenarios.stage import Stage
    from collector.world.scene import Scene

_DEBRIS_M = (14, 48, 74)
_ON_DEBRIS_M = 2.0
_LEAD_GAP_M = 18.0


@scenario(
    "ParkingExit",
    "parking_exit",
    direction=DIRECTION,
    front_vehicle_distance=Number(20, (9, 20), (5.5, 50)),
    behind_vehicle_distance=Number(10, (9, 10), (5.5, 50)),
    flow_distance=Number(25, (25, 25)),
)
def parking_exit(s: Stage) -> Script:
    side, front_m = s.side(), s.number("front_vehicle_distance")
    s.start_ego_at(s.ahead(0).parked(side))
    s.suits_road(0, front_m + 15, side, "parking")
    is_street = s.ahead(0).beside(side).lane_type == "Parking" or s.ahead(0).sidewalk(side).lane_type == "Sidewalk"
    s.suits(is_street, "nobody parks on a highway's shoulder")
    front = s.put("car", s.ahead(front_m).parked(side))
    s.put("car", s.ahead(-s.number("behind_vehicle_distance")).parked(side))
    alongside = s.put("car", s.ahead(0))
    s.traffic.gaps(road_m=s.number("flow_distance"))
    yield s.start(timeout=True)
    s.expect(s.rules.is_parked_behind(front))
    alongside.drive_off()
    yield s.driven(front_m + 15)


@scenario(
    "InvadingTurn", "oncoming_in_lane", distance=Number(100, (50, 230)), offset=Number(0.25, (0.15, 0.6), (-1, 2))
)
def invading_turn(s: Stage) -> Script:
    distance_m, side = s.number("distance"), -s.kerb
    s.suits_road(0, distance_m + 30, side, "oncoming")
    source = s.ahead(distance_m + 30).beside(side)
    lane = s.lane(source, 0, distance_m + 30)
    for on_m in range(15, 15 + int(distance_m / 2), 5):
        cone = s.place_on(lane, lane.begin_m + on_m).shifted(right_m=s.kerb * 0.4 * source.lane_width_m)
        s.put("static.prop.constructioncone", cone)
    inwards_m = s.number("offset") + s.ahead(0).beside(side).lane_width_m / 2 - 0.7
    flow = s.flow(lane.swerving(side * inwards_m), (40, 40))
    s.traffic.room(distance_m + 30)
    s.traffic.empty(lane)
    yield s.start(timeout=True)
    s.expect(s.rules.invades_lane(flow))
    yield s.past(s.ahead(distance_m + 30))


@scenario("BlockedIntersection", "lead_stopped")
def blocked_intersection(s: Stage) -> Script:
    junction = s.junction()
    car = s.put("car", junction.after(5), lamps="brake")
    s.traffic.junction(junction, stop_entries=True, free_exit_m=30)
    yield s.start(timeout=True)
    s.expect(s.rules.blocks_lane([car]))
    # Behind another car the ego can never come near, and everyone would stand until the timeout.
    is_queued = s.when(lambda scene: scene.ego.speed < 0.1 and s.rules.has_vehicle_before(car, scene))
    yield (s.near(car, 13) | s.near(car, 40).then(is_queued)).then(s.after(10)) | s.past(car.place, 10)
    car.drive_off()


@scenario("HardBreakRoute", "lead_braking")
def hard_break_route(s: Stage) -> Script:
    """The leaderboard stops whatever traffic is ahead. This brings its own car, so that there always is one."""
    s.suits(s.trigger >= 30, "the ego has no room to gain speed")
    s.suits_road(-30, 60)  # at a junction just before, the ego would fall behind
    first_m = max(_LEAD_GAP_M - s.trigger, -10.0)
    car = s.put("car", s.ahead(first_m))

    def leading(scene: Scene) -> float:
        """Like the leaderboard's traffic, it waits for an ego that falls behind."""
        spare_m = 45 + 1.7 * scene.ego.speed - abs(car.position - scene.ego.box.centre)
        return scene.speed_limit * min(max(spare_m / 15, 0.0), 1.0)

    mover = s.drive(car, s.route(first_m, 0), leading)
    s.traffic.room(60)
    yield s.start()
    s.expect(s.rules.brakes_ahead(car))
    yield s.when(lambda _: (mover.set_mps or 0) > 3) | s.after(2)
    mover.speed = 0.0
    halt = s.traffic.halt_ahead()
    yield s.after(10)
    mover.speed = leading
    s.traffic.lift(halt)
    yield s.driven(15)


@scenario("ControlLoss", "control_loss")
def control_loss(s: Stage) -> Script:
    s.suits(s.trigger + _DEBRIS_M[-1] + 20 < s.layout.course.end, "the route ends too soon")
    patches = [s.put("static.prop.dirtdebris01", s.ahead(at_m)) for at_m in _DEBRIS_M]
    yield s.start()
    s.expect(s.rules.drives_over(patches, _ON_DEBRIS_M))
    signs = [(s.rng.choice((-1, 1)), s.rng.choice((-1, 1))) for _ in patches]

    def noise(scene: Scene) -> tuple[float, float]:
        for patch, (throttle, steer) in zip(patches, signs, strict=True):
            if patch.actor is not None and abs(patch.position - scene.ego.box.centre) < _ON_DEBRIS_M:
                return s.rng.gauss(0.03 * throttle, 0.01), s.rng.gauss(0.055 * steer, 0.015)
        return 0.0, 0.0

    s.noise = noise
    yield s.driven(110)
