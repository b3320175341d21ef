"""Fog, glare and lidar drop-out on recorded sensor data. Every file that comes out says that it is synthetic."""

import io
import math
from functools import cached_property

import cv2
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from curation.label.settings import EnrichSettings
from routestore.frames.decoding import Pixels
from routestore.frames.presets import FRONT_CAMERA
from routestore.frames.rig import RigCamera
from routestore.frames.streams import DEPTH_RANGE_M

MARK = "SYNTHETIC routewarden"
Plane = NDArray[np.float32]
_FAR_M = 120.0
_CONTRAST_LEFT = 0.05  # at the meteorological optical range


class Effects(Struct, frozen=True, dict=True, omit_defaults=True):
    fog_visibility_m: float | None = None
    glare: tuple[float, float, float] | None = None  # x and y as shares of the picture, and strength
    dropout_share: float | None = None
    dropout_sector_deg: tuple[float, float] | None = None  # bearing and width of a wedge that is lost whole

    @property
    def names(self) -> list[str]:
        given = {"fog": self.fog_visibility_m, "glare": self.glare, "lidar drop-out": self.dropout_share}
        return [name for name, value in given.items() if value]

    @cached_property
    def _glow(self) -> Plane:
        assert self.glare
        x, y, strength = self.glare
        away = np.hypot(np.linspace(0, 2, 128)[None, :] - 2 * x, np.linspace(0, 1, 64)[:, None] - y)
        glow = strength * (np.exp(-((away / 0.18) ** 2)) + 0.55 * np.exp(-away / 0.6))
        return np.asarray(glow.clip(0, 1), np.float32)

    def on_picture(self, pixels: Pixels, depth_m: Plane | None, camera: RigCamera | None = None) -> bytes:
        """A JPEG. Without a depth picture, the fog takes all below the horizon for level road."""
        height = pixels.shape[0]
        shown: cv2.typing.MatLike = pixels
        if self.fog_visibility_m:
            away_m = _ground_m(height, camera or FRONT_CAMERA) if depth_m is None else depth_m
            through = np.exp(math.log(_CONTRAST_LEFT) / self.fog_visibility_m * away_m)
            airlight = min(1.15 * float(pixels[: height // 2 + 1 : 4, ::4].mean()) + 10, 225)  # so dark at night
            shown = _blended(shown, 1 - through, (airlight,) * 3)
        if self.glare:
            shown = _blended(shown, self._glow, (235, 250, 255))
        return marked(cv2.imencode(".jpg", shown, (cv2.IMWRITE_JPEG_QUALITY, 92))[1].tobytes())

    def on_lidar(self, data: bytes, rng: np.random.Generator) -> bytes:
        """A LAZ file. Fog takes far points first, since a beam crosses it twice."""
        import laspy

        cloud = laspy.read(io.BytesIO(data), laz_backend=laspy.LazBackend.Lazrs)
        flat = np.asarray(cloud.x) + 1j * np.asarray(cloud.y)
        chance = np.full(len(flat), 1 - (self.dropout_share or 0.0))
        if self.fog_visibility_m:
            chance *= np.minimum(10 * np.exp(2 * math.log(_CONTRAST_LEFT) / self.fog_visibility_m * np.abs(flat)), 1)
        if self.dropout_sector_deg:
            bearing, width = np.radians(self.dropout_sector_deg)
            chance[np.abs(np.angle(flat * np.exp(-1j * bearing))) < width / 2] = 0
        cloud.points = cloud.points[rng.random(len(flat)) < chance]
        cloud.header.system_identifier = MARK
        file = io.BytesIO()
        cloud.write(file, do_compress=True, laz_backend=laspy.LazBackend.Lazrs)
        return file.getvalue()


def marked(jpeg: bytes) -> bytes:
    """Adds our mark as a JPEG comment. It goes after the first segment, which readers expect to be JFIF's."""
    at = 4 + int.from_bytes(jpeg[4:6], "big")
    return jpeg[:at] + b"\xff\xfe" + (len(MARK) + 2).to_bytes(2, "big") + MARK.encode() + jpeg[at:]


def fog_distances_m(depth_m: Plane, range_m: float) -> Plane:
    """What lies beyond a depth camera's range counts as far, and the sky as no farther."""
    return np.where(depth_m >= 0.999 * min(range_m, _FAR_M), np.float32(_FAR_M), depth_m)


def _ground_m(height: int, camera: RigCamera) -> Plane:
    """How far ahead each row of the picture meets level ground."""
    down = ((np.arange(height) + 0.5) / height - 0.5) * camera.height / camera.focal_px
    pitch = math.radians(camera.pitch)
    ground_m = max(camera.z, 0.0) / np.maximum(down * math.cos(pitch) - math.sin(pitch), 1e-6)
    return np.asarray(np.minimum(ground_m, DEPTH_RANGE_M)[:, None], np.float32)


def _blended(pixels: cv2.typing.MatLike, opacity: Plane, colour: tuple[float, ...]) -> cv2.typing.MatLike:
    size = pixels.shape[1], pixels.shape[0]
    through = cv2.resize(np.rint(255 * (1 - opacity)).astype(np.uint8), size)
    overlay = cv2.merge([cv2.convertScaleAbs(through, alpha=-level / 255, beta=level) for level in colour])
    return cv2.add(cv2.multiply(pixels, cv2.merge([through] * 3), scale=1 / 255), overlay)


def draw(settings: EnrichSettings, rng: np.random.Generator, *, pictures: bool, lidar: bool) -> Effects:
    """Draws random effects for the sensors that the clip has."""

    def between(low: float, high: float) -> float:
        return round(float(rng.uniform(low, high)), 2)

    fog, glare, dropout = rng.random(3) < (settings.fog_share, settings.glare_share, settings.dropout_share)
    return Effects(
        fog_visibility_m=between(60, 200) if fog and (pictures or lidar) else None,
        glare=(between(0.25, 0.75), between(0.25, 0.45), between(0.6, 1)) if glare and pictures else None,
        dropout_share=between(0.1, 0.5) if dropout and lidar else None,
        dropout_sector_deg=(between(-180, 180), between(10, 40)) if dropout and lidar else None,
    )
