"""The everyday word for a paint.

It goes by hue. The nearest CSS colour in RGB, which SimLingo's agent takes, calls most blue and green cars teal.
"""

import colorsys
from collections.abc import Sequence

_GREY_CHROMA = 0.08  # the most by which the channels of a grey differ
_GREY_SATURATION = 0.2
_GREYS = ((0.22, "black"), (0.6, "gray"), (0.82, "silver"), (1.0, "white"))  # up to this brightness
_DARK = 0.45
# Up to this hue in degrees: the name, and that of a dark shade.
_HUES = (
    (15, "red", "maroon"),
    (40, "orange", "brown"),
    (70, "yellow", "olive"),
    (165, "green", "dark green"),
    (190, "teal", "teal"),
    (260, "blue", "dark blue"),
    (335, "purple", "purple"),
    (360, "red", "maroon"),
)


def colour_name(rgb: Sequence[int]) -> str:
    """Each channel is from 0 to 255."""
    hue, saturation, brightness = colorsys.rgb_to_hsv(*(min(max(channel / 255, 0), 1) for channel in rgb[:3]))
    if saturation < _GREY_SATURATION or saturation * brightness < _GREY_CHROMA:
        return next(name for limit, name in _GREYS if brightness <= limit)
    return next(dark if brightness < _DARK else name for limit, name, dark in _HUES if 360 * hue <= limit)
