"""Plans a route's dense path on a map, with or without a server."""

import math
import re
from functools import cached_property
from itertools import groupby, pairwise

import carla
import numpy as np

from collector.geometry import flat, point
from collector.navigation import course
from collector.navigation.course import LANE_CHANGES, Course, Step, change_lane, commands_of, follow
from collector.navigation.generate import generate
from collector.navigation.road_graph import Edge, Node, RoadGraph, node
from collector.navigation.roads import CAR_WIDTH_M, Lane, Roads, Spot
from routestore.routes import Point, Route

MAX_FROM_ROAD_M = 10.0
_MIN_ROUTE_M = 5
_MAX_FROM_ORIGIN_M = 200_000.0  # a position there has steps of 1.6 cm
_SAME_PLACE_M = 1.0
_OVERSHOOT = 15  # waypoints; a key point this little behind was leapt over by a lane change
_LEFT_HAND_ROAD = re.compile(r"""<road\s[^<]*\brule\s*=\s*["']LHT""")


class UnplannableError(Exception):
    """The route cannot be driven on this map. Another attempt will not help."""


def _named(number: int, at: Point) -> str:
    return f"point {number} (x={at[0]:g}, y={at[1]:g}, z={at[2]:g})"


class Planner:
    """Raises UnplannableError for a map on which no route can be driven."""

    def __init__(self, carla_map: carla.Map) -> None:
        self.roads = Roads(carla_map)
        self._town = carla_map.name.rsplit("/", 1)[-1]
        if not self.roads.lanes:
            raise UnplannableError(f'{self._town} has no driving lane; give the lanes for cars type="driving"')
        away_m = abs(flat(next(iter(self.roads.lanes.values())).entry.transform.location))
        if away_m > _MAX_FROM_ORIGIN_M:
            raise UnplannableError(
                f"{self._town} lies {away_m / 1000:,.0f} km from its origin, where CARLA's 32-bit positions are too "
                "coarse to drive by; export it with its origin among its roads, not in UTM coordinates"
            )
        if not hasattr(carla.Waypoint, "is_rht") and _LEFT_HAND_ROAD.search(carla_map.to_opendrive()):
            raise UnplannableError(
                f'{self._town} has roads with left-hand traffic (rule="LHT"), but this release of CARLA would drive '
                "them on the right; use CARLA 0.9.16"
            )

    def plan(self, route: Route) -> Course:
        """Raises UnplannableError, which names the point at fault."""
        planned = course.build(self.steps(route))
        if planned.end < _MIN_ROUTE_M:
            raise UnplannableError(f"its points are under {_MIN_ROUTE_M} m apart along the road; move the last one on")
        return planned

    def key_points(self, route: Route) -> list[Point]:
        """Points that lead CARLA's own planner along the same roads."""
        if route.generated is None:
            return list(route.points)
        steps = self.steps(route)
        spots = [steps[0].spot]
        # A point in a junction could belong to any of its lanes, and a lane change starts where its leg starts.
        for lane, run in groupby(steps, lambda step: step.spot.lane):
            inside = [step.spot for step in run if step.command not in LANE_CHANGES]
            if not lane.is_junction and len(inside) > 2:
                spots += (inside[1], inside[-1]) if len(inside) > 6 else (inside[len(inside) // 2],)
        spots.append(steps[-1].spot)
        return [point(spot.waypoint.transform.location) for spot, _ in groupby(spots)]

    def steps(self, route: Route) -> list[Step]:
        """The lane waypoints of the route, before lane changes are smoothed."""
        if route.generated is not None:
            if steps := generate(self.roads, route.generated):
                return steps
            raise UnplannableError(
                f"{self._town} has no way that is {route.generated.length_m:g} m long in lanes of {CAR_WIDTH_M:g} m or "
                "wider; lower plan.length_m, or widen the lanes"
            )
        if len(route.points) < 2:
            raise UnplannableError("it needs at least two points")
        spots = [self._spot(number, at) for number, at in enumerate(route.points, 1)]
        steps = [Step(spots[0], course.Command.FOLLOW)]
        for number, spot in enumerate(spots[1:], 1):
            leg = self._leg(steps[-1].spot, spot)
            if leg is None:
                start, goal = _named(number, route.points[number - 1]), _named(number + 1, route.points[number])
                raise UnplannableError(
                    f"no way leads from {start} to {goal} in {self._town}; check that both lie in the intended lane"
                )
            steps += leg
        # Where legs meet, a waypoint comes twice. Only a lane change needs both.
        return steps[:1] + [
            step for before, step in pairwise(steps) if step.spot != before.spot or step.command in LANE_CHANGES
        ]

    def _spot(self, number: int, at: Point) -> Spot:
        location = carla.Location(*at)
        waypoint = self.roads.map.get_waypoint(location) if all(abs(value) < 1e6 for value in at) else None
        lane = self.roads.lane_of(waypoint)
        away_m = abs(flat(waypoint.transform.location) - flat(location)) if waypoint else math.inf
        if lane is not None and lane.breaks_off:
            away_m = np.abs(lane.points - flat(location)).min()
        if lane is None or away_m > MAX_FROM_ROAD_M:
            how_far = f"{away_m:.0f} m" if lane else "far"
            raise UnplannableError(
                f"{_named(number, at)} is {how_far} from any road of {self._town}; move it onto a driving lane, or "
                "check the route's town"
            )
        if lane.is_strip:
            raise UnplannableError(
                f"{_named(number, at)} lies in a lane of {self._town} that is under {CAR_WIDTH_M} m wide; move it to a "
                "lane that a car fits in"
            )
        return Spot(lane, lane.nearest(flat(location)))

    def _leg(self, start: Spot, goal: Spot) -> list[Step] | None:
        edges = self._search(node(start.lane.entry), goal.lane)
        if edges and np.abs(edges[0].lane.points - start.position).min() > _SAME_PLACE_M:
            # The search set out by another branch of the junction, which has already parted from this one.
            onward = None if start.lane.breaks_off else self._search(node(start.lane.exit), goal.lane)
            edges = onward and [Edge(start.lane), *onward]
        if edges is None:
            return None
        steps, arrival = self._trace(start, edges, goal)
        if arrival <= goal.at + _OVERSHOOT:
            return steps
        around = None if goal.lane.breaks_off else self._search(node(goal.lane.exit), goal.lane)
        return self._trace(start, edges + around, goal)[0] if around else None

    @staticmethod
    def _trace(spot: Spot, edges: list[Edge], goal: Spot) -> tuple[list[Step], int]:
        """The steps along these edges, and the waypoint at which they join the last lane."""
        commands = iter(commands_of([edge.lane for edge in edges if edge.target is None]))
        steps: list[Step] = []
        within_lane = True
        for number, (lane, side, target) in enumerate(edges, 1):
            spot = Spot(lane, lane.nearest(spot.position) if within_lane else 0)
            within_lane = target is not None
            if target is not None:
                steps += change_lane(spot, target, side)
                spot = steps[-1].spot
            else:
                steps += follow(spot, next(commands), goal.at if number == len(edges) else None)
        return steps, spot.at

    def _search(self, source: Node, goal: Lane) -> list[Edge] | None:
        if source == node(goal.entry):
            return [Edge(goal)]
        edges = self._graph.search(source, node(goal.entry))
        return None if edges is None else [*edges, Edge(goal)]

    @cached_property
    def _graph(self) -> RoadGraph:
        return RoadGraph(self.roads)
