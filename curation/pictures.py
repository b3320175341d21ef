"""Pictures made small enough for a model, a task or a page."""

import cv2
import numpy as np

from routestore.frames.decoding import Pixels


def narrowed(pixels: Pixels, max_width: int) -> Pixels:
    if pixels.shape[1] <= max_width:
        return pixels
    size = max_width, max(1, round(pixels.shape[0] * max_width / pixels.shape[1]))
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)
