"""Decodes a camera that sends H.264, H.265, VP9 or AV1, with one picture in each message."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from routestore.frames.decoding import MAX_PIXELS

_CODECS = {"h264": r"h\.?264|x264|avc", "hevc": r"h\.?265|x265|hevc", "vp9": "vp9", "libdav1d": "av1"}
_MAX_WAITING = 64  # no codec holds a picture back for so many messages


class VideoPicture(NamedTuple):
    """It has the fields of a raw image message."""

    data: Any
    height: int
    width: int
    step: int
    encoding: str = "bgr8"


def codec_of(message: Any) -> str | None:
    named = "" if hasattr(message, "step") else getattr(message, "format", None) or getattr(message, "encoding", "")
    return next((codec for codec, pattern in _CODECS.items() if re.search(pattern, named.lower())), None)


class VideoDecoder:
    """Gives each picture with the time and the row of its message. A picture may come out some messages later."""

    def __init__(self, codec: str) -> None:
        import av

        self._av = av
        self._context: Any = av.CodecContext.create(codec, "r")
        self._context.thread_count = 1
        self._context.options = {"max_pixels": str(MAX_PIXELS)}
        self._waiting: dict[int, int] = {}  # times by row

    def _pictures(self, packet: Any) -> Iterator[tuple[VideoPicture, int, int]]:
        try:
            frames = self._context.decode(packet)
        except self._av.FFmpegError:
            self._waiting.pop(packet.pts if packet else -1, None)
            return
        for frame in frames:
            row = frame.pts
            if frame.key_frame:  # what came before it and has given no picture never will
                self._waiting = {each: time_ns for each, time_ns in self._waiting.items() if each >= row}
            if self._context.has_b_frames and self._waiting:  # pictures leave in the order of time, not of messages
                row = min(self._waiting, key=self._waiting.__getitem__)
            if row in self._waiting and not frame.is_corrupt:
                pixels = np.ascontiguousarray(frame.to_ndarray(format="bgr24")).ravel()
                yield VideoPicture(pixels, frame.height, frame.width, 3 * frame.width), self._waiting[row], row
            self._waiting.pop(row, None)

    def decode(self, data: Any, time_ns: int, row: int) -> Iterator[tuple[VideoPicture, int, int]]:
        if not len(data):  # an empty packet would end the stream
            return iter(())
        packet = self._av.Packet(bytes(data))
        packet.pts = row
        self._waiting[row] = time_ns
        if len(self._waiting) > _MAX_WAITING:
            del self._waiting[min(self._waiting)]
        return self._pictures(packet)

    def flush(self) -> Iterator[tuple[VideoPicture, int, int]]:
        return self._pictures(None)
