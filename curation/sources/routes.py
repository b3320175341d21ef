"""A collected route as a recording. The staged hazards and the expert's hazard flags are never read."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from curation.sources.recording import LINCOLN_HALF_SIZE_M, Actor, ActorClass, Frame, Signal
from routestore.errors import InputError
from routestore.frames import names
from routestore.frames.labels import BoxLabel, EgoState
from routestore.frames.reader import RouteReader
from routestore.frames.rig import RigCamera
from routestore.frames.streams import BOXES
from routestore.records import RECORD_FILE
from routestore.situations import Situation, daytime_of, sky_of

_MIN_RATE_SPAN_S = 0.25  # over a shorter time, a rate of change shows the jitter of single ticks
_KINDS: dict[str, ActorClass] = {"car": "vehicle", "walker": "walker", "static": "static", "static_car": "static"}
_LIGHTS: dict[str | int | None, Signal] = {"Red": "red", "Yellow": "yellow", "Green": "green"}


class _RecordedWeather(Struct):
    weather: dict[str, float] | None = None


class _RecordedTown(Struct):
    town: str = ""


class _RecordedSituation(Struct):
    drive: _RecordedWeather
    route: _RecordedTown | None = None


def _signal(lines: list[BoxLabel]) -> tuple[Signal, float | None]:
    ours = [box for box in lines if box.affects_ego]
    if not ours:
        return "none", None
    nearest = min(ours, key=lambda box: math.hypot(*box.position))
    signal: Signal = "stop" if nearest.kind == "stop_sign" else _LIGHTS.get(nearest.state, "none")
    return signal, math.hypot(*nearest.position)


def _actors(
    boxes: dict[int, BoxLabel], before: dict[int, Actor], elapsed_s: float, ego_turned: float
) -> Iterator[Actor]:
    """An actor that another tool gave no id gets a negative one, from its place in the file."""
    for number, box in boxes.items():
        speed = box.speed or 0.0
        if box.kind in _KINDS and math.isfinite(speed):
            kind = "bicycle" if box.base_type == "bicycle" else _KINDS[box.kind]
            gain = turn = 0.0
            if box.id is not None and (earlier := before.get(box.id)):
                gain = (speed - earlier.speed_mps) / elapsed_s
                turn = math.remainder(box.yaw - earlier.yaw + ego_turned, math.tau) / elapsed_s
            actor_id = -number if box.id is None else box.id
            yield Actor(actor_id, kind, box.position, box.extent, box.yaw, speed, gain, turn, box.visibility)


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

    @cached_property
    def period_s(self) -> float:
        return RouteReader(self.folder).frame_s

    @cached_property
    def lead_in_frames(self) -> int:
        return RouteReader(self.folder).lead_in_frames

    @cached_property
    def camera(self) -> RigCamera | None:
        return RouteReader(self.folder).rig.front_camera

    @cached_property
    def situation(self) -> Situation:
        town = names.town_in(self.name) or ""
        try:
            record = msgspec.json.decode((self.folder / RECORD_FILE).read_bytes(), type=_RecordedSituation)
            town, weather = record.route.town if record.route else town, record.drive.weather
        except (FileNotFoundError, msgspec.DecodeError):  # another tool's route
            weather = None
        return (
            Situation(town=town, sky=sky_of(weather), daytime=daytime_of(weather)) if weather else Situation(town=town)
        )

    def frames(self, step: int = 1) -> Iterator[Frame]:
        """Rates of change look back to a frame that was read at least 0.25 s before, and are 0 in the first."""
        route = RouteReader(self.folder)
        has_boxes = route.has(BOXES)
        step_s, vehicle = step * route.frame_s, route.rig.vehicle
        earlier: deque[tuple[EgoState, dict[int, Actor]]] = deque(maxlen=math.ceil(_MIN_RATE_SPAN_S / step_s))
        for index in range(0, self.length, step):
            try:
                ego = route.ego_state(index)
                boxes = route.boxes(index) if has_boxes else {}
            except (OSError, ValueError, msgspec.DecodeError) as error:
                raise InputError(
                    f"{self.folder}: frame {index} cannot be read: {error}. Check the dataset with `routewarden audit`."
                ) from error
            before, actors_before = earlier[0] if earlier else (ego, {})
            elapsed_s = step_s * max(1, len(earlier))
            actors = tuple(_actors(boxes, actors_before, elapsed_s, ego.theta - before.theta))
            lines = [box for box in boxes.values() if box.kind in ("traffic_light", "stop_sign")]
            signal, signal_m = _signal(lines) if has_boxes else (None, None)
            yield Frame(
                index=index,
                speed_mps=ego.speed,
                acceleration_mps2=(ego.speed - before.speed) / elapsed_s,
                yaw_rate_rps=math.remainder(ego.theta - before.theta, math.tau) / elapsed_s,
                junction=bool(ego.junction),
                signal=signal,
                signal_m=signal_m,
                stop_lines=tuple(box.position[:2] for box in lines),
                speed_limit_mps=ego.speed_limit,
                path=ego.route_original,
                actors=actors,
                ego_half_size_m=vehicle.extent[:2] if vehicle else LINCOLN_HALF_SIZE_M,
            )
            earlier.append((ego, {actor.id: actor for actor in actors}))

    def picture(self, index: int) -> Path | None:
        return self.folder / self.camera.stream.file(index) if self.camera and 0 <= index < self.length else None
