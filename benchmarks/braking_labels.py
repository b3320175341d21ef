"""Whether the labels explain the expert's braking to a student. This is the suite `braking` of yield_rate.py.

    python -m benchmarks.yield_rate --suites braking --maps DIR --results FILE [--share S]

A frame is slowing if the next frame's speed is lower by over 1 m/s2. Every route counts, also a rejected one.
"""

import cmath
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from collector.drive import Driver
from collector.expert import sight
from collector.expert.builtin import Expert
from collector.expert.interface import Cause, Decision, Task
from collector.geometry import Floats, Mask, flat
from collector.world.scene import Scene
from routestore.frames.clock import FRAME_S, TICKS_PER_FRAME
from routestore.frames.presets import FRONT_CAMERA
from scoring import hard_stops
from scoring.motion import EgoTrack

SLOWING_MPS2 = 1.0
BRAKE_RATIO = 1.031  # of speed to target speed, above which PDM-Lite's controller brakes
FOLLOWER_LIMITS_MPS2 = (-8.0, 3.0)
FOLLOWER_RESPONSES_S = (0.25, 0.4, 0.6, 0.8, 1.0, 1.5, 2.0)


class SeenCause(Struct, frozen=True, array_like=True):
    kind: str  # as in Cause, or "scenery"
    id: int | None
    hidden: bool = False  # behind other actors; not measured for lights, signs and scenery
    out_of_view: bool = False  # of the front camera; not measured for scenery
    in_boxes: bool = False


class HardStop(Struct, frozen=True):
    frame: int
    speeds: list[float]
    explained: bool  # by the gate's rule
    named: str  # the kind of the expert's first cause


class RouteBraking(Struct, frozen=True):
    """The lists but `hard_stops` are by frame."""

    speeds: list[float]
    target_speeds: list[float]
    causes: list[list[SeenCause]]
    hard_stops: list[HardStop]


def is_in_view(point: complex) -> bool:
    """Whether a point of the ego frame is within the front camera's horizontal field of view."""
    mount = FRONT_CAMERA.mount
    return abs(math.degrees(cmath.phase(point - complex(mount.x, mount.y)))) <= FRONT_CAMERA.fov_deg / 2


def _seen(cause: Cause, scene: Scene) -> SeenCause:
    if cause.id is None:
        return SeenCause("scenery", None)
    ego, hidden = scene.ego, False
    points = [flat(scene.snapshot.find(cause.id).get_transform().location)]  # of a light or sign, its pole
    if cause.kind not in ("light", "stop_sign"):
        bodies = scene.within(abs(points[0] - ego.box.centre) + 10)
        for body in (body for body in bodies if body.id == cause.id):
            hidden = sight.is_hidden(body, ego, bodies)
            half = body.box.half_size
            points = [
                body.box.centre + body.box.heading * at for at in (half, -half, half.conjugate(), -half.conjugate())
            ]
    in_view = any(is_in_view((point - ego.box.centre) / ego.box.heading) for point in points)
    return SeenCause(cause.kind, cause.id, hidden, not in_view)


class _WatchedExpert(Expert):
    def __init__(self, task: Task, causes: list[list[SeenCause]]) -> None:
        super().__init__(task)
        self._seen_causes = causes

    def step(self, scene: Scene) -> Decision:
        decision = super().step(scene)
        if scene.tick % TICKS_PER_FRAME == 0:
            self._seen_causes.append([_seen(cause, scene) for cause in decision.causes])
        return decision


class WatchedDriver(Driver):
    """`causes` holds the built-in expert's causes on each frame of the latest route."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.causes: list[list[SeenCause]] = []
        self._expert = self._watched_expert

    def _watched_expert(self, task: Task) -> Expert:
        self.causes = []
        return _WatchedExpert(task, self.causes)


def measure(track: EgoTrack, boxes_of: hard_stops.BoxesOf, causes: Sequence[Sequence[SeenCause]]) -> RouteBraking:
    checked = []
    for index, named in enumerate(causes):
        ids = {box.id for box in boxes_of(index)} if named else set()
        checked.append([replace(cause, in_boxes=cause.id in ids) for cause in named])
    speeds, unexplained = track.speed.round(3).tolist(), hard_stops.unexplained(track, boxes_of)
    stops = [
        HardStop(
            stop.start,
            speeds[stop.start : stop.stop],
            stop not in unexplained,
            next((causes[index][0].kind for index in stop if causes[index]), "nothing"),
        )
        for stop in hard_stops.find(track)
    ]
    return RouteBraking(speeds, [round(frame.target_speed, 3) for frame in track.frames], checked, stops)


def followed(speeds: Floats, targets: Floats, response_s: float) -> Floats:
    """The next frame's speeds, for a car that closes the gap to its target speed in `response_s`."""
    return np.asarray(speeds + FRAME_S * np.clip((targets - speeds) / response_s, *FOLLOWER_LIMITS_MPS2))


def _share(count: int, total: int) -> str:
    return f"{count} of {total} ({count / max(total, 1):.1%})"


def _report_hard_stops(routes: Mapping[str, RouteBraking]) -> None:
    stops = [(name, stop) for name, route in routes.items() for stop in route.hard_stops]
    without_cause = sum(not stop.explained for _, stop in stops)
    print(f"  stops over {hard_stops.HARD_MPS2:g} m/s2: {len(stops)}, of which {without_cause} without a cause")
    for name, stop in stops:
        speeds = " ".join(f"{speed:.1f}" for speed in stop.speeds)
        verdict = "explained" if stop.explained else "WITHOUT A CAUSE"
        print(f"    {name}, frame {stop.frame}: {speeds} m/s, for {stop.named}; {verdict}")


def _report_causes(slowing: Sequence[Sequence[SeenCause]]) -> None:
    firsts = [causes[0] for causes in slowing if causes]
    unseen = sum(cause.hidden or cause.out_of_view for cause in firsts)
    print(f"  slowing frames whose first cause is hidden or out of view: {_share(unseen, len(slowing))}")
    for kind, count in Counter(cause.kind for cause in firsts).most_common():
        hidden = sum(cause.hidden for cause in firsts if cause.kind == kind)
        outside = sum(cause.out_of_view for cause in firsts if cause.kind == kind)
        hidden_text = _share(hidden, count) if kind in ("vehicle", "walker", "static") else "not measured"
        outside_text = _share(outside, count) if kind != "scenery" else "not measured"
        print(f"    {kind}, {count} frames: hidden {hidden_text}; out of view {outside_text}")
    print(f"    no cause named, as before a bend or a lower limit: {len(slowing) - len(firsts)} frames")


def _report_follower(speeds: Floats, targets: Floats, following: Floats, slowing: Mask) -> None:
    """The response time is the one that fits best, so that the figure does not depend on how an expert is tuned."""
    errors = {each: np.abs(followed(speeds, targets, each) - following) for each in FOLLOWER_RESPONSES_S}
    response_s = min(errors, key=lambda each: errors[each].mean())
    print(f"  mean error of the next frame's speed, following target_speed with a response time of {response_s} s:")
    for name, chosen in (("all frames", np.ones(len(speeds), bool)), ("slowing frames", slowing)):
        if chosen.any():
            error, unchanged = errors[response_s][chosen].mean(), np.abs(speeds - following)[chosen].mean()
            print(f"    {name}: {error:.3f} m/s, against {unchanged:.3f} m/s for keeping the speed")


def report(routes: Mapping[str, RouteBraking]) -> None:
    speeds = np.array([speed for route in routes.values() for speed in route.speeds[:-1]])
    following = np.array([speed for route in routes.values() for speed in route.speeds[1:]])
    targets = np.array([speed for route in routes.values() for speed in route.target_speeds[:-1]])
    causes = [named for route in routes.values() for named in route.causes[:-1]]
    slowing = speeds - following > SLOWING_MPS2 * FRAME_S

    _report_hard_stops(routes)
    over_target = int((speeds > BRAKE_RATIO * targets)[slowing].sum())
    print(f"  slowing frames with speed over {BRAKE_RATIO} x target_speed: {_share(over_target, int(slowing.sum()))}")
    _report_causes([causes[index] for index in np.flatnonzero(slowing)])
    actors = [cause for named in causes for cause in named if cause.id is not None]
    print(f"  causes in boxes, on all frames: {_share(sum(cause.in_boxes for cause in actors), len(actors))}")
    scenery = sum(cause.id is None for named in causes for cause in named)
    print(f"  causes that are scenery, which has no box: {scenery}")
    _report_follower(speeds, targets, following, slowing)
