"""A collected route as a recording. The staged hazards and the expert's hazard flags are never decoded."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from curation.sources.recording import Actor, ActorClass, Frame, Signal
from routestore.errors import InputError
from routestore.frames import decoding
from routestore.frames.clock import FRAME_S
from routestore.records import RECORD_FILE
from routestore.situations import Situation, daytime_of, sky_of

_KINDS: dict[str, ActorClass] = {"car": "vehicle", "walker": "walker", "static": "static", "static_car": "static"}
_LIGHTS: dict[str | int | None, Signal] = {"Red": "red", "Yellow": "yellow", "Green": "green"}


class _Ego(Struct, gc=False):
    speed: float
    theta: float
    junction: bool | float
    route_original: tuple[tuple[float, float], ...]
    speed_limit: float | None = None


class _Box(Struct, gc=False):
    kind: str = field(name="class")
    id: int | None = None
    position: tuple[float, float, float] | None = None
    extent: tuple[float, float, float] | None = None
    yaw: float | None = None
    speed: float | None = None
    base_type: str | None = None
    state: str | int | None = None  # PDM-Lite gives some classes a number
    affects_ego: bool | None = None


class _Drive(Struct):
    weather: dict[str, float] | None = None


class _Route(Struct):
    town: str = ""


class _Record(Struct):
    drive: _Drive
    route: _Route | None = None


_ego = msgspec.json.Decoder(_Ego)
_boxes = msgspec.json.Decoder(list[_Box], strict=False)


def _read_boxes(path: str) -> list[_Box]:
    text = decoding.unzip(decoding.read(path))
    try:
        return _boxes.decode(text)
    except msgspec.DecodeError:  # other collectors write NaN into fields that nothing reads
        return msgspec.convert(json.loads(text), list[_Box], strict=False)


def _signal(lines: list[_Box]) -> tuple[Signal, float | None]:
    ours = [box for box in lines if box.affects_ego and box.position]
    if not ours:
        return "none", None
    nearest = min(ours, key=lambda box: math.hypot(*box.position or ()))
    signal: Signal = "stop" if nearest.kind == "stop_sign" else _LIGHTS.get(nearest.state, "none")
    return signal, math.hypot(*nearest.position or ())


def _actors(boxes: list[_Box], speeds_before: dict[int, float], elapsed_s: float) -> Iterator[Actor]:
    for number, box in enumerate(boxes):
        if box.kind not in _KINDS or not box.position or not box.extent:
            continue
        speed, yaw = box.speed or 0.0, box.yaw or 0.0
        if math.isfinite(sum((*box.position, *box.extent, speed, yaw))):
            kind = "bicycle" if box.base_type == "bicycle" else _KINDS[box.kind]
            gain = 0.0 if box.id is None else (speed - speeds_before.get(box.id, speed)) / elapsed_s
            yield Actor(-number if box.id is None else box.id, kind, box.position, box.extent, yaw, speed, gain)


@dataclass(frozen=True)
class RouteRecording:
    folder: Path
    length: int

    @property
    def kind(self) -> Literal["route"]:
        return "route"

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def period_s(self) -> float:
        return FRAME_S

    @cached_property
    def situation(self) -> Situation:
        town = found[0] if (found := re.match(r"Town\d+[A-Za-z]*", self.name)) else ""
        try:
            record = msgspec.json.decode((self.folder / RECORD_FILE).read_bytes(), type=_Record)
            town, weather = record.route.town if record.route else town, record.drive.weather
        except (FileNotFoundError, msgspec.DecodeError):  # another tool's route
            weather = None
        return (
            Situation(town=town, sky=sky_of(weather), daytime=daytime_of(weather)) if weather else Situation(town=town)
        )

    def frames(self, step: int = 1) -> Iterator[Frame]:
        """Rates of change look back to the frame that was read before, and are 0 in the first."""
        has_boxes = (self.folder / "boxes").is_dir()
        elapsed_s = step * FRAME_S
        before: _Ego | None = None
        speeds: dict[int, float] = {}
        for index in range(0, self.length, step):
            try:
                ego = _ego.decode(decoding.unzip(decoding.read(f"{self.folder}/measurements/{index:04}.json.gz")))
                boxes = _read_boxes(f"{self.folder}/boxes/{index:04}.json.gz") if has_boxes else []
            except (OSError, ValueError, msgspec.DecodeError) as error:
                raise InputError(
                    f"{self.folder}: frame {index} cannot be read: {error}. Check the dataset with `routewarden audit`."
                ) from error
            before = before or ego
            actors = tuple(_actors(boxes, speeds, elapsed_s))
            lines = [box for box in boxes if box.kind in ("traffic_light", "stop_sign")]
            signal, signal_m = _signal(lines) if has_boxes else (None, None)
            yield Frame(
                index=index,
                speed_mps=ego.speed,
                acceleration_mps2=(ego.speed - before.speed) / elapsed_s,
                yaw_rate_rps=math.remainder(ego.theta - before.theta, math.tau) / elapsed_s,
                junction=bool(ego.junction),
                signal=signal,
                signal_m=signal_m,
                stop_lines=tuple(box.position[:2] for box in lines if box.position),
                speed_limit_mps=ego.speed_limit,
                path=ego.route_original,
                actors=actors,
            )
            before, speeds = ego, {actor.id: actor.speed_mps for actor in actors}

    def picture(self, index: int) -> Path | None:
        return self.folder / f"rgb/{index:04}.jpg" if 0 <= index < self.length else None
