"""The rules of the road: lights, stop signs, and keeping junctions clear."""

import math

import carla

from collector.expert.interface import Cause, Task
from collector.expert.limits import FIRM_BRAKING_MPS2, Limit, braking_for
from collector.geometry import flat
from collector.navigation.signals import RouteLight
from collector.world.scene import Scene

_SETBACK_M = (2.0, 6.0)  # from the bumper to the junction; the light should stay in the camera's view
_TAIL_IN, _TAIL_OUT_M = 0.8, 1.0  # the line is run between this share of the half length, and this far behind the car
_STAND_TICKS = 10
_QUEUE_TICKS, _GIVE_WAY_TICKS = 30, 120
_STOPPED_MPS = 0.05
_MAX_JUNCTION_M = 45  # longer junctions are slip roads
_CRAWLING_MPS = 1.5
_QUEUE_SPACING_M = 12.0


class Rules:
    def __init__(self, task: Task) -> None:
        self._lights = list(task.signals.lights)
        self._signs = list(task.signals.stop_signs)
        self._junctions = [(a, b) for a, b in task.course.junctions() if b - a < _MAX_JUNCTION_M]
        self._through_yellow: RouteLight | None = None
        self._standing_since: int | None = None
        self._last_sign_end = -math.inf
        self._held_since: dict[int, int] = {}  # by a junction's first station
        self._gave_way_since: dict[int, int] = {}  # likewise

    def limits(self, scene: Scene, sight_m: float) -> list[Limit]:
        return [*self._at_lights(scene, sight_m), *self._at_stop_sign(scene, sight_m)]

    def _at_lights(self, scene: Scene, sight_m: float) -> list[Limit]:
        half_length_m = scene.ego.box.half_size.real
        overrun_m = _TAIL_IN * half_length_m - 0.4
        while self._lights and scene.station > self._lights[0].station + overrun_m:
            del self._lights[0]
        for light in self._lights:
            if light.station > scene.station + sight_m:
                break
            state = light.actor.state
            if state == carla.TrafficLightState.Red or (
                state == carla.TrafficLightState.Yellow and not self._goes_on(scene, light)
            ):
                hold = light.station - half_length_m - min(max(light.setback_m, _SETBACK_M[0]), _SETBACK_M[1])
                nose_m = light.station - half_length_m - hold
                cause = Cause("light", light.actor.id, light.actor.type_id, max(light.station - scene.station, 0.0))
                return [Limit(hold, 0.0, nose_m, cause)]
        return []

    def _goes_on(self, scene: Scene, light: RouteLight) -> bool:
        """On yellow: only if stopping would be harsh, and the tail will be over the line before red."""
        speed, half_length_m = scene.ego.speed, scene.ego.box.half_size.real
        to_line_m = light.station - scene.station
        if self._through_yellow is not light and braking_for(speed, to_line_m - half_length_m - 1) <= FIRM_BRAKING_MPS2:
            return False
        left_s = light.actor.get_yellow_time() - light.actor.get_elapsed_time()
        goes: bool = speed * left_s > to_line_m + half_length_m + _TAIL_OUT_M + 0.3
        self._through_yellow = light if goes else None
        return goes

    def _at_stop_sign(self, scene: Scene, sight_m: float) -> list[Limit]:
        while self._signs and (scene.station > self._signs[0].end + 3 or self._signs[0].end < self._last_sign_end):
            del self._signs[0]
        if not self._signs or self._signs[0].station > scene.station + sight_m:
            return []
        sign = self._signs[0]
        # Where two signs overlap, the leaderboard counts a stop for the second only beyond the first.
        hold = max(sign.station - min(max(sign.reach_m - 1.5, 0.0), 2.0), min(self._last_sign_end + 0.9, sign.end))
        if scene.ego.speed > _STOPPED_MPS or scene.station < hold - 0.9:
            self._standing_since = None
        elif self._standing_since is None:
            self._standing_since = scene.tick
        elif scene.tick - self._standing_since >= _STAND_TICKS:
            self._standing_since, self._last_sign_end = None, sign.end
            del self._signs[0]
            return []
        away_m = abs(flat(sign.actor.get_location()) - scene.ego.box.centre)
        return [
            Limit(
                hold, 0.0, max(sign.station - hold, 0.5), Cause("stop_sign", sign.actor.id, sign.actor.type_id, away_m)
            )
        ]

    def behind(self, scene: Scene, leaders: list[Limit], *, takes_gap: bool) -> list[Limit]:
        """Moves the halts behind those ahead to places where the ego may stand. It never waits halfway into a gap."""
        queue = [limit.station for limit in leaders if limit.cause.kind == "vehicle"]
        is_queue = not takes_gap and len(queue) > 1 and queue[1] < queue[0] + _QUEUE_SPACING_M
        return [(self._outside_junctions if is_queue else self.off_stop_lines)(scene, limit) for limit in leaders]

    def _outside_junctions(self, scene: Scene, limit: Limit) -> Limit:
        """Moves a halt behind a queue to before the junction, where it blocks nobody.

        If the queue has not moved after a moment, the ego closes up to it, or others would keep taking its place.
        """
        half_length_m = scene.ego.box.half_size.real
        for entry, exit_ in self._junctions:
            if entry - half_length_m - 1 < limit.station < exit_ + half_length_m and limit.speed < _CRAWLING_MPS:
                hold = entry - half_length_m - 1
                room_m = hold + 1 - scene.station
                if room_m < 3 and scene.ego.speed < _CRAWLING_MPS:
                    self._held_since.setdefault(entry, scene.tick)
                is_patient = scene.tick < self._held_since.get(entry, scene.tick) + _QUEUE_TICKS
                if is_patient and room_m > 0 and braking_for(scene.ego.speed, room_m) < FIRM_BRAKING_MPS2:
                    return limit._replace(station=hold, speed=0.0, slack_m=1.0)
        return self.off_stop_lines(scene, limit)

    def before_junction(self, scene: Scene, hold: Limit) -> Limit:
        """Moves a place to give way at back towards the junction's entry.

        Drivers stop for a car that noses into a junction, and then each waits for the other. If no gap comes that can
        be taken from the entry, the ego moves up after all.
        """
        half_length_m, speed = scene.ego.box.half_size.real, scene.ego.speed
        for entry, exit_ in self._junctions:
            if entry - half_length_m < hold.station < exit_ and scene.station < entry:
                if speed < _CRAWLING_MPS and scene.station > entry - half_length_m - 3:
                    self._gave_way_since.setdefault(entry, scene.tick)
                if scene.tick < self._gave_way_since.get(entry, scene.tick) + _GIVE_WAY_TICKS:
                    soonest = scene.station + speed**2 / (2 * FIRM_BRAKING_MPS2)
                    station = min(max(entry - half_length_m, soonest), hold.station)
                    return hold._replace(station=station, slack_m=hold.slack_m + hold.station - station)
        return hold

    def off_stop_lines(self, scene: Scene, limit: Limit) -> Limit:
        """Moves a halt back from across a light's line. Leaving from there on red would count as running the light."""
        half_length_m = scene.ego.box.half_size.real
        for light in self._lights[:1] if limit.speed < _CRAWLING_MPS else ():
            last = light.station + _TAIL_IN * half_length_m - 1.2
            on_line = last < limit.station < light.station + half_length_m + _TAIL_OUT_M + 1.5
            room_m = last + 0.5 - scene.station
            if on_line and room_m > 0 and braking_for(scene.ego.speed, room_m) < FIRM_BRAKING_MPS2:
                return limit._replace(station=last, speed=0.0, slack_m=0.5)
        return limit
