"""How many background vehicles there may be, and how many of them have two wheels."""

import random

from collector.settings import TrafficSettings
from collector.traffic.fleet import Fleet
from collector.traffic.models import Kind

_MAX_VEHICLES = 64  # unless the settings give a number
_TWO_WHEELER_SHARE = 0.14


class Quota:
    def __init__(self, settings: TrafficSettings, fleet: Fleet, rng: random.Random) -> None:
        self._fleet, self._rng = fleet, rng
        self._cars = None if settings.vehicles == "auto" else settings.vehicles
        self._two_wheelers = None if settings.two_wheelers == "auto" else settings.two_wheelers
        if not fleet.models.has(Kind.MOTORCYCLE) or (self._cars == 0 and self._two_wheelers is None):
            self._two_wheelers = 0
        if not fleet.models.has(Kind.CAR):
            self._cars = 0

    @property
    def is_fixed(self) -> bool:
        return self._cars is not None

    def _counts(self) -> tuple[int, int]:
        two_wheelers = sum(vehicle.kind.has_two_wheels for vehicle in self._fleet.vehicles)
        return len(self._fleet.vehicles) - two_wheelers, two_wheelers

    def missing(self) -> int:
        """Of the numbers that the settings give."""
        wanted = self._cars or 0, self._two_wheelers or 0
        return sum(max(number - count, 0) for number, count in zip(wanted, self._counts(), strict=True))

    def allows_more(self) -> bool:
        return self.missing() > 0 or (self._cars is None and len(self._fleet.vehicles) < _MAX_VEHICLES)

    def wants_two_wheels(self, *, is_extra: bool) -> bool:
        cars, two_wheelers = self._counts()
        if self._two_wheelers is None:
            return not (is_extra and cars >= (self._cars or 0)) and self._rng.random() < _TWO_WHEELER_SHARE
        missing = self._two_wheelers - two_wheelers
        if missing <= 0:
            return False
        if self._cars is None:
            return is_extra or cars >= _MAX_VEHICLES or self._rng.random() < 0.5
        return self._rng.random() * self.missing() < missing
