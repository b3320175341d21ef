"""The labels of a saved frame, as SimLingo and carla_garage read them. The ego frame is x forward, y right."""

import cmath
import math

from collector.capture.route_label import points_ahead
from collector.expert.interface import Cause, Decision
from collector.navigation.course import Command, Course
from collector.navigation.signals import RouteSignals
from collector.world.scene import Scene
from routestore.frames.labels import Measurement, Point2

_GOAL_REACHED_M = 7.5
_GOAL_NEAR_M = 50.0  # along the course; a long route can come close to a goal well before it gets there
_CLOSE_M = 20.0
_AFFECTS_FROM_M = 64.0
_CLEARED_AFTER_M = 2.0
_STOPPED_MPS = 0.1
_HAZARD_SHARE = 0.5  # a cause counts as a hazard once it holds the expert below this share of the speed limit


def _pair(point: complex) -> Point2:
    return round(point.real, 4), round(point.imag, 4)


def cause_ids(decision: Decision) -> set[int]:
    """The actors and signals that the expert slows for. Scenery has no id."""
    return {cause.id for cause in decision.causes if cause.id is not None}


class Measurer:
    def __init__(self, course: Course, signals: RouteSignals, augmentation: tuple[float, float]) -> None:
        self._course, self._signals, self._augmentation = course, signals, augmentation
        self._target = 1  # the index of the goal ahead
        self._stopped_at: float | None = None  # the station of the last stop sign that the ego stood at

    def measure(self, scene: Scene, decision: Decision) -> Measurement:
        course, ego = self._course, scene.ego
        position, heading = ego.box.centre, ego.box.heading
        self._pass_goals(scene)
        goals = course.goals
        target, after = goals[self._target], goals[min(self._target + 1, len(goals) - 1)]
        aim = (decision.aim - position) / heading
        here = min(round(scene.station), len(course.points) - 1)
        original = points_ahead(course.points, scene.station, ego.box)
        state = scene.snapshot.find(ego.id)
        slowed = decision.target_speed < _HAZARD_SHARE * min(scene.speed_limit, 10.0)
        by_kind: dict[str, Cause] = {cause.kind: cause for cause in reversed(decision.causes) if slowed}
        vehicle, walker = by_kind.get("vehicle"), by_kind.get("walker")
        first = decision.causes[0] if decision.causes else None
        walkers = [
            (abs(body.box.centre - scene.ego.box.centre), body.id) for body in scene.others if body.kind == "walker"
        ]
        walker_m, walker_id = min(walkers, default=(math.inf, None))
        return Measurement(
            pos_global=_pair(position),
            theta=cmath.phase(heading),
            ego_matrix=state.get_transform().get_matrix(),
            speed=state.get_velocity().length(),
            target_speed=float(decision.target_speed),
            speed_limit=scene.speed_limit,
            target_point=_pair((target.position - position) / heading),
            target_point_next=_pair((after.position - position) / heading),
            command=int(goals[self._target - 1].command if self._target > 1 else Command.FOLLOW),
            next_command=int(target.command),
            route=original if decision.line is None else points_ahead(decision.line, scene.station, ego.box),
            route_original=original,
            changed_route=decision.line is not None and bool(decision.line[here] != course.points[here]),
            aim_wp=_pair(aim),
            angle=cmath.phase(aim) / (math.pi / 2),
            steer=float(decision.steer),
            throttle=float(decision.throttle),
            brake=bool(decision.target_speed == 0),
            control_brake=bool(decision.brake > 0),
            junction=bool(course.junction[here]),
            augmentation_translation=self._augmentation[0],
            augmentation_rotation=self._augmentation[1],
            light_hazard="light" in by_kind,
            stop_sign_hazard="stop_sign" in by_kind,
            vehicle_hazard=vehicle is not None,
            vehicle_affecting_id=vehicle.id if vehicle else None,
            walker_hazard=walker is not None,
            walker_affecting_id=walker.id if walker else None,
            stop_sign_close=any(
                -_CLEARED_AFTER_M < sign.station - scene.station < _CLOSE_M for sign in self._signals.stop_signs
            ),
            walker_close=walker_m < _CLOSE_M,
            walker_close_id=walker_id if walker_m < _CLOSE_M else None,
            speed_reduced_by_obj_type=first.type_id if first else None,
            speed_reduced_by_obj_id=first.id if first else None,
            speed_reduced_by_obj_distance=round(float(first.distance_m), 4) if first else None,
        )

    def affecting(self, scene: Scene, decision: Decision) -> set[int]:
        """The next light on the course, and the next stop sign until the stop there has been made, if they are near.

        One that the expert slows for counts at any distance.
        """
        near, far = scene.station - _CLEARED_AFTER_M, scene.station + _AFFECTS_FROM_M
        lights = [light for light in self._signals.lights if near < light.station < far][:1]
        signs = [sign for sign in self._signals.stop_signs if near < sign.station < far][:1]
        if signs and scene.ego.speed < _STOPPED_MPS and signs[0].station - scene.station < signs[0].reach_m:
            self._stopped_at = signs[0].station
        if signs and signs[0].station == self._stopped_at and all(each.kind != "stop_sign" for each in decision.causes):
            signs = []
        on_course = {light.actor.id for light in self._signals.lights if light.station > near}
        on_course |= {sign.actor.id for sign in self._signals.stop_signs if sign.station > near}
        nearest = {light.actor.id for light in lights} | {sign.actor.id for sign in signs}
        return nearest | (on_course & cause_ids(decision))

    def _pass_goals(self, scene: Scene) -> None:
        goals = self._course.goals
        for index in range(self._target, len(goals) - 1):
            goal = goals[index]
            if goal.station > scene.station + _GOAL_NEAR_M:
                break
            if goal.station < scene.station or abs(goal.position - scene.ego.box.centre) <= _GOAL_REACHED_M:
                self._target = index + 1
