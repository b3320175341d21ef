"""Decides whether a route, a slot or a town is at fault, by what the crashes in a row have in common."""

from collections import defaultdict
from dataclasses import dataclass, field

MIN_CRASHED_ROUTES = 3  # different routes that must crash before their slot or town is suspected


@dataclass
class _CrashStreak:
    crashes: int = 0
    routes: set[str] = field(default_factory=set)
    first_crashes: int = 0  # routes that had never crashed before
    others_worked: bool = False  # another slot has completed a route since the streak began


class CrashBlame:
    def __init__(self, attempts: int) -> None:
        self._town_crashes = 2 * max(attempts, MIN_CRASHED_ROUTES)
        self._slots: defaultdict[int, _CrashStreak] = defaultdict(_CrashStreak)
        self._towns: defaultdict[str, _CrashStreak] = defaultdict(_CrashStreak)
        self.faulty_slots: set[int] = set()

    def completed(self, slot: int, town: str) -> None:
        self._slots.pop(slot, None)
        self._towns.pop(town, None)
        self.faulty_slots.discard(slot)
        for streak in self._slots.values():
            streak.others_worked = True

    def crashed(self, slot: int, town: str, route: str, first_crash: bool) -> None:
        streaks = [self._slots[slot]]
        if slot not in self.faulty_slots:  # a faulty slot's crashes say nothing of the town
            streaks.append(self._towns[town])
        for streak in streaks:
            streak.crashes += 1
            streak.routes.add(route)
            streak.first_crashes += first_crash

    def keeps_crashing(self, town: str) -> bool:
        return town in self._towns and self._towns[town].crashes >= 2

    def mark_slot_faulty(self, slot: int, town_works: bool) -> set[str]:
        """Does so if it keeps crashing while others finish. Returns the routes that get their attempts back."""
        streak = self._slots[slot]
        if (
            slot in self.faulty_slots
            or streak.first_crashes < MIN_CRASHED_ROUTES
            or not (streak.others_worked and town_works)
        ):
            return set()
        self.faulty_slots.add(slot)
        self._towns.clear()  # the slot explains their crashes
        return streak.routes

    def suspend_town(self, town: str, routes_left: int) -> set[str]:
        """Returns the routes that get their attempts back, if route after route crashes here, and otherwise none.

        Routes that had crashed before do not count, since they may be at fault themselves.
        """
        streak = self._towns[town]
        if streak.crashes < self._town_crashes or streak.first_crashes < max(2, min(MIN_CRASHED_ROUTES, routes_left)):
            return set()
        for other in self._slots.values():
            other.first_crashes = 0
        return self._towns.pop(town).routes
