"""Tells a bad route from a bad slot or a bad town, by what the crashes since the last whole route have in common."""

from collections import defaultdict
from dataclasses import dataclass, field

MIN_CRASHED_ROUTES = 3  # routes that must crash before they stop looking like bad routes


@dataclass
class _Streak:
    crashes: int = 0
    routes: set[str] = field(default_factory=set)
    first_crashes: int = 0  # routes that had never crashed before
    others_worked: bool = False


class CrashBlame:
    def __init__(self, attempts: int) -> None:
        self._town_crashes = 2 * max(attempts, MIN_CRASHED_ROUTES)
        self._slots: defaultdict[int, _Streak] = defaultdict(_Streak)
        self._towns: defaultdict[str, _Streak] = defaultdict(_Streak)
        self.faulty_slots: set[int] = set()

    def completed(self, slot: int, town: str) -> None:
        self._slots.pop(slot, None)
        self._towns.pop(town, None)
        self.faulty_slots.discard(slot)
        for streak in self._slots.values():
            streak.others_worked = True

    def crashed(self, slot: int, town: str, route: str, first_crash: bool) -> None:
        for streak in (self._slots[slot],) if slot in self.faulty_slots else (self._slots[slot], self._towns[town]):
            streak.crashes += 1
            streak.routes.add(route)
            streak.first_crashes += first_crash

    def keeps_crashing(self, town: str) -> bool:
        return town in self._towns and self._towns[town].crashes >= 2

    def mark_slot_faulty(self, slot: int, town_works: bool) -> set[str]:
        """The routes to be refunded, if this slot keeps crashing where others finish."""
        streak = self._slots[slot]
        if (
            slot in self.faulty_slots
            or streak.first_crashes < MIN_CRASHED_ROUTES
            or not (streak.others_worked and town_works)
        ):
            return set()
        self.faulty_slots.add(slot)
        self._towns.clear()  # their crashes are explained
        return streak.routes

    def suspend_town(self, town: str, routes_left: int) -> set[str]:
        """The routes to be refunded, if route after route crashes here. Known bad routes are no witnesses."""
        streak = self._towns[town]
        if streak.crashes < self._town_crashes or streak.first_crashes < max(2, min(MIN_CRASHED_ROUTES, routes_left)):
            return set()
        for other in self._slots.values():
            other.first_crashes = 0
        return self._towns.pop(town).routes
