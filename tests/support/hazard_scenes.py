"""Scripted drives on a straight road, held in memory, for the tests of what `label auto` finds."""

import cmath
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from curation.label import catalogue
from curation.label.detect import detect
from curation.risk_settings import BUILT_IN
from curation.sources.recording import Actor, Frame
from routestore.frames.presets import FRONT_CAMERA
from routestore.records import Drive, RouteRecord, ServerFacts
from routestore.routes import Route
from routestore.situations import Situation

PERIOD_S = 0.25
FRAMES = 48
_EXTENTS = {"vehicle": (2.3, 1, 0.75), "walker": (0.3, 0.3, 0.9), "bicycle": (0.9, 0.4, 0.9), "static": (1, 1, 0.05)}


@dataclass
class ScriptedRecording:
    situation: Situation
    folder: Path = Path("/nonexistent")  # it has no measurements, like a drive whose expert names no causes
    period_s: float = PERIOD_S
    lead_in_frames: int = 0
    camera = FRONT_CAMERA


def ramp(*points):
    """A value for each frame, from pairs of a frame and a value."""
    return np.interp(np.arange(FRAMES), *zip(*points, strict=True))


def mover(start, speed=0.0, heading_deg=0.0, kind="vehicle", visibility=None):
    """`start` is x + iy, with y to the right. Speed and heading are constants or ramps."""
    speeds, yaws = (np.broadcast_to(each, FRAMES) for each in (speed, np.radians(heading_deg)))
    steps = speeds * np.exp(1j * yaws) * PERIOD_S
    return {
        "places": start + np.cumsum(steps) - steps[0],
        "speeds": speeds,
        "yaws": yaws,
        "kind": kind,
        "shown": visibility,
    }


def _rate(values, at):
    return float(values[at] - values[max(at - 1, 0)]) / PERIOD_S


def _frame(at, ego, actors, light):
    here, turn = ego["places"][at], cmath.rect(1, -ego["yaws"][at])
    seen = []
    for key, each in actors.items():
        place, kind = complex((each["places"][at] - here) * turn), each["kind"]
        motion = float(each["speeds"][at]), _rate(each["speeds"], at), _rate(each["yaws"], at)
        position, yaw = (place.real, place.imag, 0.9 * (kind == "walker")), float(each["yaws"][at] - ego["yaws"][at])
        if abs(place) < 64:
            seen.append(Actor(key, kind, position, _EXTENTS[kind], yaw, *motion, each["shown"]))
    lane = [complex((here.real + 2.5 + step - here) * turn) for step in range(40)]
    signal, line_m = light if light and light[1] > here.real else ("none", None)
    return Frame(
        index=at,
        speed_mps=float(ego["speeds"][at]),
        acceleration_mps2=_rate(ego["speeds"], at),
        yaw_rate_rps=_rate(ego["yaws"], at),
        signal=signal,
        signal_m=line_m and float(line_m - here.real),
        path=tuple((point.real, point.imag) for point in lane),
        actors=tuple(seen),
    )


def labels_of(ego, actors=None, *scenarios, light=None, daytime="day", hazards=None, lead_in_frames=0, edit=None):
    """The ego's lane is the x axis. `actors` are by id, and `light` is its colour and the x of its line.

    `edit` gives the fields to change in a frame, from its number.
    """
    frames = [_frame(at, ego, actors or {}, light) for at in range(FRAMES)]
    if edit:
        frames = [replace(frame, **edit(frame.index)) for frame in frames]
    record = RouteRecord(
        name="scripted",
        route=Route("Town01", ()),
        attempt=1,
        seed=0,
        collector="external",
        server=ServerFacts("0.9.16", "0.9.16", True, ("Town01",)),
        settings={},
        drive=Drive(frames=FRAMES, scenarios=scenarios),
    )
    recording = ScriptedRecording(Situation(daytime=daytime), lead_in_frames=lead_in_frames)
    return detect(recording, frames, record, hazards or catalogue.load(None), BUILT_IN)[0]
