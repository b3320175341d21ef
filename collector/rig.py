"""Records a drive: the sensors on the ego, and every stream of a route's folder."""

import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

import carla

from collector import boxes, encoding, lidar, sensors
from collector.birds_eye import BirdsEye
from collector.census import Census, Scene
from collector.ego_info import EgoInfo
from collector.sensors import LIDAR, SAVE_EVERY, SHIFTED, SensorError, Shift
from collector.settings import CollectorSettings
from collector.writer import Files, Writer

__all__ = ["Rig", "SensorError"]

_WARM_UP_TICKS = 4  # two readings, from a GPU that may be two frames behind
_BIRDS_EYE = ("bev_semantics", "bev_semantics" + SHIFTED)
_CADENCE_REMEDY = " This server may not keep to sensor_tick: set collector.render_every_tick = true."


class Rig:
    """Tick until a frame is `ready`, `save` that one and every fifth after it, then `finish`."""

    def __init__(
        self, world: carla.World, ego: carla.Vehicle, settings: CollectorSettings, out: Path, rng: random.Random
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

        self._census = Census(world, ego)
        town = world.get_map()
        self._ego_info = EgoInfo(town)
        self._birds_eye = BirdsEye(town)
        self._inbox = sensors.Inbox(mounts, "" if self._every_tick else _CADENCE_REMEDY)
        self._sensors = sensors.attach(world, ego, mounts, self._inbox)
        self._warm_at: int = world.get_snapshot().frame + (_WARM_UP_TICKS if self._every_tick else 2 * SAVE_EVERY + 1)
        self._frames = 0
        self._writer = Writer(out)

    def ready(self, frame: int) -> bool:
        """Whether recording can begin on this simulation frame. Cameras that skip ticks choose their own phase."""
        if frame < self._warm_at or not self._inbox.flowing():
            return False
        return self._every_tick or frame % SAVE_EVERY == self._inbox.phase(list(self._cameras))

    def save(self, snapshot: carla.WorldSnapshot, measurements: encoding.Record, affecting: set[int]) -> None:
        """Queues the tick that has just run. `measurements` must not be changed afterwards.

        `affecting` holds the ids of the lights and stop signs that govern the ego's path. Raises what went wrong with
        an earlier frame: SensorError, OSError, or ValueError for a label that is not finite.
        """
        frame = snapshot.frame
        readings = [(stream, frame) for stream in self._cameras]
        if self._set.lidar:
            readings += (LIDAR, frame - 1), (LIDAR, frame)
        self._inbox.claim(frame, readings)
        scene = self._census.take(snapshot, affecting)
        self._writer.submit(partial(self._files, f"{self._frames:04}", frame, scene, measurements))
        self._frames += 1

    def finish(self) -> int:
        """Waits for the writes and removes the sensors, also after an error. Returns the number of frames."""
        self._inbox.close()
        try:
            self._writer.close()
        finally:
            while self._sensors:
                sensor = self._sensors.pop()
                sensor.stop()
                sensor.destroy()
        return self._frames

    def _files(self, stem: str, frame: int, scene: Scene, measurements: encoding.Record) -> Files:
        for stream, (extension, encode) in self._cameras.items():
            yield f"{stream}/{stem}.{extension}", encode(self._inbox.take(stream, frame))
        cloud = None
        if self._set.lidar:
            cloud = lidar.merge([self._inbox.take(LIDAR, half) for half in (frame, frame - 1)], scene.ego.transform)
            yield f"{LIDAR}/{stem}.laz", lidar.laz(cloud)
        if self._set.birds_eye:
            views = self._birds_eye.draw(scene, [Shift(0.0, 0.0), self.augmentation])
            for stream, view in zip(_BIRDS_EYE, views, strict=True):
                yield f"{stream}/{stem}.png", encoding.png(view)
        labels = boxes.label(scene, cloud, self._ego_info)
        yield (name := f"boxes/{stem}.json.gz"), encoding.json_gz(labels, name)
        yield (name := f"measurements/{stem}.json.gz"), encoding.json_gz(measurements, name)
