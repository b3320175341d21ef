"""Measures, screens and writes the pictures of one camera."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pyarrow as pa
import simplejpeg

from curation.clean import pixels as codecs
from curation.clean import video
from curation.clean.media import MediaWriter
from curation.clean.pixels import Pixels
from curation.clean.privacy import allow_list
from curation.clean.privacy.screening import MisplacedBoxError, PictureScreener, blur
from curation.clean.settings import CleanSettings

_MEASURED_WIDTH = 320
_MIN_SIDE = 32
_MIN_GRADIENT = 0.2  # grey levels from one pixel to the next. With less, there are no edges to measure sharpness on
# A JPEG that turns dark or blurred gets smaller, or its camera changes the quantisation. So while the summary of a
# large JPEG stays within these limits, the last measurement is reused.
_MIN_LARGE_BYTES = 32 << 10
_MAX_SIZE_CHANGE = 0.08
_MAX_GREY_CHANGE = 0.15
_MAX_REUSE_NS = 10**9
_MIN_SIZE_JUMP = 0.25  # a picture whose size changes by this share is measured, however soon after the last
_MIN_BITS = 10  # that a camera uses of a 16-bit pixel
_OF_CLASSES = re.compile(r"semantic|segmentation|/instances/", re.IGNORECASE)  # topics whose pixels are no light


class _Measures(NamedTuple):
    brightness: float | None = None
    sharpness: float | None = None


def _small_grey(message: Any) -> Pixels:
    """At most `_MEASURED_WIDTH` wide, so that a threshold means the same for every camera."""
    swapped = codecs.is_raw(message) and message.encoding.lower().startswith("rgb")
    if codecs.is_jpeg(message):
        pixels = simplejpeg.decode_jpeg(message.data, "GRAY", fastdct=True, min_height=1, min_width=_MEASURED_WIDTH)
    elif swapped:
        pixels = codecs.raw(message)[0]
    else:
        pixels = codecs.decode(message)
    if pixels.dtype not in (np.uint8, np.uint16):
        pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    height, width = pixels.shape[:2]
    if width > _MEASURED_WIDTH:
        pixels = cv2.resize(pixels, (_MEASURED_WIDTH, max(1, height * _MEASURED_WIDTH // width)))
    if pixels.ndim == 3 and pixels.shape[2] > 1:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if swapped else cv2.COLOR_BGR2GRAY)
    return np.asarray(pixels).reshape(pixels.shape[:2])


def sharpness(grey: Pixels) -> float | None:
    """Second differences over first ones, along the worse axis. It does not change with brightness or contrast."""
    half = cv2.pyrDown(grey.astype(np.float32))  # evens out sensor noise, which would pass for detail
    firsts = (np.diff(half, axis=axis) for axis in (0, 1))
    norms = [(cv2.norm(np.diff(first, axis=axis)), cv2.norm(first)) for axis, first in enumerate(firsts)]
    return min((second / first for second, first in norms if first > _MIN_GRADIENT * half.size**0.5), default=None)


def _is_depth(message: Any) -> bool:
    layout = message.encoding if codecs.is_raw(message) else message.format or ""
    return bool(layout[:2] in ("16", "32", "64"))


class PictureWriter(MediaWriter):
    COLUMNS = (
        ("file", pa.string()),
        ("screened", pa.string()),
        ("brightness", pa.float32()),
        ("sharpness", pa.float32()),
    )

    def __init__(self, topic: str, folder: Path, settings: CleanSettings, screen: PictureScreener) -> None:
        super().__init__(folder)
        self.box_lines: set[int] = set()  # of the file of boxes, that name one of these pictures
        self.misplaced_lines: set[int] = set()
        self._topic, self._screen = topic, screen
        self._normalise = settings.normalise.pictures
        self._thresholds = {"V_LOWLUX": settings.tags.brightness, "V_BLUR": settings.tags.sharpness}
        self._spacing_ns = 0 if settings.tags.every_picture else 0.75e9 / settings.rate_hz
        self._measures, self._measured_ns, self._summary = _Measures(), -(2**62), (b"", 0, 0.0)
        self._seen_ns, self._seen_bytes = -(2**62), 0
        self._bits = _MIN_BITS
        self._video: video.VideoDecoder | None = None

    def _measure(self, message: Any) -> _Measures:
        grey = _small_grey(message)
        self.counts["measured"] += 1
        if _OF_CLASSES.search(self._topic):
            return _Measures()
        if _is_depth(message):  # it has no brightness, unless it is empty
            return _Measures(None if grey.any() else 0.0)
        if grey.dtype != np.uint8:
            self._bits = max(self._bits, int(grey.max()).bit_length())
            grey = grey.astype(np.float32) * (255 / (2**self._bits - 1))
        brightness = cv2.mean(grey)[0] / 255
        if min(grey.shape) < _MIN_SIDE:
            return _Measures(brightness)
        found = sharpness(grey)
        blank = found is None and brightness >= self._thresholds["V_LOWLUX"]
        return _Measures(brightness, 0.0 if blank else found)

    def _reuse_measures(self, message: Any, time_ns: int) -> bool:
        """Whether the last measurement holds for this picture too. If not, this one's summary is noted."""
        if not self._spacing_ns or len(message.data) <= _MIN_LARGE_BYTES or not codecs.is_jpeg(message):
            self._summary = (b"", 0, 0.0)
            return False
        tables, size, grey = summary = codecs.jpeg_summary(memoryview(message.data))
        last_tables, last_size, last_grey = self._summary
        alike = abs(size - last_size) < _MAX_SIZE_CHANGE * size and abs(grey - last_grey) <= _MAX_GREY_CHANGE * grey
        if alike and tables == last_tables and abs(time_ns - self._measured_ns) < _MAX_REUSE_NS:
            return True
        self._summary = summary
        return False

    def _measures_of(self, message: Any, time_ns: int, *, written: bool) -> _Measures:
        """Every picture that is written gets measures, since it may become a frame's picture."""
        size = len(message.data)
        soon = abs(time_ns - self._seen_ns) < self._spacing_ns
        if soon and abs(size - self._seen_bytes) < _MIN_SIZE_JUMP * size and not written:
            return _Measures()
        if not self._reuse_measures(message, time_ns):
            self._measures, self._measured_ns = self._measure(message), time_ns
        self._seen_ns, self._seen_bytes = time_ns, size
        return self._measures

    def _write(self, message: Any, time_ns: int, row: int) -> tuple[str, str] | None:
        """The file's name, and what it was screened for. None for a picture that is left out."""
        subjects = self._screen.covers(self._topic, time_ns, detectable=True)
        if subjects is None:
            return None
        jpeg, boxes = codecs.is_jpeg(message), np.empty((0, 4))
        if not jpeg or subjects or self._normalise or self._screen.given(self._topic, time_ns):
            pixels = codecs.decode(message)
            subjects = self._screen.covers(self._topic, time_ns, detectable=pixels.dtype == np.uint8)
            if subjects is None:
                return None
            if len(boxes := self._screen.boxes(self._topic, time_ns, pixels)):
                blur(pixels := pixels.copy(), boxes)
                self.counts["blurred"] += 1
            if self._normalise and pixels.dtype == np.uint8:
                levels = (np.arange(256) / 127.5 - 1).astype("f2")
                np.save(self.path(row, "npy"), levels[codecs.as_bgr(pixels)[:, :, ::-1]])
        content: Sequence[Any]
        if jpeg and not len(boxes):
            suffix, content = "jpg", [codecs.without_metadata(bytes(message.data))]
        else:
            suffix, content = codecs.encode(pixels, lossy=jpeg or isinstance(message, video.VideoPicture))
        self.counts.update(f"screened_for_{subject}" for subject in subjects)
        return self.write(row, suffix, *content), "+".join(sorted(subjects))

    def _add_picture(self, message: Any, time_ns: int, row: int) -> None:
        lines = self._screen.given(self._topic, time_ns).keys()
        self.box_lines.update(lines)
        try:
            written = self._write(message, time_ns, row)
        except MisplacedBoxError:
            written = None
            self.misplaced_lines.update(lines)
        measures = self._measures_of(message, time_ns, written=written is not None)
        for (tag, threshold), value in zip(self._thresholds.items(), measures, strict=True):
            if value is not None and value < threshold:
                self.counts[tag] += 1
        if written is None:
            self.left_out["data"] = allow_list.UNSCREENED
        self.record(row, message.data, *(written or (None, None)), *measures)

    def _add(self, message: Any, time_ns: int, row: int) -> None:
        if self._video is None and (codec := video.codec_of(message)):
            self._video = video.VideoDecoder(codec)
        if self._video is None:
            self._add_picture(message, time_ns, row)
            return
        for picture in self._video.decode(message.data, time_ns, row):
            self._add_picture(*picture)

    def finish(self) -> None:
        for picture in self._video.flush() if self._video else ():
            self._add_picture(*picture)
