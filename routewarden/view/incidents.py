"""Clips of an evaluation's incidents. Our own drives are shown as by `view`, and an evaluator's from their trace."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from routestore import evaluation
from routestore.errors import InputError
from routestore.evaluation import TRACE_HZ, EvaluatorDrive, Incident, TraceActor, TraceFrame
from routestore.frames.decoding import Pixels
from routewarden.view import drawing, video
from routewarden.view.story import Story

CAMERA_WIDTH, SIDE = 640, 480  # the view from above is a square
PX_PER_M = 6.0
_COLOURS = {"ego": drawing.GREEN, "vehicle": drawing.BLUE, "walker": drawing.PINK, "static": drawing.ORANGE}


class IncidentClips(NamedTuple):
    folder: Path
    wanted: list[tuple[Incident, Path]]


def _frames_around(time_s: float, rate_hz: int, length: int) -> range:
    first = max(0, min(length - 1, math.ceil(time_s * rate_hz)) - round(video.CLIP_BEFORE_FAULT_S * rate_hz))
    return range(first, min(length, first + round(video.CLIP_S * rate_hz) + 1), max(1, rate_hz // video.MAX_CLIP_HZ))


def _on_screen(places: NDArray[np.complex128], ego: TraceActor) -> NDArray[np.float64]:
    """The ego faces up. CARLA's y points to its right."""
    local = (places - complex(ego.x, ego.y)) * np.exp(-1j * math.radians(ego.yaw_deg)) * PX_PER_M
    return np.stack([SIDE / 2 + local.imag, 0.6 * SIDE - local.real], axis=-1)


def _from_above(frame: TraceFrame, path: NDArray[np.complex128]) -> Pixels:
    picture, ego = drawing.blank(SIDE, SIDE), frame.actors[0]
    if len(path):
        drawing.lines(picture, [_on_screen(path, ego)], drawing.DARK_GREY, round(3 * PX_PER_M))
    for actor in frame.actors:
        length, width = max(actor.half_length_m, 0.3), max(actor.half_width_m, 0.3)
        corners = np.array([1, 1, -1, -1]) * length + 1j * np.array([1, -1, -1, 1]) * width
        outline = complex(actor.x, actor.y) + corners * np.exp(1j * math.radians(actor.yaw_deg))
        drawing.lines(picture, [_on_screen(outline, ego)], _COLOURS[actor.kind], 2, closed=True)
    return picture


def _traced_picture(folder: Path, number: int, frame: TraceFrame, above: Pixels, incident: Incident) -> Pixels:
    picture = drawing.blank(CAMERA_WIDTH + SIDE, SIDE, drawing.BACKGROUND)
    picture[:, CAMERA_WIDTH:] = above
    file = folder / evaluation.PICTURES_FOLDER / f"{number}.jpg"
    camera = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_COLOR) if file.is_file() else None
    if camera is None:
        drawing.text(picture, "The agent has no camera.", (16, SIDE / 2), drawing.GREY)
    else:
        scale = min(CAMERA_WIDTH / camera.shape[1], (SIDE - 40) / camera.shape[0])
        height, width = (max(1, int(side * scale)) for side in camera.shape[:2])
        picture[:height, :width] = cv2.resize(camera, (width, height))[:, :, ::-1]
    steer, throttle, brake = frame.control
    words = f"{number / TRACE_HZ:.1f} s   {3.6 * frame.speed:.0f} km/h   steer {steer:+.2f}"
    drawing.text(picture, f"{words}   throttle {throttle:.2f}   brake {brake:.2f}", (16, SIDE - 14))
    if number + 1 >= incident.time_s * TRACE_HZ:
        drawing.text(picture, f"{incident.kind}: {incident.message}", (16, 30), scale=0.6, on=(170, 20, 20))
    return picture


def _film_trace(request: IncidentClips, trace: list[TraceFrame]) -> None:
    file = request.folder / evaluation.EVALUATOR_FILE
    points = msgspec.json.decode(file.read_bytes(), type=EvaluatorDrive).path if file.is_file() else []
    path = np.array([complex(*point) for point in points], np.complex128)
    for incident, out in request.wanted:
        pictures = (
            _traced_picture(request.folder, number, trace[number], _from_above(trace[number], path), incident)
            for number in _frames_around(incident.time_s, TRACE_HZ, len(trace))
        )
        video.write(pictures, TRACE_HZ, out, hold_last=True)


def film(request: IncidentClips) -> None:
    """Makes none for a drive that has no frame, as when the agent could not be set up."""
    if trace := evaluation.read_trace(request.folder):
        _film_trace(request, trace)
        return
    try:
        story = Story(request.folder)
    except InputError:
        return
    for incident, out in request.wanted:
        video.encode(story, _frames_around(incident.time_s, round(1 / story.route.frame_s), len(story.labels)), out)
