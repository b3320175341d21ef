"""Decides whether a scenario confronted the ego, from the poses and light states that the server reports.

A script only says which rule applies. docs/scenarios.md gives the rules in words.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import carla

from collector.geometry import Box, Boxes, flat, touching
from collector.scenarios.actors import StagedActor
from collector.scenarios.flows import Flow
from collector.scenarios.junctions import Junction
from collector.scenarios.layout import RoadLayout
from collector.scenarios.paths import SAME_LEVEL_M, Path
from collector.world.scene import Body, Scene

REACH_M, REACH_S = 25.0, 3.0  # a place is in the ego's reach if it is within either, along the route
CONFLICT_S = 3.0
MAX_AWAY_M = 55.0
LIGHT_REACH_M = 40.0
_LANE_EDGE_M = 0.2  # an actor has to reach farther than this into the ego's lane
_BESIDE_M = 1.5
_EGO_TRACK = 0.5 + 1.0j  # half sizes of a metre of it
_MOVING_MPS = 0.5
_COMPLETE_WITHIN_M = 12.0  # a drive counts as complete a little before its end
_MERGED_M = 15.0  # the ego may change lane this much later than its route does


@dataclass(frozen=True)
class Rule:
    check: Callable[[Scene], Sequence[int] | None]  # the ids of the actors that confront the ego now, or None
    missed: str  # the note if that never happens
    dates_from_cue: bool = False  # its first frame is that of the cue, not that of the confrontation


def _reach_m(scene: Scene) -> float:
    return max(REACH_M, REACH_S * scene.ego.speed)


def _near_bodies(actors: Iterable[StagedActor], scene: Scene) -> list[Body]:
    bodies = filter(None, (actor.body(scene) for actor in actors))
    return [body for body in bodies if abs(body.box.centre - scene.ego.box.centre) < MAX_AWAY_M]


def _moving(actors: Iterable[StagedActor], scene: Scene) -> list[Body]:
    return [body for body in _near_bodies(actors, scene) if body.speed > _MOVING_MPS]


class Rules:
    """Makes the rules of one scenario. `own` gives the ids of its actors, which do not count as being in between."""

    def __init__(self, layout: RoadLayout, trigger: int, own: Callable[[], Iterable[int]]) -> None:
        self._layout, self._course, self._trigger, self._own = layout, layout.course, trigger, own

    def _first_on_route(
        self, bodies: list[Body], first: float, last: float, half_size: complex
    ) -> tuple[Body, int] | None:
        """The nearest of them that reaches into the route between two stations, and its station."""
        start = max(int(first), 0)
        stretch = slice(start, max(int(last), 0))
        boxes = Boxes.of([body.box for body in bodies])
        hits = touching(boxes, self._course.points[stretch], self._course.headings[stretch], half_size)
        for step, which in sorted(zip(hits[1].tolist(), hits[0].tolist(), strict=True)):
            if abs(bodies[which].z - self._course.z.item(start + step)) < SAME_LEVEL_M:
                return bodies[which], start + step
        return None

    def _has_vehicle_between(self, scene: Scene, first: float, last: float) -> bool:
        own = set(self._own())
        others = [body for body in scene.others if body.kind == "vehicle" and body.id not in own]
        return self._first_on_route(others, first, last, _EGO_TRACK) is not None

    def has_vehicle_before(self, actor: StagedActor, scene: Scene) -> bool:
        """Whether another vehicle is within a few car lengths before an actor that stands on the route."""
        station = actor.place.station or 0.0
        return self._has_vehicle_between(scene, max(scene.station + 2, station - 15), station - 2)

    def _is_open(self, scene: Scene, station: float) -> bool:
        """Whether nothing else keeps the ego from that station: no light that is not green, and no other vehicle."""
        lights = (light for light in self._layout.lights if scene.station < light.station <= station + 1)
        if any(light.actor.state != carla.TrafficLightState.Green for light in lights):
            return False
        return not self._has_vehicle_between(scene, scene.station + 2, station - 2)

    def _in_lane(self, bodies: list[Body], scene: Scene) -> list[int] | None:
        if not bodies:
            return None
        lane = complex(0.5, self._course.spots[int(scene.station)].waypoint.lane_width / 2 - _LANE_EDGE_M)
        found = self._first_on_route(bodies, scene.station + 2, scene.station + _reach_m(scene), lane)
        return [found[0].id] if found and self._is_open(scene, found[1]) else None

    def blocks_lane(self, actors: Sequence[StagedActor], *, wider_m: float = 0.0) -> Rule:
        """`wider_m` is for an open door, which no box includes."""

        def check(scene: Scene) -> list[int] | None:
            bodies = _near_bodies(actors, scene)
            boxes = (Box(body.box.centre, body.box.heading, body.box.half_size + 1j * wider_m) for body in bodies)
            return self._in_lane([body._replace(box=box) for body, box in zip(bodies, boxes, strict=True)], scene)

        return Rule(check, "it was never the first thing in the ego's lane within reach")

    def cuts_in(self, actor: StagedActor) -> Rule:
        was_beside = False

        def check(scene: Scene) -> list[int] | None:
            nonlocal was_beside
            if not was_beside and (bodies := _near_bodies([actor], scene)):
                around = scene.station - 2 * MAX_AWAY_M, scene.station + 2 * MAX_AWAY_M
                was_beside = self._first_on_route(bodies, *around, _EGO_TRACK) is None
            return self._in_lane(_moving([actor], scene), scene) if was_beside else None

        return Rule(check, "it did not enter the lane right ahead of the ego", dates_from_cue=True)

    def brakes_ahead(self, actor: StagedActor) -> Rule:
        has_led = False

        def check(scene: Scene) -> list[int] | None:
            nonlocal has_led
            body = actor.body(scene)
            has_led = has_led or (body is not None and body.speed > _MOVING_MPS)
            standing = [body for body in _near_bodies([actor], scene) if body.speed < _MOVING_MPS]
            return self._in_lane(standing, scene) if has_led else None

        return Rule(check, "the car did not come to a stop right ahead of the ego", dates_from_cue=True)

    def _meets(
        self, lines: Sequence[tuple[Path, Callable[[], Sequence[StagedActor]]]]
    ) -> Callable[[Scene], list[int] | None]:
        meetings = []
        for path, actors in lines:
            meeting = self._layout.path_meeting(path, self._trigger)
            if meeting is not None:
                meetings.append((path.main_part.item(meeting.along_m), meeting, actors))

        def check(scene: Scene) -> list[int] | None:
            for point, meeting, actors in meetings:
                moving = _moving(actors(), scene)
                if found := self._in_lane(moving, scene):
                    return found
                if not -_MERGED_M < meeting.station - scene.station < _reach_m(scene):
                    continue
                for body in moving:
                    offset = point - body.box.centre
                    is_due = (offset / body.velocity).real > 0 and abs(offset) < CONFLICT_S * body.speed
                    # Once the ego is past the point, only a vehicle that follows it from there still concerns it.
                    follows = (body.box.heading / scene.ego.box.heading).real > 0.7
                    if (
                        is_due
                        and (meeting.station > scene.station or follows)
                        and self._is_open(scene, meeting.station)
                    ):
                        return [body.id]
            return None

        return check

    def crosses(self, *actors: StagedActor) -> Rule:
        """For actors that have just been given a mover."""
        if not all(actor.mover for actor in actors):
            raise ValueError("`crosses` needs the actor's way, so call its `cross`, or `drive`, first")
        lines = [(actor.mover.path, lambda actor=actor: [actor]) for actor in actors if actor.mover]
        return Rule(self._meets(lines), "it and the ego did not meet within 3 s", dates_from_cue=True)

    def meets_flow(self, *flows: Flow) -> Rule:
        lines = [(flow.path, lambda flow=flow: flow.vehicles) for flow in flows]
        if not any(self._layout.path_meeting(flow.path, self._trigger) for flow in flows):
            return Rule(lambda _: None, "the lane of its flow never meets the route")
        return Rule(self._meets(lines), "no vehicle of the flow and the ego met within 3 s")

    def invades_lane(self, flow: Flow) -> Rule:
        def check(scene: Scene) -> list[int] | None:
            return self._in_lane(_moving(flow.vehicles, scene), scene)

        return Rule(check, "no oncoming car reached into the ego's lane")

    def comes_from_behind(self, actor: StagedActor) -> Rule:
        def check(scene: Scene) -> list[int] | None:
            for body in _near_bodies([actor], scene):
                offset = (scene.ego.box.centre - body.box.centre) / body.box.heading
                if body.speed < _MOVING_MPS or offset.real < abs(offset.imag):
                    continue
                if not self._has_vehicle_between(scene, scene.station - abs(offset) + 4, scene.station - 3):
                    return [body.id]
            return None

        return Rule(check, "it never came up right behind the ego")

    def shows(self, junction: Junction, state: str) -> Rule:
        """The ego's light is "Red" or "Green". A red one counts only with no vehicle between it and the ego."""
        light, station = junction.light, junction.entry

        def check(scene: Scene) -> list[int] | None:
            if light is None or str(light.state) != state or not 0 < station - scene.station < LIGHT_REACH_M:
                return None
            return None if state == "Red" and self._has_vehicle_between(scene, scene.station + 2, station) else []

        return Rule(check, f"the ego did not come up to a {state.lower()} light")

    def drives_past(self, station: float) -> Rule:
        """For a type whose whole task is the route up to this station."""
        last = min(station, self._course.end - _COMPLETE_WITHIN_M)
        return Rule(lambda scene: [] if scene.station >= last else None, "the ego did not get through it", True)

    def drives_over(self, patches: Sequence[StagedActor], within_m: float) -> Rule:
        def check(scene: Scene) -> list[int] | None:
            for patch in patches if scene.ego.speed > _MOVING_MPS else ():
                state = patch.actor and scene.snapshot.find(patch.actor.id)
                if state and abs(flat(state.get_transform().location) - scene.ego.box.centre) < within_m:
                    return [state.id]
            return None

        return Rule(check, "the ego drove over none of the debris")

    def is_parked_behind(self, car: StagedActor) -> Rule:
        def check(scene: Scene) -> list[int] | None:
            is_off_route = abs(scene.ego.box.centre - self._course.points.item(round(scene.station))) > _BESIDE_M
            for body in _near_bodies([car], scene) if is_off_route else ():
                offset = (body.box.centre - scene.ego.box.centre) / scene.ego.box.heading
                if offset.real > 0 and abs(offset.imag) < _BESIDE_M:
                    return [body.id]
            return None

        return Rule(check, "the ego did not stand beside its lane, behind the parked car")
