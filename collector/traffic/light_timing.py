"""Shortens the green of the crossing roads at the ego's junctions. With CARLA's timing, it waits in half its frames."""

import carla

from collector.geometry import flat
from collector.navigation.signals import RouteSignals

# On a large map, a light far from the ego is dormant: it has no group, and ignores its times being set.
_SHORTEN_WITHIN_M, _RESTORE_BEYOND_M = 300.0, 400.0


class CrossGreenShortener:
    """Changes a junction's times while the ego is near it."""

    def __init__(self, signals: RouteSignals, cross_green_s: float) -> None:
        self._cross_green_s = cross_green_s
        self._own = {light.actor.id: light.actor for light in signals.lights} if cross_green_s else {}
        self._places = {key: flat(light.get_location()) for key, light in self._own.items()}
        self._changed: dict[int, list[tuple[carla.TrafficLight, float]]] = {}  # by the ego's light: the town's times
        self._town_green_s: dict[int, float] = {}

    def follow(self, ego: complex) -> None:
        """Call it about once a second."""
        for key, place in self._places.items():
            if abs(place - ego) > _RESTORE_BEYOND_M:
                self._restore(key)
            elif abs(place - ego) < _SHORTEN_WITHIN_M and key not in self._changed:
                self._shorten(key)

    def finish(self) -> None:
        for key in list(self._changed):
            self._restore(key)

    def _shorten(self, key: int) -> None:
        group = self._own[key].get_group_traffic_lights()
        times = [(light, self._town_green_s.setdefault(light.id, light.get_green_time())) for light in group]
        # Lights that change together share their times, so the ego's are set last.
        for light, green_s in sorted(times, key=lambda each: each[0].id in self._own):
            light.set_green_time(green_s if light.id in self._own else min(green_s, self._cross_green_s))
        self._changed[key] = times

    def _restore(self, key: int) -> None:
        for light, green_s in self._changed.pop(key, ()):
            light.set_green_time(green_s)
