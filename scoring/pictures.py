"""Checks that a camera shows a scene, and goes on showing it."""

import numpy as np
import xxhash

from routestore.frames.decoding import Pixels

FAULTS = {
    "black_frames": "the picture is black",
    "white_frames": "the picture is burnt out",
    "blank_frames": "the picture is one flat colour",
    "noise_frames": "the picture is noise",
    "frozen_frames": "an earlier picture is repeated while the car moves",
}
STILL_FRAMES = 8


def _empty_picture_fault(grey: Pixels) -> str | None:
    """The darkest night and the thickest fog keep some contrast, so this asks for contrast, not for brightness."""
    darkest, brightest = int(grey.min()), int(grey.max())
    if brightest - darkest < 4:
        if brightest < 16:
            return "black_frames"
        return "white_frames" if darkest > 240 else "blank_frames"
    if np.count_nonzero(grey >= 250) > 0.9 * grey.size:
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
        if kind := _empty_picture_fault(grey):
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
