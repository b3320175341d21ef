"""Finds the recording that a sheet of labels was made from."""

from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import xxhash

from curation.label.records import LabelSheet, digest
from curation.sources import bags
from curation.sources.recording import Recording
from curation.sources.routes import RouteRecording
from routestore.errors import InputError
from routestore.frames import decoding
from routestore.frames.decoding import Pixels
from routestore.frames.reader import RouteReader
from routestore.frames.streams import MEASUREMENTS


def fingerprint(recording: Recording) -> str:
    """Changes when frame numbers come to mean other moments."""
    if recording.kind == "bag":
        return digest(recording.name, recording.length, recording.period_s)
    route = RouteReader(recording.folder)
    samples = (route.read(MEASUREMENTS, index) for index in (0, recording.length // 2))
    return digest(recording.length, *map(xxhash.xxh3_64_hexdigest, samples))


class LabelSource:
    def __init__(self, root: str) -> None:
        self._root = Path(root)

    @cached_property
    def _bags(self) -> dict[str, Recording]:
        return {fingerprint(bag): bag for bag in bags.recordings(self._root)}

    def recording(self, sheet: LabelSheet) -> Recording:
        folder = self._root / sheet.folder
        try:
            found = RouteRecording(folder, sheet.length) if sheet.kind == "route" else self._bags[sheet.fingerprint]
            if fingerprint(found) == sheet.fingerprint:
                return found
        except (OSError, ValueError, KeyError):
            pass
        raise InputError(f"{folder} has gone or changed since it was labelled. Run `routewarden label auto` again.")


def picture(recording: Recording, index: int, *, halved: bool = False) -> Pixels | None:
    """In OpenCV's order of colours. None if that frame has none. A JPEG decodes much faster `halved`."""
    if (path := recording.picture(index)) is None:
        return None
    try:
        mode = cv2.IMREAD_REDUCED_COLOR_2 if halved else cv2.IMREAD_COLOR
        pixels = cv2.imdecode(np.frombuffer(decoding.read(path), np.uint8), mode)
    except (OSError, ValueError):
        pixels = None
    if pixels is None:
        raise InputError(f"{path} cannot be read as a picture. Restore it, and run `routewarden label auto` again.")
    return np.asarray(pixels, np.uint8)
