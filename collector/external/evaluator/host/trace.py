"""Records what the report's clips show: the actors around the ego, and the agent's first camera."""

from __future__ import annotations

import json
import os
from typing import Any

import cv2
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider

REACH_M = 50.0
MAX_PICTURE_WIDTH = 640
_KINDS = ("vehicle", "walker", "static")


class TraceWriter:
    """It reads the client's snapshot, and so neither ticks the world nor spawns anything."""

    def __init__(self, path: str, pictures: str, ticks_per_frame: int) -> None:
        self._path, self._pictures, self._ticks_per_frame = path, pictures, ticks_per_frame
        self._ticks = 0
        self._picture: Any = None

    def see(self, readings: dict[str, Any]) -> None:
        """Takes a copy, since agents draw on their input."""
        if self._ticks % self._ticks_per_frame:
            return
        pictures = (readings[name][1] for name in sorted(readings, key=_front_first))
        picture = next((each for each in pictures if getattr(each, "shape", ())[2:] == (4,)), None)
        if picture is not None:
            step = -(-picture.shape[1] // MAX_PICTURE_WIDTH)
            self._picture = picture[::step, ::step, :3].copy()

    def add(self, control: Any) -> None:
        number, between = divmod(self._ticks, self._ticks_per_frame)
        self._ticks += 1
        if between:
            return
        world, ego = CarlaDataProvider.get_world(), CarlaDataProvider.get_hero_actor()
        centre = ego.get_location()
        near = (each for each in world.get_actors() if each.get_location().distance(centre) < REACH_M)
        others = (_box(each.type_id.split(".")[0], each) for each in near if _is_drawn(each, ego))
        line = {
            "frame": world.get_snapshot().frame,
            "speed": round(ego.get_velocity().length(), 2),
            "control": [_finite(getattr(control, name, 0)) for name in ("steer", "throttle", "brake")],
            "actors": [_box("ego", ego), *others],
        }
        with open(self._path, "a") as file:
            file.write(json.dumps(line) + "\n")
        if self._picture is not None:
            os.makedirs(self._pictures, exist_ok=True)
            cv2.imwrite(os.path.join(self._pictures, f"{number}.jpg"), self._picture, [cv2.IMWRITE_JPEG_QUALITY, 75])


def _front_first(sensor_id: object) -> tuple[bool, int, str]:
    """`CAM_FRONT` comes before `CAM_FRONT_LEFT`, and both before `CAM_BACK`."""
    name = str(sensor_id)
    return not any(word in name.lower() for word in ("front", "center", "rgb")), len(name), name


def _is_drawn(actor: Any, ego: Any) -> bool:
    return bool(actor.id != ego.id and actor.type_id.startswith(_KINDS))


def _finite(value: float) -> float:
    return round(value, 2) if abs(value) < 1e9 else 0.0


def _box(kind: str, actor: Any) -> list[Any]:
    pose, extent = actor.get_transform(), actor.bounding_box.extent
    return [kind, *map(_finite, (pose.location.x, pose.location.y, pose.rotation.yaw, extent.x, extent.y))]
