"""Turns a camera's message into pixels, and pixels into a file."""

import math
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import simplejpeg
from isal import isal_zlib
from numpy.typing import NDArray

from routestore.frames.decoding import MAX_PIXELS

Pixels = NDArray[Any]  # grey, BGR or BGRA, in the camera's own type of number

QUALITY = 95
_JPEG, _PNG = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7]")  # in coded data, FF is followed only by 00 or a restart marker
_FRAME_STARTS, _QUANTISATION, _SCAN, _END = (0xC0, 0xC1, 0xC2), 0xDB, 0xDA, 0xD9
_CORNER_ROWS, _CORNER_COLUMNS, _CORNER_BYTES = 8, 128, 1 << 12
_DEPTH_HEADER = struct.Struct("<iff")  # of compressedDepth: a format, and two numbers that undo its quantisation
_ZLIB_HEAD = b"\x78\x01"
# Of a stored block of deflate: whether it is the last, its length, and that length inverted.
_BLOCK_HEAD = struct.Struct("<?HH")
_MAX_STORED_WIDTH = 0xFFFE // 3  # a wider row does not fit into one block
# ROS names a Bayer pattern by its first two rows, and OpenCV by the second and third.
_COLOURS: dict[str, tuple[int, int | None]] = {
    "mono": (1, None),
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, None),
    "rgba": (4, cv2.COLOR_RGBA2BGRA),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR),
}
_LAYOUTS: dict[str, tuple[str, int, int | None]] = {
    **{f"{name}{bits}": (f"u{bits // 8}", *layout) for name, layout in _COLOURS.items() for bits in (8, 16)},
    **{
        f"{name}c{channels}": (kind, channels, None)
        for name, kind in {"8u": "u1", "16u": "u2", "16s": "i2", "32s": "i4", "32f": "f4", "64f": "f8"}.items()
        for channels in (1, 3, 4)
    },
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, cv2.COLOR_YUV2BGR_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, cv2.COLOR_YUV2BGR_YUY2)),
}


def is_raw(message: Any) -> bool:
    return hasattr(message, "step")


def raw(message: Any) -> tuple[Pixels, int | None]:
    """A view of the message's bytes, and OpenCV's conversion from there to BGR."""
    kind, channels, conversion = _LAYOUTS[message.encoding.lower()]
    item = np.dtype((">" if getattr(message, "is_bigendian", False) else "<") + kind)
    shape, strides = (message.height, message.width, channels), (message.step, channels * item.itemsize, item.itemsize)
    if not 0 < message.height * message.width <= MAX_PIXELS or message.step < message.width * strides[1]:
        raise ValueError("impossible size")
    return np.ndarray(shape, item, message.data, strides=strides).astype(kind, copy=False), conversion


def is_jpeg(message: Any) -> bool:
    if is_raw(message) or bytes(message.data[:2]) != _JPEG:
        return False
    if math.prod(simplejpeg.decode_jpeg_header(message.data)[:2]) > MAX_PIXELS:
        raise ValueError("impossible size")
    return True


def _png(message: Any) -> Pixels:
    start = bytes(message.data[:32]).index(_PNG)
    data = np.frombuffer(message.data, np.uint8)[start:]
    if math.prod(data[16:24].view(">u4").tolist()) > MAX_PIXELS:
        raise ValueError("impossible size")
    found = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
    if found is None:
        raise ValueError("no PNG")
    if start == _DEPTH_HEADER.size and message.format.startswith("32FC1"):  # it holds the inverse of the depth
        _, scale, offset = _DEPTH_HEADER.unpack_from(message.data)
        return np.where(found > 0, scale / (found - offset), np.nan).astype(np.float32)
    return found


def decode(message: Any) -> Pixels:
    """It may be a view of the message."""
    if is_jpeg(message):
        return np.asarray(simplejpeg.decode_jpeg(message.data, "BGR"))
    if not is_raw(message):
        return _png(message)
    pixels, conversion = raw(message)
    if conversion is not None:
        return cv2.cvtColor(pixels, conversion)
    return pixels[:, :, 0] if pixels.shape[2] == 1 else pixels


def as_bgr(pixels: Pixels) -> Pixels:
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if pixels.ndim == 2 else np.ascontiguousarray(pixels[:, :, :3])


def _png_chunk(name: bytes, *parts: Any) -> list[Any]:
    checksum = 0
    for part in (name, *parts):
        checksum = isal_zlib.crc32(part, checksum)
    return [sum(map(len, parts)).to_bytes(4, "big"), name, *parts, checksum.to_bytes(4, "big")]


def _stored_png(pixels: Pixels) -> list[Any]:
    """An uncompressed PNG. The fastest deflate takes 20 times as long, and only halves a camera's colour picture.

    Each row is one stored block of deflate, so the pixels are copied once, straight to their place in the file.
    """
    height, width = pixels.shape[:2]
    length, head = 1 + 3 * width, _BLOCK_HEAD.size  # a row starts with its filter, which is 0 for none
    blocks = np.empty((height, head + length), np.uint8)
    blocks[:, : head + 1] = list(_BLOCK_HEAD.pack(False, length, length ^ 0xFFFF) + b"\0")
    blocks[-1, 0] = True
    cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, blocks[:, head + 1 :].reshape(pixels.shape))
    adler = 1
    for row in blocks[:, head:]:
        adler = isal_zlib.adler32(row, adler)
    return [
        _PNG,
        *_png_chunk(b"IHDR", struct.pack(">IIBB3x", width, height, 8, 2)),
        *_png_chunk(b"IDAT", _ZLIB_HEAD, blocks.ravel().data, adler.to_bytes(4, "big")),
        *_png_chunk(b"IEND"),
    ]


def encode(pixels: Pixels, *, lossy: bool) -> tuple[str, Sequence[Any]]:
    """The suffix of a file, and its bytes in parts."""
    if lossy:
        return "jpg", [simplejpeg.encode_jpeg(pixels, QUALITY, "BGR")]
    if pixels.dtype not in (np.uint8, np.uint16):
        return "tiff", [cv2.imencode(".tiff", pixels, (cv2.IMWRITE_TIFF_COMPRESSION, 1))[1]]
    if pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) and pixels.shape[1] <= _MAX_STORED_WIDTH:
        return "png", _stored_png(pixels)
    return "png", [cv2.imencode(".png", pixels)[1]]


def _segments(jpeg: bytes | memoryview) -> Iterator[tuple[int, int, int]]:
    """Marker, start and end of each segment. The coded data of a scan follows its segment, and is skipped."""
    position = len(_JPEG)
    while (marker := jpeg[position + 1]) != _END:
        if marker == 0xFF:
            position += 1
            continue
        end = position + 2 + int.from_bytes(jpeg[position + 2 : position + 4], "big")
        yield marker, position, end
        position = end
        if marker == _SCAN:
            if not (following := _MARKER.search(jpeg, end)):
                raise ValueError("no end")
            position = following.start()
            yield marker, end, position


def without_metadata(jpeg: bytes) -> bytes:
    """The same coded picture without EXIF, XMP, comments, thumbnails, and whatever follows its end."""
    adobe = (0xEE, 16)  # this segment tells the colour space
    kept = (
        jpeg[start:end] for marker, start, end in _segments(jpeg) if marker < 0xE0 or (marker, end - start) == adobe
    )
    return b"".join((_JPEG, *kept, b"\xff\xd9"))


def jpeg_summary(jpeg: memoryview) -> tuple[bytes, int, float]:
    """What is cheap to read from a JPEG: its quantisation, its size without padding, and the grey of a corner."""
    tables, size_at, end = b"", 0, 0
    for marker, start, end in _segments(jpeg):
        if marker == _QUANTISATION:
            tables += jpeg[start:end]
        elif marker in _FRAME_STARTS:
            size_at = start + 5
        elif marker == _SCAN:
            break
    # With a smaller size in its header, the first blocks are a whole picture.
    corner = bytearray(jpeg[: end + _CORNER_BYTES]) + b"\xff\xd9"
    struct.pack_into(">HH", corner, size_at, _CORNER_ROWS, _CORNER_COLUMNS)
    grey = simplejpeg.decode_jpeg(corner, "GRAY", fastdct=True, min_height=1, min_width=1, strict=False)
    size = len(jpeg) if bytes(jpeg[-2:]) == b"\xff\xd9" else bytes(jpeg).rfind(b"\xff\xd9")
    return tables, size - end, cv2.mean(grey)[0]
