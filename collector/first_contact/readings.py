"""Does a picture show the tick that it claims, do lidar points lie on a car, and does every stream work?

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

from collector.capture import mounting
from collector.capture.picture_numbers import REMEDY, PictureNumberError
from collector.capture.rig import RigRecorder
from collector.capture.sensors import SensorError
from collector.first_contact import streams
from collector.first_contact.scene import StagedScene
from collector.settings import CollectorSettings
from collector.world import versions
from collector.world.actors import ActorTracker
from routestore.first_contact import CheckResult
from routestore.frames import decoding, presets, projection
from routestore.frames.rig import AnySensor, Rig
from routestore.frames.streams import BOXES, FrameStream

_AHEAD_M = 9
_RIGHT_M = {"saved": 0.0, "before": -1.6, "after": 1.6}  # the car's place on each kind of tick
_TRIALS = 4
_TRIES = 2  # a reading that is lost once is an ordinary fault
_MIN_FOCAL_PX = 200  # a coarser camera shows too little of the car
_MAX_RATE_HZ = 10  # the tick before a saved one must not be saved too
_CHANGED_LEVELS, _MIN_CHANGED_PIXELS = 20, 40  # of 255, in a picture of a quarter the size
_CLEARLY_NEARER = 0.7
_NOSE_GAP_M = 0.1
_MIN_POINTS = 20

Picture = NDArray[np.int16]


def check(scene: StagedScene, settings: CollectorSettings, rig: Rig, scratch: Path) -> list[CheckResult]:
    blueprint = versions.ego_blueprint(scene.town.library)
    if blueprint.has_attribute("color"):
        blueprint.set_attribute("color", "230,30,30")
    car = scene.spawn(blueprint, _AHEAD_M)
    if car is None:
        return [CheckResult(name, "warning", "Not measured: no car could be placed.") for name in ("pictures", "lidar")]
    car.set_simulate_physics(False)
    for _ in range(_TRIES):
        try:
            results = _measure(scene, car, settings, rig, scratch)
            break
        except SensorError as error:
            results = [CheckResult("pictures", "failed", str(error))]
            if isinstance(error, PictureNumberError) and not settings.wait_for_pictures:
                break
    scene.remove(car)
    return results


def _facing_car(rig: Rig) -> list[FrameStream]:
    """The colour cameras that show the car well in each of its places."""
    places = np.array([(_AHEAD_M, right_m, 0.7) for right_m in _RIGHT_M.values()]).T
    return [
        camera.stream
        for camera in rig.cameras
        if camera.kind == "rgb"
        and camera.focal_px >= _MIN_FOCAL_PX
        and camera.z >= 1
        and projection.in_picture(camera, projection.project(camera, places)).all()
    ]


def _with_probes(rig: Rig, nose_x: float) -> Rig:
    """With a lidar at the ego's nose, and a camera there if none of the rig's faces the car.

    The rig's own lidar may be sparse, or look over a long roof, and that is no fault of the server.
    """
    probes: list[AnySensor] = [msgspec.structs.replace(presets.ROOF_LIDAR, name="probe.lidar", x=nose_x)]
    if all(stream.augmented for stream in _facing_car(rig)):
        probes.append(msgspec.structs.replace(presets.FRONT_CAMERA, name="probe.camera", x=nose_x))
    return msgspec.structs.replace(rig, rate_hz=min(rig.rate_hz, _MAX_RATE_HZ), sensors=(*rig.sensors, *probes))


def _measure(
    scene: StagedScene, car: carla.Actor, settings: CollectorSettings, rig: Rig, scratch: Path
) -> list[CheckResult]:
    with tempfile.TemporaryDirectory(prefix="first-contact-", dir=scratch) as name:
        folder = Path(name)
        recorded = _record(scene, car, settings, rig, folder)
        results = [_pictures(folder, _facing_car(recorded), settings), _lidar(folder, car.id, rig)]
        own = msgspec.structs.replace(recorded, sensors=recorded.sensors[: len(rig.sensors)])
        # On frame 1, the car has stood straight ahead for a whole frame.
        return results + streams.check(folder, 1, recorded, car.id) + streams.check_mounts(own)


def _record(scene: StagedScene, car: carla.Actor, settings: CollectorSettings, rig: Rig, folder: Path) -> Rig:
    """Returns the rig as it was mounted, with the probes."""
    world = scene.town.world
    actors = ActorTracker(world, scene.ego)
    rig, box = mounting.on_vehicle(rig, actors.ego, is_default_vehicle=not settings.vehicle), actors.ego.known_box()
    rig = _with_probes(rig, box.centre[0] + box.extent[0] + _NOSE_GAP_M)
    ticks = rig.ticks_per_frame
    references = [place for place in _RIGHT_M for _ in range(ticks)]
    # One frame's ticks, ending with the saved one. In a very short frame, the tick after it counts as one before.
    trial = (["after"] * ticks + ["before", "before", "saved"])[-ticks:]
    places = references + trial * _TRIALS  # one for each tick
    recorder = RigRecorder(world, actors, scene.town.signals, settings, folder, random.Random(0), rig=rig)
    try:
        recorder.warm_up(scene.tick)
        recorder.save(scene.snapshot, None, set())
        for tick, place in enumerate(places, 1):
            recorder.before_tick(scene.snapshot)
            scene.tick([carla.command.ApplyTransform(car.id, scene.pose(_AHEAD_M, _RIGHT_M[place]))])
            if tick % ticks == 0:
                recorder.save(scene.snapshot, None, set())
    finally:
        scene.town.ticker.rest()
        recorder.finish(scene.snapshot, scene.town.ticker.advance_and_rest)
    return recorder.rig


def _read(folder: Path, camera: FrameStream, number: int) -> Picture:
    return np.asarray(cv2.imread(str(folder / camera.file(number)), cv2.IMREAD_REDUCED_COLOR_4), np.int16)


def _pictures(folder: Path, cameras: list[FrameStream], settings: CollectorSettings) -> CheckResult:
    wrong: list[str] = []
    for camera in cameras:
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
    total = len(cameras) * _TRIALS
    if not total:
        return CheckResult("pictures", "warning", "Not measured: no camera faces the car.")
    if not wrong:
        return CheckResult("pictures", "ok", f"{total} of {total} pictures show the tick that they claim.")
    remedy = " Try a packaged release of CARLA." if settings.wait_for_pictures else f" {REMEDY}"
    return CheckResult("pictures", "failed", f"Pictures show the tick {max(wrong, key=wrong.count)} their own.{remedy}")


def _lidar(folder: Path, car_id: int, rig: Rig) -> CheckResult:
    counts = []
    for number in range(1, 1 + len(_RIGHT_M)):
        boxes = decoding.usable_boxes(decoding.read(folder / BOXES.file(number))).values()
        counts += [box.num_points or 0 for box in boxes if box.id == car_id]
    points = max(counts, default=0)
    message = f"{points} lidar points lie on a car {_AHEAD_M} m ahead."
    if points >= _MIN_POINTS:
        return CheckResult("lidar", "ok", message)
    if any(lidar.is_all_round for lidar in rig.lidars):
        return CheckResult(
            "lidar", "failed", f'Only {message} collector.sensors = "camera" collects without the lidar.'
        )
    return CheckResult("lidar", "warning", f"Only {message} These settings save no lidar that must see it.")
