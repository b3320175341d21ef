"""Records a drive: the sensors on the ego, and every stream of a route's folder."""

import random
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import carla

from collector.capture import boxes, encoding, lidar, sensors
from collector.capture.birds_eye import BirdsEye
from collector.capture.ego_info import EgoInfoReader
from collector.capture.picture_numbers import PictureNumbers
from collector.capture.sensors import MAX_LATE_TICKS, SensorError
from collector.capture.surroundings import Surroundings, SurroundingsReader
from collector.capture.writer import Files, FrameWriter
from collector.navigation.stop_lines import TownSignals
from collector.settings import CollectorSettings
from collector.world.actors import ActorTracker
from routestore.frames.clock import TICKS_PER_FRAME
from routestore.frames.labels import Measurement
from routestore.frames.presets import PRESETS
from routestore.frames.rig import NO_SHIFT
from routestore.frames.streams import BOXES, MEASUREMENTS, StreamKind

__all__ = ["Rig", "SensorError"]

AdvanceTick = Callable[[], carla.WorldSnapshot]

_ON_ITS_WAY_S = 0.05  # the usual time from a tick to its pictures
_FIRST_READINGS_S = 1.0
_CONNECT_S = 0.05  # for the sensors to connect; one that misses its first tick costs a long wait
_HELD_BACK_S = 2.0  # a picture that takes longer is taken to come only with a later tick
_LAST_READINGS_S = 0.3  # all of it is spent on a server that sends its last pictures only with further ticks
_READER_IDLE_S = 0.005  # after a callback, for the client's thread to go back to waiting
_WARM_UP_TICKS = 4  # two readings, from a GPU that may be two frames behind
_CADENCE_REMEDY = " This server may not keep to sensor_tick: set collector.render_every_tick = true."


class Rig:
    """`warm_up`, `save` that tick and then one in every frame, `finish`. Call `before_tick` before each tick."""

    def __init__(
        self,
        world: carla.World,
        actors: ActorTracker,
        signals: TownSignals,
        settings: CollectorSettings,
        out: Path,
        rng: random.Random,
    ) -> None:
        self._set = PRESETS[settings.sensors]
        self._every_tick = settings.render_every_tick
        self.augmentation = sensors.draw_shift(self._set, rng)
        specs = sensors.specs(self._set, self.augmentation, render_every_tick=self._every_tick)
        self._encoders: dict[StreamKind, Callable[[carla.Image], memoryview]] = {
            "rgb": partial(encoding.jpeg, quality=settings.jpeg_quality),
            "semantics": encoding.semantics_png,
            "depth": encoding.depth_png,
        }
        self._cameras = {camera.stream.name: camera.stream for camera in self._set.cameras}
        for stream in self._set.streams:
            (out / stream.name).mkdir(parents=True, exist_ok=True)

        town = world.get_map()
        self._surroundings = SurroundingsReader(actors, signals)
        self._ego_info = EgoInfoReader(town)
        self._birds_eye = BirdsEye(town)
        self._remedy = "" if self._every_tick else _CADENCE_REMEDY
        self._readings = sensors.SensorBuffer(specs, self._remedy)
        self._period = 1 if self._every_tick else TICKS_PER_FRAME
        first_frame = world.get_snapshot().frame + 1
        self._numbers = PictureNumbers(self._cameras, first_frame, self._period, waits=settings.wait_for_pictures)
        self._sensors = sensors.attach(world, actors.ego.actor, specs, self._deliver)
        self._ego_id = actors.ego.id
        self._warmed = self._previous = world.get_snapshot()
        self._saved_frame = self._frames = 0
        self._writer = FrameWriter(out)

    def _deliver(self, stream: str, reading: Any) -> None:
        self._readings.deliver(stream, reading)
        if stream in self._cameras:
            self._numbers.deliver(stream, reading.frame)

    def warm_up(self, tick: AdvanceTick) -> carla.WorldSnapshot:
        """Ticks until recording can begin, and returns that frame."""
        if self._numbers.waits:
            time.sleep(_CONNECT_S)
        self._run(tick, _WARM_UP_TICKS if self._every_tick else 2 * TICKS_PER_FRAME + 1)
        for wait_s in (_FIRST_READINGS_S, *[_ON_ITS_WAY_S] * MAX_LATE_TICKS):
            if not self._readings.silent(wait_s):
                break
            self._run(tick, 1)
        if silent := self._readings.silent(sensors.LATE_S):
            raise SensorError(f"The server sends no readings for {', '.join(silent)}.{self._remedy}")
        if self._numbers.waits:
            self._catch_up(tick)
        elif not self._every_tick:  # cameras that skip ticks choose their own phase
            self._run(tick, (self._readings.phase(list(self._cameras)) - self._warmed.frame) % TICKS_PER_FRAME)
        return self._warmed

    def _catch_up(self, tick: AdvanceTick) -> None:
        """Ticks on to a rendered tick at which all earlier pictures have arrived."""
        numbers = self._numbers
        numbers.assume_start()
        self._run(tick, numbers.ticks_to_picture(self._warmed.frame))
        numbers.confirm_start(self._warmed.frame)
        self._run(tick, numbers.ticks_to_picture(self._warmed.frame))
        numbers.wait(self._warmed.frame, _HELD_BACK_S)
        self._run(tick, self._period)

    def _run(self, tick: AdvanceTick, count: int) -> None:
        for _ in range(count):
            self._previous, self._warmed = self._warmed, tick()

    def before_tick(self, snapshot: carla.WorldSnapshot) -> None:
        """`snapshot` is the tick that has just run. This may wait for its pictures, so call it last."""
        self._previous = snapshot
        if self._numbers.waits and (snapshot.frame - self._saved_frame) % TICKS_PER_FRAME in (0, TICKS_PER_FRAME - 1):
            self._numbers.wait(snapshot.frame, sensors.LATE_S)

    def save(
        self,
        snapshot: carla.WorldSnapshot,
        measurement: Measurement | None,
        affecting: set[int],
        causes: Collection[int] = (),
    ) -> None:
        """Queues the tick that has just run. Without a `measurement`, that stream gets no file.

        `affecting` holds the ids of the lights and stop signs that govern the ego's path, and `causes` those of
        whatever the expert slows for. Raises what went wrong with an earlier frame: SensorError, OSError, or
        ValueError for a label that is not finite.
        """
        frame = self._saved_frame = snapshot.frame
        readings = [(stream, frame) for stream in self._cameras]
        for sensor in self._set.lidars:
            readings += (sensor.stream.name, frame - 1), (sensor.stream.name, frame)
        self._readings.claim(frame, readings)
        scene = self._surroundings.read(snapshot, affecting, causes)
        pose_before = self._previous.find(self._ego_id).get_transform()
        self._writer.submit(partial(self._files, self._frames, frame, scene, pose_before, measurement))
        self._frames += 1

    def finish(self, snapshot: carla.WorldSnapshot, tick: AdvanceTick) -> int:
        """Waits for the writes and removes the sensors, also after an error. Returns the number of frames.

        `snapshot` is the last tick of the drive. A server may send the last pictures only as further ticks run.
        """
        for _ in range(MAX_LATE_TICKS):
            self.before_tick(snapshot)
            if self._readings.has_all_claimed(_ON_ITS_WAY_S) and self._numbers.can_check(self._saved_frame):
                break
            snapshot = tick()
        self._readings.close()
        try:
            self._writer.close()
        finally:
            self._remove_sensors(snapshot.frame)
        return self._frames

    def _remove_sensors(self, last_frame: int) -> None:
        # `stop` closes a sensor's socket with no lock against the client's thread that reads it. In the middle of a
        # reading, that thread goes on with a descriptor that is closed or already reused, and the process can abort.
        self._readings.wait_until_idle(last_frame, _LAST_READINGS_S)
        time.sleep(_READER_IDLE_S)
        while self._sensors:
            sensor = self._sensors.pop()
            sensor.stop()
            sensor.destroy()

    def _files(
        self, index: int, frame: int, scene: Surroundings, pose_before: carla.Transform, measurement: Measurement | None
    ) -> Files:
        """`index` numbers the files, and `frame` is the simulator's number for their tick."""
        for stream in self._cameras.values():
            picture = self._readings.take(stream.name, frame)
            self._numbers.check(stream.name, frame)
            yield stream.file(index), self._encoders[stream.kind](picture)
        cloud = None
        for sensor in self._set.lidars:
            poses = {frame: scene.ego.transform, frame - 1: pose_before}
            halves = [(self._readings.take(sensor.stream.name, half), pose) for half, pose in poses.items()]
            cloud = lidar.merge(halves, scene.ego.transform, sensor.mount)
            yield sensor.stream.file(index), lidar.laz(cloud)
        if streams := self._set.birds_eye_streams:
            shifts = [self.augmentation if stream.augmented else NO_SHIFT for stream in streams]
            for stream, view in zip(streams, self._birds_eye.draw(scene, shifts), strict=True):
                yield stream.file(index), encoding.png(view)
        yield BOXES.file(index), encoding.json_gz(boxes.label(scene, cloud, self._ego_info), BOXES.file(index))
        if measurement:
            yield MEASUREMENTS.file(index), encoding.json_gz(measurement, MEASUREMENTS.file(index))
