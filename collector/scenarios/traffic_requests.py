"""A scenario's orders to the background traffic, in the words that its script uses."""

from collections.abc import Iterable

from collector.geometry import Points
from collector.navigation.roads import Lane
from collector.scenarios.flows import Flow
from collector.scenarios.junctions import Junction
from collector.scenarios.paths import Path
from collector.scenarios.places import Place
from collector.traffic import orders
from collector.traffic.orders import Order

_RUN_UP_M = 100  # before a path's main part


class TrafficRequests:
    """An order that is given before the script's first `yield` is announced, so that it is met in time and unseen."""

    def __init__(self, trigger: int) -> None:
        self.given: list[Order] = []  # those that have not been lifted
        self.station = float(trigger)  # the ego's, once the scenario has started

    def _give(self, order: Order) -> Order:
        self.given.append(order)
        return order

    def lift(self, order: Order) -> None:
        """Ends an order before the scenario's end."""
        self.given.remove(order)

    def room(self, metres: float) -> Order:
        """No vehicle is ahead in the ego's lane, for this far past the trigger."""
        return self._give(orders.Room(self.station, metres))

    def empty(self, line: Path | Points, *, followers_too: bool = False) -> Order:
        """No vehicle drives along this line."""
        if isinstance(line, Path):
            line = line.points[max(int(line.begin_m) - _RUN_UP_M, 0) : int(line.end_m) + 1]
        return self._give(orders.EmptyLane(self.station, line, followers_too))

    def keep_out_of(self, flow: Flow) -> Order:
        """Its vehicles drive on past their sink, so traffic that stood even far beyond it would jam the flow."""
        line = flow.path.points[max(int(flow.path.begin_m) - _RUN_UP_M, 0) :]
        return self.empty(line, followers_too=True)

    def no_oncoming(self, once_at: Place | None = None) -> Order:
        return self._give(orders.NoOncoming(once_at.station if once_at and once_at.station else self.station))

    def no_followers(self) -> Order:
        return self._give(orders.NoFollowers(self.station))

    def clear_crossing(self, place: Place) -> Order:
        return self._give(orders.ClearCrossing(max(self.station, (place.station or 0) - 20), place.position))

    def junction(
        self,
        junction: Junction,
        *,
        clear_middle: bool = True,
        clear_ahead: bool = True,
        entries: Iterable[Lane | None] = (),
        exits: Iterable[Lane | None] = (),
        stop_entries: bool = False,
        free_exit_m: float = 0.0,
    ) -> Order:
        """`entries` and `exits` are lanes to close."""
        closed = tuple(filter(None, entries)), tuple(filter(None, exits))
        station = max(self.station, junction.layout.last_exit(junction.entry) + 1)
        return self._give(orders.Junction(station, clear_middle, clear_ahead, *closed, stop_entries, free_exit_m))

    def lead(self, metres: float) -> Order:
        """Vehicles ahead keep this much more distance."""
        return self._give(orders.Lead(self.station, metres))

    def speed_cap(self, kmh: float) -> Order:
        return self._give(orders.SpeedCap(self.station, kmh))

    def halt_ahead(self) -> Order:
        return self._give(orders.HaltAhead(self.station))

    def halt_behind(self) -> Order:
        return self._give(orders.HaltBehind(self.station))

    def gaps(self, road_m: float | None = None, oncoming_m: float | None = None) -> Order:
        return self._give(orders.Gaps(self.station, road_m, oncoming_m))
