"""Which route a slot drives next. Towns take turns in blocks: few map loads, yet a half-finished run is varied."""

from collections import OrderedDict, deque

from routestore.plan import Planned

# Steps of this share of a list, one minus the golden ratio's inverse, keep landing far from all earlier ones.
GOLDEN_STEP = 0.382


class RouteQueue:
    def __init__(self, town_block: int) -> None:
        self._town_block = town_block
        self._towns: OrderedDict[str, deque[Planned]] = OrderedDict()  # the next to be visited comes first
        self._visits: dict[int, tuple[str, int]] = {}  # slot to its town, and the routes left in its block
        self._names: set[str] = set()

    def __len__(self) -> int:
        return len(self._names)

    def put(self, planned: Planned) -> None:
        if planned.name not in self._names:
            self._names.add(planned.name)
            self._towns.setdefault(planned.town, deque()).append(planned)

    def take(self, slot: int) -> Planned:
        town, left = self._visits.get(slot, ("", 0))
        if not left or town not in self._towns:
            town = next((other for other in self._towns if other != town), town)
            left = self._town_block
            self._towns.move_to_end(town)
        self._visits[slot] = (town, left - 1)
        planned = self._towns[town].popleft()
        self._names.remove(planned.name)
        if not self._towns[town]:
            del self._towns[town]
        return planned

    def try_elsewhere(self, slot: int, town: str) -> None:
        """After repeated crashes: another town next, then another part of this one, to learn what is at fault."""
        self._visits[slot] = (town, 0)
        if routes := self._towns.get(town):
            routes.rotate(-int(len(routes) * GOLDEN_STEP))

    def remove_town(self, town: str) -> None:
        self._names -= {planned.name for planned in self._towns.pop(town, ())}
