"""The PNG that each log's `map` row names: roads and sidewalks in white, with the origin at the bottom left."""

import math
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import shapely
from isal import isal_zlib

PIXELS_PER_M = 10
MAX_PIXELS = 1 << 31  # the devkit holds the whole picture in memory, at a byte a pixel
_STRIP_PIXELS = 1 << 22
_FRACTION_BITS = 3


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(surfaces: Sequence[Any]) -> bytes:
    """One black pixel if it would exceed MAX_PIXELS. It is drawn in strips, which no library's encoder takes."""
    width = height = 1
    if surfaces:
        width, height = (math.ceil(PIXELS_PER_M * end) + 1 for end in shapely.total_bounds(surfaces)[2:])
    if width * height > MAX_PIXELS:
        return png([])
    in_pixels = shapely.transform(surfaces, lambda points: points * (PIXELS_PER_M, -PIXELS_PER_M) + (0, height))
    _, tops, _, bottoms = shapely.bounds(in_pixels).reshape(-1, 4).T
    packer, packed, rows = isal_zlib.compressobj(1), [], max(1, _STRIP_PIXELS // width)
    for top in range(0, height, rows):
        strip = np.zeros((min(rows, height - top), 1 + width), np.uint8)  # each row opens with its filter, 0
        for shape in in_pixels[(tops < top + rows) & (bottoms >= top - 1)]:
            rings = (np.array(ring.coords) + np.array((1, -top)) for ring in (shape.exterior, *shape.interiors))
            outlines = [np.rint(ring * 2**_FRACTION_BITS).astype(np.int32) for ring in rings]
            cv2.fillPoly(strip, outlines, (255,), shift=_FRACTION_BITS)
        strip[:, 0] = 0
        packed.append(packer.compress(strip.data.cast("B")))
    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)  # 8 bits of grey
    chunks = ((b"IHDR", header), (b"IDAT", b"".join(packed) + packer.flush()), (b"IEND", b""))
    return b"\x89PNG\r\n\x1a\n" + b"".join(_chunk(kind, data) for kind, data in chunks)
