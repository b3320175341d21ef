"""What a scenario can ask of the background traffic.

The leaderboard meets most of these orders by deleting or moving cars in full view. Here they are met by where vehicles
are placed, which way they turn and how fast they go. That takes time, so a scenario announces its orders before the
drive. It then begins and ends each at the moment at which the leaderboard would.

Orders that keep a place free act as soon as they are announced, in time for the ego's arrival at their `station`.
Those that change speeds or gaps act from when they are begun.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from collector.geometry import Points
from collector.navigation.roads import Lane


@dataclass(frozen=True, eq=False)
class Order:
    station: float  # about where the ego will be when the order begins


@dataclass(frozen=True, eq=False)
class Room(Order):
    """No vehicle is ahead of the ego in its lane, up to `metres` past the station. It lasts until the ego is there."""

    metres: float


@dataclass(frozen=True, eq=False)
class EmptyLane(Order):
    """No vehicle is on this line or drives along it: a lane, or the path of a flow or a mover. Vehicles may cross it.

    Vehicles behind the ego in the ego's own lane are exempt, unless `followers_too`.
    """

    points: Points  # in the direction of travel, at most 2 m apart
    followers_too: bool = False


@dataclass(frozen=True, eq=False)
class NoOncoming(Order):
    """Oncoming traffic dries up. As on the leaderboard, vehicles within 80 m of the station still pass."""


@dataclass(frozen=True, eq=False)
class NoFollowers(Order):
    """No more vehicles join behind the ego."""


@dataclass(frozen=True, eq=False)
class ClearCrossing(Order):
    """No oncoming vehicle is within 20 m of the point while the ego approaches it."""

    point: complex


@dataclass(frozen=True, eq=False)
class Junction(Order):
    """For the first junction that ends after the station. It lasts until it is ended."""

    clear_middle: bool = False  # no vehicle is inside when the ego arrives
    clear_ahead: bool = False  # none is between the ego and the junction
    closed_entries: tuple[Lane, ...] = ()  # lanes that lead into it
    closed_exits: tuple[Lane, ...] = ()  # lanes that lead out of it
    stop_entries: bool = False  # vehicles on the other roads wait before it
    free_exit_m: float = 0.0  # the route's exit is free for this distance


@dataclass(frozen=True, eq=False)
class Lead(Order):
    """Vehicles ahead keep this much more distance."""

    metres: float


@dataclass(frozen=True, eq=False)
class SpeedCap(Order):
    kmh: float


@dataclass(frozen=True, eq=False)
class HaltAhead(Order):
    """Vehicles ahead of the ego, in all lanes of its direction, brake hard and stand."""


@dataclass(frozen=True, eq=False)
class HaltBehind(Order):
    """Vehicles behind the ego, in all lanes of its direction, stand."""


@dataclass(frozen=True, eq=False)
class Gaps(Order):
    """Metres between the vehicles of the ego's direction, and between oncoming ones. None keeps the usual gap.

    Vehicles are spaced out of sight, so this acts as soon as it is announced.
    """

    road_m: float | None = None
    oncoming_m: float | None = None


AnyOrder = TypeVar("AnyOrder", bound=Order)


class Orders:
    """The orders of one drive. End each one, also if its scenario never starts: until then it holds traffic back."""

    def __init__(self) -> None:
        self._has_begun: dict[Order, bool] = {}

    def announce(self, *orders: Order) -> None:
        for order in orders:
            self._has_begun.setdefault(order, False)

    def begin(self, *orders: Order) -> None:
        """An order that was not announced is met as soon as that can be done unseen."""
        self._has_begun.update(dict.fromkeys(orders, True))

    def end(self, *orders: Order) -> None:
        for order in orders:
            self._has_begun.pop(order, None)

    def announced(self, kind: type[AnyOrder]) -> Iterator[AnyOrder]:
        """Those that have not ended, whether or not they have begun."""
        return (order for order in self._has_begun if isinstance(order, kind))

    def begun(self, kind: type[AnyOrder]) -> Iterator[AnyOrder]:
        return (order for order in self.announced(kind) if self._has_begun[order])
