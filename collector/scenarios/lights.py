"""Holds the traffic lights of one junction, and gives them back to their own cycle."""

from collections.abc import Iterable

import carla

from collector.scenarios.junctions import Junction, Way
from collector.scenarios.places import NoRoomError
from routestore.frames.clock import TICKS_PER_SECOND

_STATE = carla.TrafficLightState
_HELD_S = 10_000.0  # CARLA can only freeze all lights of a town, so each phase of this junction is made endless
# Farther off, a light may be dormant, and CrossGreenShortener has not yet noted its own times.
_HELD_WITHIN_M = 220.0
_YELLOW_TICKS = 2 * TICKS_PER_SECOND


class HeldLights:
    """One light shows green or red, `others` show green, and the rest of its junction's show red."""

    def __init__(
        self,
        light: carla.TrafficLight | None,
        from_station: float,
        *,
        is_green: bool,
        others: Iterable[carla.TrafficLight] = (),
    ) -> None:
        """`light` is None only where a scenario is fitted to the road without a server."""
        self._light, self._from_station, self._is_green = light, from_station, is_green
        self._others = {other.id: other for other in others}
        self._is_released = False
        self._found: list[tuple[carla.TrafficLight, carla.TrafficLightState, tuple[float, float, float]]] = []
        self._shown: dict[int, carla.TrafficLightState] = {}
        self._yellow_until: dict[int, int] = {}

    @property
    def _own(self) -> carla.TrafficLight:
        assert self._light is not None
        return self._light

    def holds_up(self, station: float) -> bool:
        """Whether it shows red to an ego at this station, with no other junction between."""
        return False

    def release(self) -> None:
        self._is_released = True

    def update(self, station: float, tick: int | None) -> None:
        """Call it on each tick. `station` is the ego's, and `tick` is None before the drive."""
        if station < self._from_station:
            return
        if self._is_released:
            self.restore()
            return
        # Another scenario may still hold them, and its endless times must not be taken for the town's.
        if not self._found and self._own.get_green_time() < _HELD_S:
            self._hold(tick)
        for light, _, _ in self._found:
            is_green = self._is_green if light.id == self._own.id else light.id in self._others
            state = _STATE.Green if is_green else _STATE.Red
            if not is_green and (tick or 0) < self._yellow_until.get(light.id, 0):
                state = _STATE.Yellow
            if state != self._shown.get(light.id) or (tick is not None and state != light.state):
                self._shown[light.id] = state
                light.set_state(state)

    def _hold(self, tick: int | None) -> None:
        group = {light.id: light for light in (self._own, *self._own.get_group_traffic_lights())} | self._others
        for light in group.values():
            times = light.get_green_time(), light.get_yellow_time(), light.get_red_time()
            self._found.append((light, light.state, times))
            if tick is not None and light.state != _STATE.Red:
                self._yellow_until[light.id] = tick + _YELLOW_TICKS
        for light in group.values():
            _set_times(light, (_HELD_S,) * 3)

    def restore(self) -> None:
        for light, state, times in self._found:
            light.set_state(state)
            _set_times(light, times)
        self._found, self._is_released = [], True


class LightPlan(HeldLights):
    """Of a junction on the route."""

    def __init__(self, junction: Junction, *, ego_green: bool, green_for: Iterable[Way]) -> None:
        if not junction.has_light:
            raise NoRoomError("the junction has no traffic light for the ego")
        others = [light for way in green_for if (light := junction.light_of(way))]
        super().__init__(junction.light, junction.entry - _HELD_WITHIN_M, is_green=ego_green, others=others)
        self._junction = junction

    def holds_up(self, station: float) -> bool:
        is_next = self._junction.layout.next_entry(station) == self._junction.entry
        return bool(self._found) and not self._is_green and is_next

    def turn_green(self) -> None:
        """The ego's light."""
        self._is_green = True

    def turn_red(self) -> None:
        """The ego's light. As on the leaderboard, it shows no yellow first."""
        self._is_green = False


def _set_times(light: carla.TrafficLight, times_s: tuple[float, ...]) -> None:
    light.set_green_time(times_s[0])
    light.set_yellow_time(times_s[1])
    light.set_red_time(times_s[2])
