"""Pictures for labellers and reports. They travel inside the task or the page, so no file server is needed."""

import base64
import math

import cv2
import numpy as np

from curation.label import sources
from curation.pictures import narrowed
from curation.sources.recording import Recording
from routestore.frames.decoding import Pixels

_STRIP_COLUMNS = 4
_STRIP_ROWS = 3
_TILE_PX = 320


def data_uri(pixels: Pixels, max_width: int = 1280) -> str:
    encoded = cv2.imencode(".jpg", narrowed(pixels, max_width), (cv2.IMWRITE_JPEG_QUALITY, 85))[1]
    return "data:image/jpeg;base64," + base64.b64encode(encoded.data).decode()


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
