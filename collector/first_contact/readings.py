"""Does a picture show the tick that it claims, and do lidar points lie on a car?

A car is put in one of three places before the ego. It first stays in each for a whole saved frame, which shows what
each looks like. Then it is in one place on the saved tick, in another on the tick before, and in the third on the tick
after, so each saved picture tells which tick it shows.
"""

import random
import tempfile
from pathlib import Path

import carla
import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from collector.capture.picture_numbers import REMEDY, PictureNumberError
from collector.capture.rig import Rig
from collector.capture.sensors import SensorError
from collector.first_contact.scene import StagedScene
from collector.settings import CollectorSettings
from collector.world import versions
from collector.world.actors import ActorTracker
from routestore.first_contact import CheckResult
from routestore.frames.clock import TICKS_PER_FRAME
from routestore.frames.presets import PRESETS
from routestore.frames.reader import RouteReader
from routestore.frames.streams import RGB, RGB_AUGMENTED, FrameStream

_AHEAD_M = 9
_RIGHT_M = {"saved": 0.0, "before": -1.6, "after": 1.6}  # the car's place on each kind of tick
_TRIALS = 4
_TRIES = 2  # a reading that is lost once is an ordinary fault
_CAMERAS = (RGB, RGB_AUGMENTED)
_CHANGED_LEVELS, _MIN_CHANGED_PIXELS = 20, 40  # of 255, in a picture of a quarter the size
_CLEARLY_NEARER = 0.7
_MIN_POINTS = 20

Picture = NDArray[np.int16]


def check(scene: StagedScene, settings: CollectorSettings, scratch: Path) -> list[CheckResult]:
    blueprint = versions.ego_blueprint(scene.town.library)
    if blueprint.has_attribute("color"):
        blueprint.set_attribute("color", "230,30,30")
    car = scene.spawn(blueprint, _AHEAD_M)
    if car is None:
        return [CheckResult(name, "warning", "Not measured: no car could be placed.") for name in ("pictures", "lidar")]
    car.set_simulate_physics(False)
    for _ in range(_TRIES):
        try:
            results = _measure(scene, car, settings, scratch)
            break
        except SensorError as error:
            results = [CheckResult("pictures", "failed", str(error))]
            if isinstance(error, PictureNumberError) and not settings.wait_for_pictures:
                break
    scene.remove(car)
    return results


def _measure(scene: StagedScene, car: carla.Actor, settings: CollectorSettings, scratch: Path) -> list[CheckResult]:
    with tempfile.TemporaryDirectory(prefix="first-contact-", dir=scratch) as name:
        _record(scene, car, msgspec.structs.replace(settings, sensors="simlingo"), Path(name))
        return [_pictures(Path(name), settings), _lidar(Path(name), car.id, settings)]


def _record(scene: StagedScene, car: carla.Actor, settings: CollectorSettings, folder: Path) -> None:
    references = [place for place in _RIGHT_M for _ in range(TICKS_PER_FRAME)]
    # One frame's ticks, ending with the saved one. In a very short frame, the tick after it counts as one before.
    trial = (["after"] * TICKS_PER_FRAME + ["before", "before", "saved"])[-TICKS_PER_FRAME:]
    places = references + trial * _TRIALS  # one for each tick
    world = scene.town.world
    rig = Rig(world, ActorTracker(world, scene.ego), scene.town.signals, settings, folder, random.Random(0))
    try:
        rig.warm_up(scene.tick)
        rig.save(scene.snapshot, None, set())
        for tick, place in enumerate(places, 1):
            rig.before_tick(scene.snapshot)
            scene.tick([carla.command.ApplyTransform(car.id, scene.pose(_AHEAD_M, _RIGHT_M[place]))])
            if tick % TICKS_PER_FRAME == 0:
                rig.save(scene.snapshot, None, set())
    finally:
        scene.town.ticker.rest()
        rig.finish(scene.snapshot, scene.town.ticker.advance_and_rest)


def _read(folder: Path, camera: FrameStream, number: int) -> Picture:
    return np.asarray(cv2.imread(str(folder / camera.file(number)), cv2.IMREAD_REDUCED_COLOR_4), np.int16)


def _pictures(folder: Path, settings: CollectorSettings) -> CheckResult:
    wrong: list[str] = []
    for camera in _CAMERAS:
        saved, *others = (_read(folder, camera, 1 + number) for number in range(len(_RIGHT_M)))
        trials = [_read(folder, camera, 1 + len(_RIGHT_M) + number) for number in range(_TRIALS)]
        for place, other in zip(list(_RIGHT_M)[1:], others, strict=True):
            changed = np.abs(saved - other).max(axis=2) > _CHANGED_LEVELS
            if changed.sum() < _MIN_CHANGED_PIXELS:
                return CheckResult(
                    "pictures", "warning", "Not measured: the pictures do not show a car that was moved."
                )
            for trial in trials:
                from_other, from_saved = np.abs(trial - other)[changed].mean(), np.abs(trial - saved)[changed].mean()
                if from_other < _CLEARLY_NEARER * from_saved:
                    wrong.append(place)
    total = len(_CAMERAS) * _TRIALS
    if not wrong:
        return CheckResult("pictures", "ok", f"{total} of {total} pictures show the tick that they claim.")
    remedy = " Try a packaged release of CARLA." if settings.wait_for_pictures else f" {REMEDY}"
    return CheckResult("pictures", "failed", f"Pictures show the tick {max(wrong, key=wrong.count)} their own.{remedy}")


def _lidar(folder: Path, car_id: int, settings: CollectorSettings) -> CheckResult:
    counts = []
    for number in range(1, 1 + len(_RIGHT_M)):
        boxes = RouteReader(folder).boxes(number).values()
        counts += [box.num_points or 0 for box in boxes if box.id == car_id]
    points = max(counts, default=0)
    message = f"{points} lidar points lie on a car {_AHEAD_M} m ahead."
    if points >= _MIN_POINTS:
        return CheckResult("lidar", "ok", message)
    if PRESETS[settings.sensors].lidars:
        return CheckResult(
            "lidar", "failed", f'Only {message} collector.sensors = "camera" collects without the lidar.'
        )
    return CheckResult("lidar", "warning", f"Only {message} These settings save no lidar.")
