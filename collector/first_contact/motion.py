"""Does a control act on the next tick, does a standing car pull away, and does a hazard's actor start on time?"""

from collections.abc import Callable

import carla

from collector.first_contact.scene import StagedScene
from collector.world.moving_off import WalkerSpeed
from routestore.first_contact import CheckResult
from routestore.frames.clock import TICK_S

_STAND_TICKS, _LANDING_TICKS = 40, 15
_ROLLING_MPS, _CAR_WITHIN_S = 1.0, 1.5  # a car in neutral stands for 2 s
_WALKING_MPS, _WALKER_WITHIN_S = 1.5, 1.0
_CAR_AHEAD_M, _WALKER_AHEAD_M = 12, 22


def _seconds_to(
    speed: float, limit_s: float, scene: StagedScene, actor: carla.Actor, command: Callable[[], object]
) -> float | None:
    """None if the actor is still slower after `limit_s`."""
    for ticks in range(1, round(limit_s / TICK_S) + 1):
        scene.tick([command()])
        if scene.speed(actor) >= speed:
            return ticks * TICK_S
    return None


def _pull_away_s(scene: StagedScene, car: carla.Vehicle) -> float | None:
    full_throttle = carla.command.ApplyVehicleControl(car.id, carla.VehicleControl(throttle=1.0))
    seconds = _seconds_to(_ROLLING_MPS, _CAR_WITHIN_S, scene, car, lambda: full_throttle)
    scene.tick([carla.command.ApplyVehicleControl(car.id, carla.VehicleControl(brake=1.0))])
    return seconds


def _control(scene: StagedScene) -> CheckResult:
    before = scene.snapshot
    after = scene.tick([carla.command.ApplyVehicleControl(scene.ego.id, carla.VehicleControl(steer=0.25, brake=1.0))])
    steer = scene.ego.get_control().steer
    scene.tick([carla.command.ApplyVehicleControl(scene.ego.id, carla.VehicleControl(brake=1.0))])
    step_s = after.timestamp.elapsed_seconds - before.timestamp.elapsed_seconds
    if after.frame != before.frame + 1 or abs(step_s - TICK_S) > TICK_S / 100:
        message = f"One tick ran {after.frame - before.frame} frames and {step_s:.3f} s, not one frame of {TICK_S} s."
        return CheckResult("control", "failed", f"{message} Check that no other client ticks this server.")
    if steer != 0.25:
        return CheckResult(
            "control", "failed", "A control does not act on the next tick, so labels would not fit the motion."
        )
    return CheckResult("control", "ok", "A control acts on the next tick.")


def check_ego(scene: StagedScene) -> list[CheckResult]:
    control = _control(scene)
    for _ in range(_STAND_TICKS):
        scene.tick()
    seconds = _pull_away_s(scene, scene.ego)
    if seconds is None:
        message = f"A car that has stood does not reach {_ROLLING_MPS:g} m/s in {_CAR_WITHIN_S:g} s at full throttle."
        return [control, CheckResult("pull_away", "failed", message)]
    return [
        control,
        CheckResult("pull_away", "ok", f"A car that has stood reaches {_ROLLING_MPS:g} m/s in {seconds:.2f} s."),
    ]


def _set_off_s(scene: StagedScene, walker: carla.Walker) -> float | None:
    speed, way = WalkerSpeed(), scene.heading(_WALKER_AHEAD_M)

    def walk() -> object:
        return carla.command.ApplyWalkerControl(walker.id, speed.control(way, _WALKING_MPS, scene.speed(walker)))

    return _seconds_to(0.9 * _WALKING_MPS, _WALKER_WITHIN_S, scene, walker, walk)


def check_hazards(scene: StagedScene) -> CheckResult:
    """A car and a walker, spawned and moved as a hazard's are."""
    town = scene.town
    car = scene.spawn(town.cars[0], _CAR_AHEAD_M) if town.cars else None
    walker = scene.spawn(town.walkers[0], _WALKER_AHEAD_M) if town.walkers else None
    if car is None or walker is None:
        return CheckResult("hazards", "warning", "Not measured: a car and a walker could not both be placed.")
    for _ in range(_LANDING_TICKS):
        scene.tick()
    car_s, walker_s = _pull_away_s(scene, car), _set_off_s(scene, walker)
    if car_s is None:
        message = (
            f"A hazard's car does not reach {_ROLLING_MPS:g} m/s in {_CAR_WITHIN_S:g} s, so it would come too late."
        )
        return CheckResult("hazards", "failed", message)
    if walker_s is None:
        message = f"A hazard's walker does not reach its pace in {_WALKER_WITHIN_S:g} s, so it would come too late."
        return CheckResult("hazards", "failed", message)
    return CheckResult(
        "hazards", "ok", f"A hazard's car is rolling after {car_s:.2f} s, and a walker after {walker_s:.2f} s."
    )
