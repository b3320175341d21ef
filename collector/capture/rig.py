"""Records a drive: the sensors on the ego, and every stream of a route's folder."""

import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import carla

from collector.capture import boxes, encoding, lidar, sensors
from collector.capture.birds_eye import BirdsEye
from collector.capture.ego_info import EgoInfo
from collector.capture.picture_numbers import PictureNumbers
from collector.capture.sensors import LIDAR, MAX_LATE_TICKS, SHIFTED, SensorError, Shift
from collector.capture.surroundings import Surroundings, SurroundingsReader
from collector.capture.writer import Files, Writer
from collector.navigation.stop_lines import TownSignals
from collector.settings import CollectorSettings
from collector.world.actors import ActorTracker
from routestore.frames.clock import TICKS_PER_FRAME

__all__ = ["Rig", "SensorError"]

Tick = Callable[[], carla.WorldSnapshot]

_ON_ITS_WAY_S = 0.05  # the usual time from a tick to its pictures
_FIRST_READINGS_S = 1.0
_CONNECT_S = 0.05  # for the streams; one that misses its first tick costs a long wait
_HELD_BACK_S = 2.0  # a picture that takes longer is taken to come only with a later tick
_WARM_UP_TICKS = 4  # two readings, from a GPU that may be two frames behind
_BIRDS_EYE = ("bev_semantics", "bev_semantics" + SHIFTED)
_CADENCE_REMEDY = " This server may not keep to sensor_tick: set collector.render_every_tick = true."


class Rig:
    """`warm_up`, `save` that frame and every fifth after it, then `finish`. Call `before_tick` before each tick."""

    def __init__(
        self,
        world: carla.World,
        actors: ActorTracker,
        signals: TownSignals,
        settings: CollectorSettings,
        out: Path,
        rng: random.Random,
    ) -> None:
        self._set = sensors.SETS[settings.sensors]
        self._every_tick = settings.render_every_tick
        self.augmentation = self._set.draw_shift(rng)
        mounts = sensors.mounts(self._set, self.augmentation, render_every_tick=self._every_tick)
        formats: dict[str, tuple[str, Callable[[carla.Image], memoryview]]] = {
            "rgb": ("jpg", partial(encoding.jpeg, quality=settings.jpeg_quality)),
            "semantics": ("png", encoding.semantics_png),
            "depth": ("png", encoding.depth_png),
        }
        self._cameras = {kind + suffix: formats[kind] for kind in self._set.cameras for suffix in ("", SHIFTED)}
        for stream in ("measurements", "boxes", *mounts, *(_BIRDS_EYE if self._set.birds_eye else ())):
            (out / stream).mkdir(parents=True, exist_ok=True)

        town = world.get_map()
        self._surroundings = SurroundingsReader(actors, signals)
        self._ego_info = EgoInfo(town)
        self._birds_eye = BirdsEye(town)
        self._remedy = "" if self._every_tick else _CADENCE_REMEDY
        self._inbox = sensors.Inbox(mounts, self._remedy)
        self._period = 1 if self._every_tick else TICKS_PER_FRAME
        first_frame = world.get_snapshot().frame + 1
        self._numbers = PictureNumbers(self._cameras, first_frame, self._period, waits=settings.wait_for_pictures)
        self._sensors = sensors.attach(world, actors.ego.actor, mounts, self._deliver)
        self._ego_id = actors.ego.id
        self._warmed = self._previous = world.get_snapshot()
        self._saved_frame = self._frames = 0
        self._writer = Writer(out)

    def _deliver(self, stream: str, reading: Any) -> None:
        self._inbox.deliver(stream, reading)
        if stream in self._cameras:
            self._numbers.deliver(stream, reading.frame)

    def warm_up(self, tick: Tick) -> carla.WorldSnapshot:
        """Ticks until recording can begin, and returns that frame."""
        if self._numbers.waits:
            time.sleep(_CONNECT_S)
        self._run(tick, _WARM_UP_TICKS if self._every_tick else 2 * TICKS_PER_FRAME + 1)
        for wait_s in (_FIRST_READINGS_S, *[_ON_ITS_WAY_S] * MAX_LATE_TICKS):
            if not self._inbox.silent(wait_s):
                break
            self._run(tick, 1)
        if silent := self._inbox.silent(sensors.LATE_S):
            raise SensorError(f"The server sends no readings for {', '.join(silent)}.{self._remedy}")
        if self._numbers.waits:
            self._catch_up(tick)
        elif not self._every_tick:  # cameras that skip ticks choose their own phase
            self._run(tick, (self._inbox.phase(list(self._cameras)) - self._warmed.frame) % TICKS_PER_FRAME)
        return self._warmed

    def _catch_up(self, tick: Tick) -> None:
        """Goes on to a rendered tick before which no picture is on its way."""
        numbers = self._numbers
        numbers.assume_start()
        self._run(tick, numbers.ticks_to_picture(self._warmed.frame))
        numbers.confirm_start(self._warmed.frame)
        self._run(tick, numbers.ticks_to_picture(self._warmed.frame))
        numbers.wait(self._warmed.frame, _HELD_BACK_S)
        self._run(tick, self._period)

    def _run(self, tick: Tick, count: int) -> None:
        for _ in range(count):
            self._previous, self._warmed = self._warmed, tick()

    def before_tick(self, snapshot: carla.WorldSnapshot) -> None:
        """`snapshot` is the tick that has just run. This may wait for its pictures, so call it last."""
        self._previous = snapshot
        if self._numbers.waits and (snapshot.frame - self._saved_frame) % TICKS_PER_FRAME in (0, TICKS_PER_FRAME - 1):
            self._numbers.wait(snapshot.frame, sensors.LATE_S)

    def save(self, snapshot: carla.WorldSnapshot, measurements: encoding.Record, affecting: set[int]) -> None:
        """Queues the tick that has just run. `measurements` must not be changed afterwards.

        `affecting` holds the ids of the lights and stop signs that govern the ego's path. Raises what went wrong with
        an earlier frame: SensorError, OSError, or ValueError for a label that is not finite.
        """
        frame = self._saved_frame = snapshot.frame
        readings = [(stream, frame) for stream in self._cameras]
        if self._set.lidar:
            readings += (LIDAR, frame - 1), (LIDAR, frame)
        self._inbox.claim(frame, readings)
        scene = self._surroundings.read(snapshot, affecting)
        pose_before = self._previous.find(self._ego_id).get_transform()
        self._writer.submit(partial(self._files, f"{self._frames:04}", frame, scene, pose_before, measurements))
        self._frames += 1

    def finish(self, snapshot: carla.WorldSnapshot, tick: Tick) -> int:
        """Waits for the writes and removes the sensors, also after an error. Returns the number of frames.

        `snapshot` is the last tick of the drive. A server may send the last pictures only as further ticks run.
        """
        for _ in range(MAX_LATE_TICKS):
            self.before_tick(snapshot)
            if self._inbox.has_all_claimed(_ON_ITS_WAY_S) and self._numbers.can_check(self._saved_frame):
                break
            snapshot = tick()
        self._inbox.close()
        try:
            self._writer.close()
        finally:
            while self._sensors:
                sensor = self._sensors.pop()
                sensor.stop()
                sensor.destroy()
        return self._frames

    def _files(
        self, stem: str, frame: int, scene: Surroundings, pose_before: carla.Transform, measurements: encoding.Record
    ) -> Files:
        for stream, (extension, encode) in self._cameras.items():
            picture = self._inbox.take(stream, frame)
            self._numbers.check(stream, frame)
            yield f"{stream}/{stem}.{extension}", encode(picture)
        cloud = None
        if self._set.lidar:
            poses = {frame: scene.ego.transform, frame - 1: pose_before}
            halves = [(self._inbox.take(LIDAR, half), pose) for half, pose in poses.items()]
            cloud = lidar.merge(halves, scene.ego.transform)
            yield f"{LIDAR}/{stem}.laz", lidar.laz(cloud)
        if self._set.birds_eye:
            views = self._birds_eye.draw(scene, [Shift(0.0, 0.0), self.augmentation])
            for stream, view in zip(_BIRDS_EYE, views, strict=True):
                yield f"{stream}/{stem}.png", encoding.png(view)
        labels = boxes.label(scene, cloud, self._ego_info)
        yield (name := f"boxes/{stem}.json.gz"), encoding.json_gz(labels, name)
        yield (name := f"measurements/{stem}.json.gz"), encoding.json_gz(measurements, name)
