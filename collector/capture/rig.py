"""Records a drive: the sensors on the ego, and every stream of a route's folder."""

import math
import random
import time
from collections.abc import Callable, Collection
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import carla
import numpy as np

from collector.capture import boxes, encoding, lidar, motion_sensors, sensors
from collector.capture.birds_eye import BirdsEye
from collector.capture.ego_info import EgoInfoReader
from collector.capture.encoding import Encoded
from collector.capture.picture_numbers import PictureNumbers
from collector.capture.sensors import MAX_LATE_TICKS, SensorError
from collector.capture.surroundings import Surroundings, SurroundingsReader
from collector.capture.visibility import Visibility
from collector.capture.writer import Content, Files, FrameWriter
from collector.navigation.stop_lines import TownSignals
from collector.settings import CollectorSettings
from collector.world.actors import ActorTracker
from collector.world.scenery import Scenery
from routestore import rig_file
from routestore.frames.decoding import Cloud
from routestore.frames.labels import Measurement
from routestore.frames.rig import NO_SHIFT, AnySensor, Rig, RigGnss, RigImu, RigLidar, RigRadar
from routestore.frames.streams import BOXES, MEASUREMENTS, FrameStream
from routestore.previews import PreviewWriter

__all__ = ["RigRecorder", "SensorError"]

PoseAt = Callable[[int], carla.Transform]  # the ego's, by the simulator's frame number
AdvanceTick = Callable[[], carla.WorldSnapshot]

_ON_ITS_WAY_S = 0.05  # the usual time from a tick to its pictures
_FIRST_READINGS_S = 1.0
_CONNECT_S = 0.05  # for the sensors to connect; one that misses its first tick costs a long wait
_HELD_BACK_S = 2.0  # a picture that takes longer is taken to come only with a later tick
_LAST_READINGS_S = 0.3  # all of it is spent on a server that sends its last pictures only with further ticks
_READER_IDLE_S = 0.005  # after a callback, for the client's thread to go back to waiting
_WARM_UP_TICKS = 4  # two readings, from a GPU that may be two frames behind
_POSES_BEFORE_FILE = 2  # an acceleration is worked out from three positions
_CADENCE_REMEDY = " This server may not keep to sensor_tick: set collector.render_every_tick = true."


class RigRecorder:
    """`warm_up`, `save` that tick and then one in every frame, `finish`. Call `before_tick` before each tick."""

    def __init__(
        self,
        world: carla.World,
        actors: ActorTracker,
        signals: TownSignals,
        settings: CollectorSettings,
        out: Path,
        rng: random.Random,
        *,
        rig: Rig | None = None,
        scenery: Scenery | None = None,
    ) -> None:
        """By default, `rig` is the one that the settings name."""
        rig = rig or rig_file.load(settings.sensors)
        self.augmentation = sensors.draw_shift(rig, rng)
        self.rig = rig = rig.shifted(self.augmentation)
        self._ticks_per_frame, self._jpeg_quality = rig.ticks_per_frame, settings.jpeg_quality
        self._cameras = {camera.name: camera for camera in rig.cameras}
        self._every_tick = settings.render_every_tick or rig.ticks_per_frame == 1 or not self._cameras
        self._ticks_in_file = {sensor.name: sensors.ticks_in_file(sensor, rig) for sensor in rig.sensors}
        for stream in rig.streams:
            (out / stream.name).mkdir(parents=True, exist_ok=True)

        town = world.get_map()
        self._surroundings = SurroundingsReader(actors, signals, scenery)
        self._ego_info = EgoInfoReader(town)
        self._birds_eye = BirdsEye(town)
        self._visibility = Visibility(rig)
        self._remedy = "" if self._every_tick else _CADENCE_REMEDY
        specs = sensors.specs(rig, render_every_tick=self._every_tick)
        self._readings = sensors.SensorBuffer(specs, self._remedy, self._ticks_in_file)
        self._period = 1 if self._every_tick else rig.ticks_per_frame
        first_frame, waits = world.get_snapshot().frame + 1, settings.wait_for_pictures and bool(self._cameras)
        self._numbers = PictureNumbers(self._cameras, first_frame, self._period, waits=waits)
        self._sensors = sensors.attach(world, actors.ego.actor, specs, self._deliver)
        self._ego_id = actors.ego.id
        self._warmed = world.get_snapshot()
        self._snapshots: dict[int, carla.WorldSnapshot] = {}  # of the last ticks, by frame
        self._max_ticks_in_file = max(self._ticks_in_file.values())
        self._saved_frame = self._frames = 0
        self._previews = PreviewWriter(out)
        self._writer = FrameWriter(out, math.ceil(MAX_LATE_TICKS / rig.ticks_per_frame))

    def _remember(self, snapshot: carla.WorldSnapshot) -> None:
        self._snapshots[snapshot.frame] = snapshot
        if len(self._snapshots) > self._max_ticks_in_file + _POSES_BEFORE_FILE:
            del self._snapshots[min(self._snapshots)]

    def _deliver(self, stream: str, reading: Any) -> None:
        self._readings.deliver(stream, reading)
        if stream in self._cameras:
            self._numbers.deliver(stream, reading.frame)

    def warm_up(self, tick: AdvanceTick) -> carla.WorldSnapshot:
        """Ticks until recording can begin, and returns that frame."""
        if self._numbers.waits:
            time.sleep(_CONNECT_S)
        self._run(tick, _WARM_UP_TICKS if self._every_tick else 2 * self._period + 1)
        for wait_s in (_FIRST_READINGS_S, *[_ON_ITS_WAY_S] * MAX_LATE_TICKS):
            if not self._readings.silent(wait_s):
                break
            self._run(tick, 1)
        if silent := self._readings.silent(sensors.LATE_S):
            raise SensorError(f"The server sends no readings for {', '.join(silent)}.{self._remedy}")
        self._run(tick, self._max_ticks_in_file - 2)  # each sensor has sent two readings
        if self._numbers.waits:
            self._catch_up(tick)
        elif not self._every_tick:  # cameras that skip ticks choose their own phase
            phase = self._readings.phase(list(self._cameras), self._period)
            self._run(tick, (phase - self._warmed.frame) % self._period)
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
            self._warmed = tick()
            self._remember(self._warmed)

    def before_tick(self, snapshot: carla.WorldSnapshot) -> None:
        """`snapshot` is the tick that has just run. This may wait for its pictures, so call it last."""
        self._remember(snapshot)
        since_saved = (snapshot.frame - self._saved_frame) % self._ticks_per_frame
        if self._numbers.waits and since_saved in (0, self._ticks_per_frame - 1):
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
        self._readings.claim(frame, [(name, tick) for name in self._ticks_in_file for tick in self._ticks(name, frame)])
        self._remember(snapshot)
        scene, snapshots = self._surroundings.read(snapshot, affecting, causes), dict(self._snapshots)

        def pose_at(tick: int) -> carla.Transform:
            return snapshots[tick].find(self._ego_id).get_transform()

        files = partial(self._files, self._frames, frame, scene, pose_at, measurement)
        self._writer.submit(files, partial(self._readings.has_reached, frame))
        self._frames += 1

    def relabel(self, index: int, measurement: Measurement) -> None:
        """Replaces the measurement of a frame that has been saved. The first one may still wait for its pictures."""
        file = MEASUREMENTS.file(index)
        self._writer.replace_at_close(file, encoding.json_gz(measurement, file))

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
            with closing(self._previews):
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

    def _ticks(self, sensor: str, frame: int) -> range:
        """Those whose readings go into this frame's file."""
        return range(frame + 1 - self._ticks_in_file[sensor], frame + 1)

    def _take(self, sensor: AnySensor, frame: int) -> dict[int, Any]:
        return {tick: self._readings.take(sensor.name, tick) for tick in self._ticks(sensor.name, frame)}

    def _files(
        self, index: int, frame: int, scene: Surroundings, pose_at: PoseAt, measurement: Measurement | None
    ) -> Files:
        """`index` numbers the files, and `frame` is the simulator's number for their tick.

        The labels come last, so a frame that has its measurement is whole.
        """
        for camera in self._cameras.values():
            image = self._readings.take(camera.name, frame)
            self._numbers.check(camera.name, frame)
            yield self._to_encode(camera.stream, index, partial(encoding.picture, image, camera, self._jpeg_quality))
        clouds, small = [], []
        for sensor in self.rig.sensors:
            file = sensor.stream.file(index)
            if isinstance(sensor, RigLidar):
                cloud, encode = self._sweep(sensor, frame, pose_at)
                clouds.append(cloud)
                yield self._to_encode(sensor.stream, index, encode)
            elif isinstance(sensor, RigRadar):
                small.append((file, motion_sensors.radar_npy(self._readings.take(sensor.name, frame))))
            elif isinstance(sensor, RigImu):
                readings = motion_sensors.imu_readings(sensor, self._take(sensor, frame), pose_at)
                small.append((file, encoding.json_gz(readings, file)))
            elif isinstance(sensor, RigGnss):
                small.append((file, encoding.json_gz(motion_sensors.gnss_readings(self._take(sensor, frame)), file)))
        if streams := self.rig.birds_eye_streams:
            shifts = [self.augmentation if stream.augmented else NO_SHIFT for stream in streams]
            for stream, view in zip(streams, self._birds_eye.draw(scene, shifts), strict=True):
                yield self._to_encode(stream, index, partial(encoding.png, view))
        labels = boxes.label(scene, np.hstack(clouds) if clouds else None, self._visibility, self._ego_info)
        small.append((BOXES.file(index), encoding.json_gz(labels, BOXES.file(index))))
        if measurement:
            small.append((MEASUREMENTS.file(index), encoding.json_gz(measurement, MEASUREMENTS.file(index))))
        yield from small

    def _to_encode(
        self, stream: FrameStream, index: int, encode: Callable[[], Encoded]
    ) -> tuple[str, Callable[[], Content]]:
        def content() -> Content:
            encoded = encode()
            self._previews.add(stream.name, encoded.content, encoded.preview)
            return encoded.content

        return stream.file(index), content

    def _sweep(self, sensor: RigLidar, frame: int, pose_at: PoseAt) -> tuple[Cloud, Callable[[], Encoded]]:
        """The points in the ego frame, and the encoder of their file."""
        pieces = [(piece, pose_at(tick)) for tick, piece in reversed(self._take(sensor, frame).items())]
        cloud = lidar.merge(pieces, pose_at(frame), sensor.mount)
        if not cloud.size and sensor.is_all_round:
            raise SensorError("The lidar sweep is empty.")
        details = None if sensor.xyz_only else lidar.point_details([piece for piece, _ in pieces])
        return cloud, partial(lidar.encode, cloud, details)
