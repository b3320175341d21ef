"""Colours, lines and text on a picture. Colours are red, green and blue."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from routestore.display.text import printable
from routestore.frames.decoding import Pixels

Colour = tuple[int, int, int]

BACKGROUND = (18, 20, 24)
PANEL = (30, 33, 39)
GREY = (125, 130, 140)
DARK_GREY = (62, 66, 75)
WHITE = (240, 240, 240)
RED = (255, 60, 60)
ORANGE = (255, 150, 20)
YELLOW = (250, 225, 60)
GREEN = (70, 220, 110)
CYAN = (60, 220, 230)
BLUE = (100, 150, 255)
VIOLET = (190, 130, 255)
PINK = (255, 120, 200)

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_FRACTION_BITS = 3
_MAX_PX = 1e6  # OpenCV draws with 32-bit integers


def blank(width: int, height: int, colour: Colour = PANEL) -> Pixels:
    picture = np.empty((height, width, 3), np.uint8)
    cv2.rectangle(picture, (0, 0), (width, height), colour, cv2.FILLED)
    return picture


def _fixed_point(points: ArrayLike) -> cv2.typing.MatLike:
    return np.asarray(np.rint(np.clip(points, -_MAX_PX, _MAX_PX) * (1 << _FRACTION_BITS)), np.int32)


def lines(picture: Pixels, polylines: ArrayLike, colour: Colour, width: int = 1, *, closed: bool = False) -> None:
    """`polylines` holds lines of equally many points, in pixels."""
    cv2.polylines(picture, list(_fixed_point(polylines)), closed, colour, width, cv2.LINE_AA, _FRACTION_BITS)


def dots(picture: Pixels, points: ArrayLike, colour: Colour, radius: int, width: int = cv2.FILLED) -> None:
    for x, y in _fixed_point(points).tolist():
        cv2.circle(picture, (x, y), radius << _FRACTION_BITS, colour, width, cv2.LINE_AA, _FRACTION_BITS)


def text(
    picture: Pixels,
    words: str,
    at: Sequence[float],
    colour: Colour = WHITE,
    *,
    scale: float = 0.5,
    on: Colour | None = None,
    max_width: int | None = None,
) -> int:
    """`at` is the left end of the baseline. Returns the x at which the text ends; a long one is cut."""
    words = printable(words[:200]).encode("ascii", "replace").decode()
    x, y = round(at[0]), round(at[1])
    room = max_width or picture.shape[1] - x - 4
    (width, height), _ = cv2.getTextSize(words, _FONT, scale, 1)
    if width > room:
        words = words[: max(0, len(words) * room // width - 3)] + "..."
        (width, height), _ = cv2.getTextSize(words, _FONT, scale, 1)
    if on:
        cv2.rectangle(picture, (x - 4, y - height - 3), (x + width + 4, y + 5), on, cv2.FILLED)
    cv2.putText(picture, words, (x, y), _FONT, scale, colour, 1, cv2.LINE_AA)
    return x + width
