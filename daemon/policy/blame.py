"""Tells a bad route from a bad slot or a bad town, by what the crashes since the last whole route have in common."""

from collections import defaultdict
from dataclasses import dataclass, field

WITNESSES = 3  # routes that must crash before they stop looking like bad routes


@dataclass
class _Streak:
    crashes: int = 0
    routes: set[str] = field(default_factory=set)
    newcomers: int = 0  # routes that had never crashed before
    others_worked: bool = False


class Blame:
    def __init__(self, attempts: int) -> None:
        self._town_crashes = 2 * max(attempts, WITNESSES)
        self._slots: defaultdict[int, _Streak] = defaultdict(_Streak)
        self._towns: defaultdict[str, _Streak] = defaultdict(_Streak)
        self.bad_slots: set[int] = set()

    def whole(self, slot: int, town: str) -> None:
        self._slots.pop(slot, None)
        self._towns.pop(town, None)
        self.bad_slots.discard(slot)
        for streak in self._slots.values():
            streak.others_worked = True

    def crashed(self, slot: int, town: str, route: str, newcomer: bool) -> None:
        for streak in (self._slots[slot],) if slot in self.bad_slots else (self._slots[slot], self._towns[town]):
            streak.crashes += 1
            streak.routes.add(route)
            streak.newcomers += newcomer

    def is_troubled(self, town: str) -> bool:
        return town in self._towns and self._towns[town].crashes >= 2

    def convict_slot(self, slot: int, town_works: bool) -> set[str]:
        """The routes to be refunded, if this slot keeps crashing where others finish."""
        streak = self._slots[slot]
        if slot in self.bad_slots or streak.newcomers < WITNESSES or not (streak.others_worked and town_works):
            return set()
        self.bad_slots.add(slot)
        self._towns.clear()  # their crashes are explained
        return streak.routes

    def convict_town(self, town: str, routes_left: int) -> set[str]:
        """The routes to be refunded, if route after route crashes here. Known bad routes are no witnesses."""
        streak = self._towns[town]
        if streak.crashes < self._town_crashes or streak.newcomers < max(2, min(WITNESSES, routes_left)):
            return set()
        for other in self._slots.values():
            other.newcomers = 0
        return self._towns.pop(town).routes
