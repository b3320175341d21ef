"""Turns a detour into lines that the ego could drive, with ramps that fit between the obstacles."""

from itertools import product
from typing import NamedTuple

import numpy as np

from collector.expert import detours
from collector.expert.candidates import Crossing
from collector.expert.detours import Detour, ramp_m
from collector.expert.handling import Handling
from collector.expert.interface import Task
from collector.expert.limits import FIRM_BRAKING_MPS2
from collector.expert.line import Line
from collector.geometry import Box, flat
from collector.navigation.roads import LEFT, RIGHT
from collector.world.scene import Scene

SAME_OFFSET_M, SAME_STATION_M = 0.15, 2.0
# The lengths of ramps, for the width of a lane.
RAMP_S = 2.3  # at speed
_PULL_OUT_RAMPS_M = (14.0, 11.0, 9.0, 7.5)  # from a stand
_RETURN_RAMP_M = 17.0  # out of the oncoming lane
_RETURN_EARLY_M = 2.0  # the first metres of that ramp hardly move the ego aside, so they lie beside the obstacle
_JOINING_S = 1.8  # into a gap
_DELAYS_S = (0.0, 1.5, 3.0)  # after which a change into a gap can begin
_RAMP_SHARE_BEFORE = 0.95  # this much of a ramp lies before the obstacle
_CLEARANCE, _AMPLE_CLEARANCE = 0.35 + 0.15j, 0.8 + 0.45j  # along and across
_NEARBY_M = 25.0
_HALF_OUT_M, _SWERVE_S = 1.3, 1.3  # from this far aside, the ego can be back in its lane in this time
RAMP_SLACK_M = 4.0  # this far into a ramp, the ego is still in its own lane


class Option(NamedTuple):
    line: Line
    detour: Detour | None = None
    crossing: Crossing | None = None
    fallback: "Option | None" = None  # what to return to, if the gap closes before the ego has left its lane


class LineOptions:
    """`current` is the line that the ego follows. `offers` are better ones, to be taken if the traffic allows."""

    def __init__(self, task: Task) -> None:
        self._course = task.course
        self._half_size = flat(task.ego.bounding_box.extent)
        self._pull_out_ramps_m = tuple(map(Handling.of(task.ego).ramp_m, _PULL_OUT_RAMPS_M))
        self.current = Option(Line(task, np.zeros(len(task.course.points))))
        self.offers: list[Option] = []
        self.obstacles: list[Box] = []

    def way_back(self, scene: Scene) -> Option | None:
        """The line to take if the gap that an offer was taken for closes. None once the ego is too far out."""
        fallback, here = self.current.fallback, int(scene.station)
        if fallback is None or not self.has_begun(scene):
            return fallback
        if self.current.detour is None or scene.station > self.current.detour.last:
            return None
        if abs(self.offset(scene) - fallback.line.offsets.item(here)) > _HALF_OUT_M:
            return None
        back = Option(
            self.current.line.held_from(here).shifted((scene.station, _SWERVE_S * max(scene.ego.speed, 6), 0.0))
        )
        return back if self.is_clear(back, scene) else None

    def has_begun(self, scene: Scene) -> bool:
        crossing = self.current.crossing
        return crossing is None or not crossing.is_ahead_of(scene.station)

    def offset(self, scene: Scene) -> float:
        return float(self.current.line.offsets[int(scene.station)])

    def covers(self, detour: Detour, scene: Scene) -> bool:
        """Whether the current line already makes this detour."""
        known = self.current.detour
        return (
            known is not None
            and abs(known.offset - detour.offset) < SAME_OFFSET_M
            and known.last > detour.last - SAME_STATION_M
            and known.first < max(detour.first, scene.station) + SAME_STATION_M
        )

    def option(self, detour: Detour, start: float, out_m: float, cruising: float) -> Option:
        """From the current line at `start`. A detour that has not begun by then is replaced."""
        line = self.current.line
        is_oncoming = detour.lane == "oncoming"
        back_m = ramp_m(detour.offset, _RETURN_RAMP_M if is_oncoming else RAMP_S * max(cruising, 8.0))
        back = max(detour.last - _RETURN_EARLY_M * is_oncoming, start + 0.7 * out_m)
        moved = line.shifted((start, out_m, detour.offset), (back, back_m, 0.0))
        # Halfway back, a corner of the ego is still in the way of oncoming traffic.
        crossing = (
            None
            if detour.lane == "own"
            else Crossing(start, back + back_m * (0.8 if is_oncoming else 0.5), is_oncoming)
        )
        return Option(moved, detour, crossing)

    def is_clear(self, option: Option, scene: Scene, margin: complex = _CLEARANCE) -> bool:
        last = max(option.detour.last, scene.station) if option.detour else scene.station
        stations = slice(int(scene.station) + 2, int(last) + 12)
        return not option.line.meets(self.obstacles, stations, self._half_size + margin)

    def straightened(self, scene: Scene, cruising: float) -> Option:
        """The line that leads back to the course from here."""
        length_m = ramp_m(self.offset(scene), RAMP_S * max(min(cruising, scene.ego.speed + 2), 6.0))
        return Option(self.current.line.shifted((scene.station, length_m, 0.0)))

    def latest(self, scene: Scene, ways: list[Detour], cruising: float) -> Option | None:
        """With the longest ramp that fits. If it can, that begins where the ego could still stop and wait."""
        stop = scene.station + scene.ego.speed**2 / (2 * FIRM_BRAKING_MPS2)
        for detour, margin in product(ways, (_AMPLE_CLEARANCE, _CLEARANCE)):
            is_rolling = detour.lane == "own" or abs(self.offset(scene)) > 1
            ramps_m = (RAMP_S * cruising, *self._pull_out_ramps_m) if is_rolling else self._pull_out_ramps_m
            if detour.lane == "oncoming" and not is_rolling:
                ramps_m = ramps_m[1:]  # each metre in that lane takes about two of a gap
            for earliest, for_a_lane_m in product((scene.station,) if is_rolling else (stop, scene.station), ramps_m):
                length_m = ramp_m(detour.offset - self.offset(scene), for_a_lane_m)
                start = max(detour.first - _RAMP_SHARE_BEFORE * length_m, earliest - 0.5)
                option = self.option(detour, start, length_m, cruising)
                if self.is_clear(option, scene, margin):
                    return option
        return None

    def offer(self, scene: Scene, detour: Detour, cruising: float, ends_by: float = np.inf) -> None:
        """Offers to begin the detour now, and a little later, which leaves time to draw level with a gap."""
        speed = scene.ego.speed
        sign = RIGHT if detour.offset > 0 else LEFT
        joining_speed = min(speed, self._lane_speed(scene, sign) + 2)
        for_a_lane_m = max(_JOINING_S * joining_speed, self._pull_out_ramps_m[0])
        length_m = ramp_m(detour.offset - self.offset(scene), for_a_lane_m)
        base = self.current
        if not self.has_begun(scene):
            self.current = self.straightened(scene, cruising)
        for delay_s in _DELAYS_S if detour.lane == "next" else (0.0,):
            start = scene.station + delay_s * (speed + joining_speed) / 2
            side = detours.side_of(self._course, start, max(detour.first, start + length_m), sign)
            if start + 0.75 * length_m < ends_by and detour.lane in (side.lane, "own"):
                option = self.option(detour, start, length_m, cruising)
                if self.is_clear(option, scene):
                    self.offers.append(option._replace(fallback=base))
        self.current = base

    def _lane_speed(self, scene: Scene, sign: int) -> float:
        """Of the traffic in the next lane on that side. Infinite if there is none nearby."""
        ego, speeds = scene.ego.box, []
        for body in scene.others:
            local = (body.box.centre - ego.centre) / ego.heading
            if abs(local.real) < _NEARBY_M and 2 < sign * local.imag < 5 and (body.velocity / ego.heading).real > 1:
                speeds.append(body.speed)
        return max(speeds, default=np.inf)
