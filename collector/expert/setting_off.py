"""Waits for standing vehicles that may set off into the ego's way."""

import numpy as np

from collector.expert.limits import HARDEST_BRAKING_MPS2, Limit, braking_for, cause_of
from collector.expert.line_options import RAMP_SLACK_M, LineOptions
from collector.world.scene import Body, Scene

_BESIDE_M = 6.0 + 4.5j  # along and across
_PATIENCE_TICKS = 100
_PULLED_OUT_MPS = 3.0


class SettingOff:
    def __init__(self) -> None:
        self._beside_until = _PATIENCE_TICKS
        self._pulls_out_until: dict[int, int] = {}  # by actor id, the last tick on which the ego waits for it

    def beside(self, scene: Scene, lines: LineOptions, bodies: list[Body]) -> list[Limit]:
        """Does not pull out beside one of `bodies` that stands in that lane, since it may drive off at any moment."""
        crossing, ego = lines.current.crossing, scene.ego
        if crossing is None or lines.has_begun(scene) or scene.station < crossing.start - 3:
            self._beside_until = scene.tick + _PATIENCE_TICKS
        elif scene.tick < self._beside_until:
            entered = lines.current.line.points[int(crossing.start) : int(crossing.end) + 2]
            side = ((entered.item(len(entered) // 2) - ego.box.centre) / ego.box.heading).imag
            for body in bodies:
                local = (body.box.centre - ego.box.centre) / ego.box.heading
                is_beside = abs(local.real) < _BESIDE_M.real and 0 < local.imag * np.sign(side) < _BESIDE_M.imag
                if is_beside and body.kind == "vehicle" and body.speed < 1:
                    return [Limit(crossing.start, 0.0, RAMP_SLACK_M, cause_of(body, ego))]
        return []

    def ahead(self, scene: Scene, parked: list[Body], bodies: list[Body]) -> list[Limit]:
        """Stays behind a parked vehicle whose driver is setting off, if there is still time to."""
        ego, limits = scene.ego, []
        for body in parked:
            is_new = body.kind == "vehicle" and body.id not in self._pulls_out_until
            if is_new and body.actor.get_control().throttle > 0:
                self._pulls_out_until[body.id] = scene.tick + _PATIENCE_TICKS
        for body in bodies:
            if scene.tick < self._pulls_out_until.get(body.id, 0) and body.speed < _PULLED_OUT_MPS:
                local = (body.box.centre - ego.box.centre) / ego.box.heading
                room_m = local.real - body.box.half_size.real - ego.box.half_size.real
                is_near = abs(local.imag) < _BESIDE_M.imag and (body.box.heading / ego.box.heading).real > 0
                if is_near and room_m > 0 and braking_for(ego.speed, room_m) < HARDEST_BRAKING_MPS2:
                    limits.append(Limit(scene.station + room_m - 2, 0.0, 2.0, cause_of(body, ego)))
        return limits
