"""A frame as a vector: what the ego does, what it meets and what the camera shows.

Every entry is scaled by a constant so that 1 is a clear difference. Nothing is fitted, so descriptors from different
runs, vehicles and models compare. A change here needs a new history format.
"""

import math

import cv2
import numpy as np

from curation.risk import Encounter
from curation.select.packing import Floats
from curation.sources.recording import Frame
from routestore.frames.decoding import Pixels

SCENE_SIZE = 27
PICTURE_SIZE = 30
SIZE = SCENE_SIZE + PICTURE_SIZE
_LUMA_AND_CHROMA = np.array([[0.3, 0.59, 0.11], [0.5, 0, -0.5], [-0.25, 0.5, -0.25]], np.float32).T


def nearness(distance_m: float | None) -> float:
    return 0.0 if distance_m is None else 2 * math.exp(-distance_m / 20)


def bounded(entries: list[float]) -> list[float]:
    """So that one wild value outweighs nothing."""
    return [max(-20.0, min(20.0, entry)) if math.isfinite(entry) else 0 for entry in entries]


def _ego(frame: Frame) -> list[float]:
    aside = [frame.path[min(at, len(frame.path) - 1)][1] if frame.path else 0.0 for at in (0, 6, 14, 28)]
    line = nearness(frame.signal_m)
    return [
        (frame.speed_mps or 0) / 4,
        (frame.acceleration_mps2 or 0) / 2,
        (frame.yaw_rate_rps or 0) / 0.3,
        (frame.speed_limit_mps or 0) / 10,
        bool(frame.junction),
        *(line * (frame.signal == signal) for signal in ("red", "yellow", "green", "stop")),
        *(metres / unit for metres, unit in zip(aside, (1.5, 3, 8, 20), strict=True)),
    ]


def _nearby_actors(met: list[Encounter]) -> list[float]:
    entries = []
    for place in ("in_path", "entering"):
        if first := next((each for each in met if each.place == place), None):
            actor = first.actor
            traits = (
                1,
                first.closing_mps / 5,
                actor.acceleration_mps2 / 4,
                abs(math.sin(actor.yaw)),
                actor.speed_mps / 8,
            )
            entries += [nearness(first.distance_m) * trait for trait in traits]
        else:
            entries += [0.0] * 5
    person = next((each.distance_m for each in met if each.actor.kind in ("walker", "bicycle")), None)
    beside = next((each.distance_m for each in met if each.place == "aside"), None)
    return [
        *entries,
        nearness(person),
        nearness(beside) / 2,
        sum(each.place == "in_path" for each in met) / 2,
        len(met) / 8,
    ]


def _picture_features(pixels: Pixels) -> Floats:
    small = cv2.resize(pixels, (64, 32), interpolation=cv2.INTER_AREA).astype(np.float32) @ _LUMA_AND_CHROMA
    luma = np.ascontiguousarray(small[:, :, 0])
    parts = (
        cv2.resize(luma, (6, 3), interpolation=cv2.INTER_AREA) / 128,
        cv2.resize(small, (1, 3), interpolation=cv2.INTER_AREA)[:, :, 1:] / 32,
        cv2.resize(np.abs(cv2.Laplacian(luma, -1)), (3, 2), interpolation=cv2.INTER_AREA) / 24,
    )
    return np.concatenate([part.ravel() for part in parts], dtype=np.float32)


def describe(frame: Frame, met: list[Encounter], pixels: Pixels | None) -> Floats:
    """What the recording does not say counts as 0."""
    vector = np.zeros(SIZE, np.float32)
    vector[:SCENE_SIZE] = bounded(_ego(frame) + _nearby_actors(met))
    if pixels is not None:
        vector[SCENE_SIZE:] = _picture_features(pixels)
    return vector
