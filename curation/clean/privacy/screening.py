"""Finds faces and plates in a picture, by ONNX detectors or from given boxes, and makes them unrecognisable."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from curation.clean import user_files
from curation.clean.pixels import Pixels, as_bgr
from curation.clean.settings import PrivacySettings
from curation.onnx_models import open_model
from routestore.errors import InputError

Boxes = NDArray[np.float64]  # rows of left, top, right, bottom, in pixels
Detector = Callable[[Pixels], Boxes]
Subject = Literal["faces", "plates"]

_MARGIN = 0.15
_CELLS = 3
_MAX_SIDE = 1920


class _BoxesLine(Struct, forbid_unknown_fields=True):
    topic: str
    stamp_ns: int
    boxes: list[tuple[float, float, float, float]]
    screened: tuple[Subject, ...] = ("faces", "plates")

    def __post_init__(self) -> None:
        if any(right - left < 1 or bottom - top < 1 for left, top, right, bottom in self.boxes):
            raise ValueError("a box is [left, top, right, bottom] in pixels")


class MisplacedBoxError(Exception):
    """A given box lies wholly outside its picture."""


def _picture(topic: str, stamp_ns: int) -> tuple[str, int]:
    return topic.strip("/ ").casefold(), stamp_ns


def _centre_face(path: Path, min_score: float) -> Detector:
    """Its file fixes the input at 32 pixels. ONNX Runtime insists on that, and OpenCV does not."""
    net = cv2.dnn.readNetFromONNX(str(path))

    def detect(picture: Pixels) -> Boxes:
        size = np.array(picture.shape[1::-1])
        fed = np.ceil(size * min(1, _MAX_SIDE / size.max()) / 32).astype(int) * 32
        net.setInput(cv2.dnn.blobFromImage(picture, size=tuple(fed.tolist()), swapRB=True))
        heat, scale, offset, _ = (output[0] for output in net.forward(net.getUnconnectedOutLayersNames()))
        rows, columns = np.nonzero(heat[0] >= min_score)
        centres = 4 * (np.stack([columns, rows]) + offset[::-1, rows, columns] + 0.5).T
        halves = 2 * np.exp(scale[::-1, rows, columns]).T
        return np.asarray(np.hstack([centres - halves, centres + halves]) * np.tile(size / fed, 2), float)

    return detect


def _yolo(session: Any, min_score: float) -> Detector:
    [source] = session.get_inputs()
    height, width = (side if isinstance(side, int) else 640 for side in source.shape[2:])

    def detect(picture: Pixels) -> Boxes:
        factor = min(width / picture.shape[1], height / picture.shape[0])
        small = cv2.resize(picture, [max(1, int(side * factor)) for side in picture.shape[1::-1]])
        canvas = np.full((height, width, 3), 114, np.uint8)
        canvas[: small.shape[0], : small.shape[1]] = small
        [found] = session.run(None, {source.name: cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True)})
        if found.ndim == 3 and found.shape[2] == 6 and found.shape[1] <= 1000:  # corners, score, class
            boxes, scores = found[0, :, :4], found[0, :, 4]
        elif found.ndim == 3 and 4 < found.shape[1] < found.shape[2]:  # centre, size, then a score for each class
            centres, halves = found[0, :2].T, found[0, 2:4].T / 2
            boxes, scores = np.hstack([centres - halves, centres + halves]), found[0, 4:].max(axis=0)
        else:
            raise ValueError(f"its output has the shape {found.shape}")
        return np.asarray(boxes[scores >= min_score] / factor, float)

    return detect


def _detector(path: Path, min_score: float) -> Detector:
    session = open_model(path)
    try:
        channels = [output.shape[1:2] for output in session.get_outputs()]
        detect = _centre_face(path, min_score) if channels == [[1], [2], [2], [10]] else _yolo(session, min_score)
        detect(np.zeros((64, 64, 3), np.uint8))
    except Exception as error:
        raise InputError(
            f"{path} cannot be used as a detector: {error}. Give CenterFace, or a model that takes RGB as "
            "1 x 3 x H x W and returns 1 x (4 + classes) x N or 1 x N x 6."
        ) from error
    return detect


def blur(picture: Pixels, boxes: Boxes) -> None:
    """Each box, with a margin, is redrawn from nine averages: unlike a convolution, that cannot be inverted."""
    for box in boxes[np.isfinite(boxes).all(axis=1)]:
        margin = _MARGIN * (box[2:] - box[:2])
        left, top = np.floor(box[:2] - margin).clip(0, 1e6).astype(int)
        right, bottom = np.ceil(box[2:] + margin).clip(0, 1e6).astype(int)
        if (patch := picture[top:bottom, left:right]).size:
            cells = cv2.resize(patch, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA)
            patch[:] = cv2.resize(cells, patch.shape[1::-1], interpolation=cv2.INTER_LINEAR)


class PictureScreener:
    def __init__(self, settings: PrivacySettings) -> None:
        models: dict[Subject, str] = {"faces": settings.face_model, "plates": settings.plate_model}
        self._needed = {"screened": {"faces", "plates"}, "faces": {"faces"}, "all": set()}[settings.pictures]
        lacking = sorted(subject for subject in models if subject in self._needed and not models[subject])
        if any(models.values()) and lacking and not settings.boxes:
            enough = "faces" if lacking == ["plates"] else "all"
            raise InputError(
                f"Nothing screens the pictures for {lacking[0]}, so none would be written. Give "
                f"clean.privacy.{lacking[0][:-1]}_model or clean.privacy.boxes, or accept readable {lacking[0]} with "
                f"clean.privacy.pictures={enough}."
            )
        self._detectors = {name: _detector(Path(path), settings.min_score) for name, path in models.items() if path}
        self._given: dict[tuple[str, int], dict[int, _BoxesLine]] = {}
        example = '{"topic": "/camera", "stamp_ns": 1700000000000000000, "boxes": [[10, 20, 60, 90]]}'
        for line, entry in user_files.json_lines(settings.boxes, _BoxesLine, example) if settings.boxes else ():
            self._given.setdefault(_picture(entry.topic, entry.stamp_ns), {})[line] = entry

    def lines(self) -> set[int]:
        return {line for entries in self._given.values() for line in entries}

    def given(self, topic: str, stamp_ns: int) -> dict[int, _BoxesLine]:
        """What the file of boxes says of that picture, by line."""
        return self._given.get(_picture(topic, stamp_ns), {})

    def covers(self, topic: str, stamp_ns: int, *, detectable: bool) -> set[Subject] | None:
        """What that picture will have been screened for. None if that is too little to write it."""
        subjects = {subject for entry in self.given(topic, stamp_ns).values() for subject in entry.screened}
        subjects.update(self._detectors if detectable else ())
        return subjects if self._needed <= subjects else None

    def boxes(self, topic: str, stamp_ns: int, picture: Pixels) -> Boxes:
        """Raises MisplacedBoxError, since a box outside the picture leaves what it was meant for readable."""
        given = [box for entry in self.given(topic, stamp_ns).values() for box in entry.boxes]
        height, width = picture.shape[:2]
        if any(left >= width or top >= height or right <= 0 or bottom <= 0 for left, top, right, bottom in given):
            raise MisplacedBoxError
        found = [detect(as_bgr(picture)) for detect in self._detectors.values()] if picture.dtype == np.uint8 else []
        return np.vstack([np.array(given, float).reshape(-1, 4), *found])


@lru_cache(maxsize=1)
def screen_for(settings: PrivacySettings, fingerprint: str) -> PictureScreener:
    """A worker loads its models once. The fingerprint changes with the content of their files."""
    return PictureScreener(settings)
