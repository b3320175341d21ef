"""Where along a course the traffic lights and stop signs apply."""

from typing import NamedTuple

import carla
import numpy as np

from collector.geometry import Box, Boxes, facing, touching
from collector.navigation.course import Course
from collector.navigation.stop_lines import TownSignal, TownSignals, stop_line
from routestore.evidence import LaneId
from scoring.rules import STOP_REACH_M

_SIGN_BOX_SCALE = 1.2


class RouteLight(NamedTuple):
    actor: carla.TrafficLight
    station: float  # of the stop line, which is where the junction begins
    setback_m: float  # from the line back to the middle of the light's trigger volume


class RouteStopSign(NamedTuple):
    actor: carla.TrafficSign
    station: float  # nearest to the middle of its trigger volume
    reach_m: float  # a stop counts from this far before it
    end: float  # and up to this station


class LaneLight(NamedTuple):
    actor: carla.TrafficLight
    line: complex


def _runs(stations: list[int]) -> list[list[int]]:
    """Splits stations into runs, as a long route can pass one place twice."""
    return [run.tolist() for run in np.split(stations, np.flatnonzero(np.diff(stations) > 1) + 1) if len(run)]


class RouteSignals:
    """The traffic lights and stop signs that apply to the ego, each in the order of the course."""

    def __init__(self, signals: TownSignals, course: Course) -> None:
        self._course = course
        self.lights: list[RouteLight] = []
        self.stop_signs: list[RouteStopSign] = []
        self.by_lane: dict[LaneId, LaneLight] = {}  # of every approach to the junctions on the course
        for signal in signals.along(course.poses()):
            if signal.is_light:
                self._add_light(signal)
            else:
                self._add_stop_sign(signal)
        self.lights.sort(key=lambda light: light.station)
        self.stop_signs.sort(key=lambda sign: sign.station)

    def _add_light(self, signal: TownSignal) -> None:
        course, trigger = self._course, complex(*signal.trigger[:2])
        found: list[float] = []
        for line in map(stop_line, signal.stop_waypoints):
            middle, heading = complex(line.x, line.y), np.exp(1j * np.radians(line.yaw_deg))
            setback_m = ((middle - trigger) / heading).real
            self.by_lane[line.lane] = LaneLight(signal.actor, middle)
            local = (course.points - middle) / heading
            crossing = (np.abs(local.real) < 1) & (np.abs(local.imag) < 0.6 * line.width_m)
            crossing &= ((course.headings / heading).real > 0.7) & (np.abs(course.z - signal.trigger[2]) < 5)
            for first, *_ in _runs(np.flatnonzero(crossing).tolist()):
                station = float(first - local.real[first])
                if all(abs(station - other) > 5 for other in found):
                    found.append(station)
                    self.lights.append(RouteLight(signal.actor, station, float(setback_m)))

    def _add_stop_sign(self, signal: TownSignal) -> None:
        course, middle = self._course, complex(*signal.trigger[:2])
        away_m = np.hypot(np.abs(course.points - middle), course.z - signal.trigger[2])
        if away_m.min() >= STOP_REACH_M:
            return
        # The leaderboard ignores the rotation of the trigger volume. A stop is due if the course meets it either way.
        half_size = complex(*signal.as_stop_sign().half_size_m) * _SIGN_BOX_SCALE
        turned = facing(signal.actor.get_transform().rotation)
        volumes = Boxes.of([Box(middle, turned, half_size), Box(middle, 1, half_size)])
        inside = set(touching(volumes, course.points, course.headings, 0.5 + 0.1j)[1].tolist())
        for run in _runs(np.flatnonzero(away_m < STOP_REACH_M).tolist()):
            if inside.intersection(run):
                nearest = min(run, key=away_m.item)
                station = course.locate(middle, nearest)
                beyond_m = np.arange(0.0, STOP_REACH_M, 0.1)
                onward = np.interp(station + beyond_m, np.arange(len(away_m)), course.points) - middle
                in_volume = (np.abs(onward.real) < half_size.real) & (np.abs(onward.imag) < half_size.imag)
                end = station + float(beyond_m[in_volume].max(initial=0.0))
                self.stop_signs.append(RouteStopSign(signal.actor, station, max(station - run[0], 0.5), end))
