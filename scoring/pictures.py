"""Checks that a camera shows a scene, and goes on showing it."""

import math

import numpy as np
import xxhash
from numpy.typing import NDArray

from routestore.frames.decoding import Pixels
from routestore.frames.rig import RigCamera
from routestore.previews import GREY_LEVELS, PicturePreview

FAULTS = {
    "black_frames": "the picture is black",
    "white_frames": "the picture is burnt out",
    "blank_frames": "the picture is one flat colour",
    "noise_frames": "the picture is noise",
    "frozen_frames": "an earlier picture is repeated while the car moves",
}
STILL_FRAMES = 8
_MIN_CONTRAST, _WHITE = 4, 250  # grey levels


def looks_along_road(camera: RigCamera) -> bool:
    """Such a camera always has a scene before it, which changes as the car moves. Another may face a plain wall."""
    is_ahead_or_back = abs(math.remainder(camera.yaw, 180)) <= 30 and abs(camera.pitch) <= 15 and camera.z >= 1
    return is_ahead_or_back and camera.fov_deg >= 60 and camera.width >= 256 and camera.height >= camera.width / 4


def sees_horizon(camera: RigCamera) -> bool:
    """One that sees only the sky, or only the road, may show the same flat colour for a whole route."""
    half_deg = math.degrees(math.atan(min(camera.width, camera.height) / 2 / camera.focal_px))
    return abs(camera.pitch) < half_deg - 5 and min(camera.width, camera.height) >= 64


def _is_mostly(mask: NDArray[np.bool_]) -> bool:
    return bool(np.count_nonzero(mask) > 0.9 * mask.size)


def is_nearly_empty(preview: PicturePreview) -> bool:
    """Whether the picture's file may be empty, even if its preview is not."""
    return int(np.ptp(preview.grey)) < _MIN_CONTRAST + 2 * GREY_LEVELS or _is_mostly(
        preview.grey >= _WHITE - GREY_LEVELS
    )


def empty_picture_fault(grey: Pixels) -> str | None:
    """The darkest night and the thickest fog keep some contrast, so this asks for contrast, not for brightness."""
    darkest, brightest = int(grey.min()), int(grey.max())
    if brightest - darkest < _MIN_CONTRAST:
        if brightest < 16:
            return "black_frames"
        return "white_frames" if darkest > 240 else "blank_frames"
    if _is_mostly(grey >= _WHITE):
        return "white_frames"
    if grey.size >= 512:
        # In any scene, neighbouring blocks are alike. In noise, their squared difference is twice the variance.
        # That also holds for a few lamps in the dark, but there most neighbours are equal.
        levels = grey.astype(np.float32)
        across = (levels[:, 1:] - levels[:, :-1]).ravel()
        if float(across @ across) / across.size > 1.6 * float(levels.var()) and np.median(np.abs(across)) >= 2:
            return "noise_frames"
    return None


class PictureChecker:
    """Takes one camera's pictures in order, and keeps only the last."""

    def __init__(self) -> None:
        self._seen_moving: set[int] = set()
        self._last: Pixels | None = None
        self._still = 0

    def fault(self, data: bytes, grey: Pixels, *, moving: bool) -> str | None:
        """A key of FAULTS. Repeated pictures are no fault while the car stands still."""
        last, self._last = self._last, grey
        if kind := empty_picture_fault(grey):
            return kind
        if not moving:
            return None
        digest = xxhash.xxh3_64_intdigest(data)
        if digest in self._seen_moving:
            return "frozen_frames"
        self._seen_moving.add(digest)
        # A stuck camera may still add grain, so that no two files are equal.
        alike = last is not None and last.shape == grey.shape and np.abs(grey.astype(np.int16) - last).max() <= 2
        self._still = self._still + 1 if alike else 0
        return "frozen_frames" if self._still >= STILL_FRAMES else None
