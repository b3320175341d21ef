"""How risky one frame is, by rules over the actors' class, distance and closing speed, the road and the light."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from curation.risk_settings import Heading, Place, Rule
from curation.sources.recording import Actor, Frame

REACH_M = 45.0
_LOOK_AHEAD_S = 2.0
_DRIFT_MPS = 0.4  # slower than this across the path is lane keeping
_QUEUE_M = 12.0  # at most, from a waiting vehicle's centre to the stop line or to the next one
_SIGHT_M = 54.0  # what a vehicle this far off waits for may lie beyond the 64 m that are recorded
_MAX_QUEUE = 20
_ALIGNED_COSINE = 0.7  # about 45 degrees
_SWERVE_REACH_M = 12.0  # further ahead, the ego is taken to be back in its lane
_FLAT_M = 0.2  # a prop lower than this is driven over


class Encounter(NamedTuple):
    """An actor as the ego meets it."""

    actor: Actor
    place: Place
    heading: Heading
    distance_m: float  # between the bodies: along the path for an actor in it or entering it
    closing_mps: float

    @property
    def contact_s(self) -> float:
        return self.distance_m / self.closing_mps if self.closing_mps > 0.1 else math.inf


class Risk(Struct, frozen=True, gc=False):
    rule: str
    level: float  # the rule's, less up to a tenth while contact is far off
    actor: Actor | None = None
    distance_m: float | None = None
    closing_mps: float | None = None

    def __str__(self) -> str:
        rule = self.rule.replace("_", " ")
        if self.actor is None:
            return rule
        return f"{rule}: {self.actor.kind} at {self.distance_m:.0f} m, closing at {self.closing_mps:.1f} m/s"


def _path(frame: Frame) -> NDArray[np.complex128]:
    """As x + iy. Without a planned one, the arc that the ego is on."""
    if len(frame.path) > 1:
        return np.array([0, *(complex(*point) for point in frame.path)], np.complex128)
    bend = (frame.yaw_rate_rps or 0.0) / max(frame.speed_mps or 0.0, 2.0)
    return np.cumsum(np.exp(1j * bend * np.arange(REACH_M)))


def _queued(actor: Actor, frame: Frame) -> bool:
    """Follows the vehicles ahead of it, one by one, to a stop line or out of sight."""
    for _ in range(_MAX_QUEUE):
        here, turn = complex(*actor.position[:2]), cmath.rect(1, -actor.yaw)
        reach_m = _QUEUE_M + 2 * abs(actor.speed_mps)
        lines = ((complex(*line) - here) * turn for line in frame.stop_lines)
        if abs(here) > _SIGHT_M or any(-3 < line.real < reach_m and abs(line.imag) < 2 for line in lines):
            return True
        ahead = [
            (to.real, other)
            for other in frame.actors
            if other.kind == "vehicle" and other.speed_mps < actor.speed_mps + 4
            if 2 < (to := (complex(*other.position[:2]) - here) * turn).real < reach_m
            and abs(to.imag) < 1 + to.real / 5
            and math.cos(other.yaw - actor.yaw) > 0.5
        ]
        if not ahead:
            return False
        actor = min(ahead, key=lambda pair: pair[0])[1]
    return True


def is_flat(actor: Actor) -> bool:
    return actor.kind == "static" and 2 * actor.extent[2] < _FLAT_M


def _heading(cosine: float) -> Heading:
    if abs(cosine) <= _ALIGNED_COSINE:
        return "crossing"
    return "same" if cosine > 0 else "oncoming"


def encounters(frame: Frame) -> list[Encounter]:
    """The actors within reach, nearest first."""
    solid = (actor for actor in frame.actors if not is_flat(actor))
    near = [actor for actor in solid if math.hypot(*actor.position[:2]) < REACH_M and abs(actor.position[2]) < 4]
    if not near:
        return []
    path, ego_mps = _path(frame), frame.speed_mps or 0.0
    ego_length, ego_width = frame.ego_half_size_m
    steps = np.diff(path)
    along_m = np.cumsum(np.abs(steps)) - np.abs(steps)
    centres = np.array([complex(*actor.position[:2]) for actor in near])
    # While the ego passes an obstacle it is beside its lane, and what is close counts from where the ego is.
    swerved_m = -path.item(1).imag if len(frame.path) > 1 and abs(path.item(1).imag) > 1 else 0.0
    found = []
    for actor, centre, at in zip(near, centres.tolist(), np.abs(centres[:, None] - path[:-1]).argmin(1), strict=True):
        lane = cmath.phase(steps[at])
        offset = (centre - path.item(at)) * cmath.rect(1, -lane)
        facing = cmath.rect(1, actor.yaw - lane)
        velocity = actor.speed_mps * facing
        length, width, _ = actor.extent
        ahead_m = along_m.item(at) + offset.real
        if ahead_m < _SWERVE_REACH_M:
            offset -= 1j * swerved_m
        clear_m = abs(offset.imag) - ego_width - abs(facing.imag) * length - abs(facing.real) * width
        inwards_mps = -math.copysign(1, offset.imag) * velocity.imag
        place: Place = "aside"
        if ahead_m > ego_length and abs(offset.real) < 3:
            if clear_m < 0 and (abs(offset.imag) < 1 or inwards_mps < _DRIFT_MPS):
                place = "in_path"
            elif inwards_mps >= _DRIFT_MPS and clear_m < inwards_mps * _LOOK_AHEAD_S:
                place = "entering"
        if place == "aside":
            distance_m = abs(centre) - ego_width - width
            closing_mps = (
                (ego_mps - cmath.rect(actor.speed_mps, actor.yaw)) * cmath.rect(1, -cmath.phase(centre))
            ).real
        else:
            distance_m = ahead_m - ego_length - abs(facing.real) * length - abs(facing.imag) * width
            closing_mps = ego_mps - velocity.real
        # Before a turn the ego and its path point different ways, and a vehicle may be in line with either.
        alike = max(facing.real, math.cos(actor.yaw))
        found.append(Encounter(actor, place, _heading(alike), max(distance_m, 0.0), closing_mps))
    return sorted(found, key=lambda each: each.distance_m)


def _reaches(value: float | None, minimum: float | None) -> bool:
    return minimum is None or (value is not None and value >= minimum)


def _scene_fits(rule: Rule, frame: Frame, daytime: str) -> bool:
    """A condition on an unknown value fails. An unknown road counts as open, and an unknown signal as none."""
    speed, gain, turn = frame.speed_mps, frame.acceleration_mps2, frame.yaw_rate_rps
    return (
        _reaches(speed, rule.min_ego_speed_mps)
        and _reaches(None if gain is None else -gain, rule.min_ego_braking_mps2)
        and _reaches(None if speed is None or turn is None else abs(speed * turn), rule.min_ego_lateral_mps2)
        and (not rule.road or bool(frame.junction) == (rule.road == "junction"))
        and (not rule.signals or (frame.signal or "none") in rule.signals)
        and (not rule.tags or any(tag in frame.tags for tag in rule.tags))
        and (not rule.daytimes or daytime in rule.daytimes)
    )


def _actor_fits(rule: Rule, met: Encounter, frame: Frame) -> bool:
    speed = abs(met.actor.speed_mps)
    return (
        met.actor.kind in rule.classes
        and (not rule.places or met.place in rule.places)
        and (not rule.headings or met.heading in rule.headings)
        and (rule.max_distance_m is None or met.distance_m <= rule.max_distance_m)
        and (rule.max_contact_s is None or met.contact_s <= rule.max_contact_s)
        and (rule.max_speed_mps is None or speed <= rule.max_speed_mps)
        and _reaches(speed, rule.min_speed_mps)
        and _reaches(met.closing_mps, rule.min_closing_mps)
        and _reaches(-met.actor.acceleration_mps2, rule.min_braking_mps2)
        and (rule.max_yaw_rate_dps is None or math.degrees(abs(met.actor.yaw_rate_rps)) <= rule.max_yaw_rate_dps)
        and (rule.queued is None or rule.queued == (met.actor.kind != "static" and _queued(met.actor, frame)))
    )


def assess(frame: Frame, rules: Sequence[Rule], daytime: str = "", met: list[Encounter] | None = None) -> list[Risk]:
    """Each rule that fires, with the nearest actor that it fits, the highest level first.

    `rules` is `RiskSettings.in_force()`. Pass `met` if you have the frame's encounters already.
    """
    met = encounters(frame) if met is None else met
    risks = []
    for rule in rules:
        if not _scene_fits(rule, frame, daytime):
            continue
        if not rule.classes:
            risks.append(Risk(rule.name, rule.level))
        elif first := next((each for each in met if _actor_fits(rule, each, frame)), None):
            level = rule.level * (0.9 + 0.1 / (1 + first.contact_s / 4))
            risks.append(Risk(rule.name, level, first.actor, first.distance_m, first.closing_mps))
    return sorted(risks, key=lambda risk: -risk.level)
