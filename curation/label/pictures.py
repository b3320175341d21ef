"""Pictures for labellers and reports. They travel inside the task or the page, so no file server is needed."""

import base64
import math

import cv2
import numpy as np

from curation.label import sources
from curation.label.records import PictureBox
from curation.pictures import narrowed
from curation.sources.recording import Recording
from routestore.frames.decoding import Pixels

_STRIP_COLUMNS = 4
_STRIP_ROWS = 3
_TILE_PX = 320
_MARK_BGR = (255, 0, 255)
_MARK_MARGIN_PX = 3


def jpeg(pixels: Pixels, quality: int = 85) -> bytes:
    return cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


def jpeg_uri(data: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(data).decode()


def data_uri(pixels: Pixels, max_width: int = 1280) -> str:
    return jpeg_uri(jpeg(narrowed(pixels, max_width)))


def marked(pixels: Pixels, box: PictureBox | None, width: int) -> Pixels:
    """At most `width` wide, with a frame round `box` that covers nothing of a small actor."""
    shown = narrowed(pixels, width).copy()
    if box:
        size = np.array(shown.shape[1::-1] * 2)
        margins = _MARK_MARGIN_PX * np.array((-1, -1, 1, 1))
        left, top, right, bottom = (np.array(box) * size + margins).round().clip(0, size - 1).astype(int).tolist()
        cv2.rectangle(shown, (left, top), (right, bottom), _MARK_BGR, 2)
    return shown


def strip(recording: Recording, first: int, last: int, key_picture: Pixels) -> Pixels:
    """Evenly spaced frames from `first` to `last`, each with its number. A frame without a picture is black."""
    height = max(round(key_picture.shape[0] * _TILE_PX / key_picture.shape[1]), 32)
    indices = np.unique(np.linspace(first, last, _STRIP_COLUMNS * _STRIP_ROWS).round().astype(int)).tolist()
    sheet = np.zeros((math.ceil(len(indices) / _STRIP_COLUMNS) * height, _STRIP_COLUMNS * _TILE_PX, 3), np.uint8)
    for number, index in enumerate(indices):
        top, left = number // _STRIP_COLUMNS * height, number % _STRIP_COLUMNS * _TILE_PX
        if (pixels := sources.picture(recording, index, halved=True)) is not None:
            tile = cv2.resize(pixels, (_TILE_PX, height))
            sheet[top : top + height - 2, left : left + _TILE_PX - 2] = tile[:-2, :-2]
        cv2.rectangle(sheet, (left, top), (left + 12 + 16 * len(str(index)), top + 30), (0, 0, 0), cv2.FILLED)
        cv2.putText(sheet, str(index), (left + 5, top + 23), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
    return sheet
