"""The ego joins or crosses a flow between two points. Where the route gives none, the road decides them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from collector.scenarios.parameters import Interval, Location, Number, Parameter
from collector.scenarios.registry import Script, scenario

if TYPE_CHECKING:
    from collector.scenarios.cues import Cue
    from collector.scenarios.junctions import Junction
    from collector.scenarios.paths import Path
    from collector.scenarios.places import Place
    from collector.scenarios.stage import Stage

_BEFORE_M, _AFTER_M = 80.0, 60.0  # of the junction, for a flow with no given points
_POINTS = {"start_actor_flow": Location(), "end_actor_flow": Location()}


def _flow(
    speeds: tuple[float, float], gaps_from: tuple[float, float], gaps_to: tuple[float, float]
) -> dict[str, Parameter]:
    gaps = Interval((20, 50), gaps_from, gaps_to)
    return {**_POINTS, "flow_speed": Number(10, speeds, (0.5, 60)), "source_dist_interval": gaps}


def _given(s: Stage) -> tuple[Place, Place] | None:
    start, end = s.location("start_actor_flow"), s.location("end_actor_flow")
    return (start, end) if start and end else None


def _run(s: Stage, paths: list[Path], end: Cue, *, filled: bool, kind: str = "car") -> Script:
    for path in paths:
        s.suits_flow(path)
    gaps, speed = s.interval("source_dist_interval"), s.number("flow_speed")
    flows = [s.flow(path, gaps, speed, filled=filled, blind=True, kind=kind) for path in paths]
    for flow in flows if kind == "car" else ():
        s.traffic.keep_out_of(flow)
    yield s.start(timeout=True)
    s.expect(s.rules.meets_flow(*flows))
    s.end_when(end)


def _unsignalized(s: Stage, within_m: tuple[float, float]) -> Junction:
    junction = s.junction(within_m)
    s.suits(not junction.has_light, "the junction has lights")
    return junction


def _joining_way(s: Stage, junction: Junction, *, from_ramp: bool, own_lane: bool) -> Path:
    """The through lane that the ego ends up in, at the junction's exit or after a stretch in a lane of its own."""
    ways = junction.merging_ways() if from_ramp else [way for way in junction.ways if way.arm in ("left", "right")]
    exits = [lane for lane in junction.lanes_with(junction.exit_lane) if (lane is junction.exit_lane) != own_lane]
    for way in ways:
        if way.turn == "straight" and way.exit in exits and not (own_lane and junction.conflict(way)):
            path = way.path(_BEFORE_M, 2.5 * _AFTER_M if own_lane else _AFTER_M)
            if s.meeting(path):
                return path
    raise s.no_room("the route joins no through lane there")


def _join(s: Stage, *, from_ramp: bool, own_lane: bool = False, all_lanes: bool = False) -> Script:
    junction, points = _unsignalized(s, (20, 60)), _given(s)
    if points is None:
        paths = [_joining_way(s, junction, from_ramp=from_ramp, own_lane=own_lane)]
    else:
        pairs = zip(*(point.lanes_alongside() for point in points), strict=False) if all_lanes else [points]
        paths = [s.path(start, end) for start, end in pairs]
    sink = s.place_on(paths[0], paths[0].end_m)
    free_m = abs(sink.position - junction.after(0).position) + 20
    s.traffic.junction(junction, clear_middle=not own_lane, free_exit_m=free_m)
    s.traffic.no_followers()
    yield from _run(s, paths, s.past(sink, -2), filled=True)


@scenario("EnterActorFlow", "merge", **_flow((12, 20), (15, 30), (30, 75)))
def enter_actor_flow(s: Stage) -> Script:
    yield from _join(s, from_ramp=False, all_lanes=True)


@scenario("EnterActorFlowV2", "merge", **_flow((15, 22), (15, 20), (35, 40)))
def enter_actor_flow_v2(s: Stage) -> Script:
    yield from _join(s, from_ramp=False, own_lane=True)


@scenario("MergerIntoSlowTraffic", "merge", **_flow((8, 17), (10, 25), (30, 55)))
def merger_into_slow_traffic(s: Stage) -> Script:
    yield from _join(s, from_ramp=True)


@scenario("MergerIntoSlowTrafficV2", "merge", **_flow((10, 10), (11, 17), (30, 38)))
def merger_into_slow_traffic_v2(s: Stage) -> Script:
    yield from _join(s, from_ramp=True, own_lane=True)


@scenario("HighwayExit", "merge", **_flow((10, 15), (10, 25), (25, 78)))
def highway_exit(s: Stage) -> Script:
    if points := _given(s):
        path = s.path(*points)
        meeting = s.meeting(path)
        junction = s.junction_after(meeting) if meeting else s.junction()
    else:
        junction = _unsignalized(s, (70, 160))
        changes = s.lane_changes(junction.entry - s.trigger)
        s.needs(changes and junction.is_exit, "the route does not change lane to take an exit")
        s.suits(abs(changes[0].position - s.ahead(0).position) > 20, "the lane change comes too soon")
        path = s.lane(changes[0], _BEFORE_M, junction.entry - (changes[0].station or 0))
    yield from _run(s, [path], s.past(junction), filled=True)


@scenario("InterurbanActorFlow", "junction_flow", **_flow((15, 20), (25, 65), (75, 120)))
def interurban_actor_flow(s: Stage) -> Script:
    junction, points = _unsignalized(s, (20, 60)), _given(s)
    s.suits(junction.turn == "left" and not junction.has_stop_sign, "the route does not turn left off a main road")
    path = s.path(*points) if points else junction.ways_from("opposite")[0].path(_BEFORE_M, _AFTER_M)
    s.traffic.junction(junction, clear_middle=False, entries=[way.approach for way in junction.ways])
    s.traffic.no_oncoming()
    yield from _run(s, [path], s.past(junction), filled=False)


@scenario("InterurbanAdvancedActorFlow", "junction_flow", **_flow((15, 18), (17, 50), (65, 105)))
def interurban_advanced_actor_flow(s: Stage) -> Script:
    junction, points = _unsignalized(s, (10, 40)), _given(s)
    s.suits(junction.turn == "left", "the route does not turn left")
    if points is None:
        ways = [junction.ways_from(arm)[0] for arm in ("left", "right")]
        s.suits(all(way.turn == "straight" for way in ways), "the main road does not run straight")
        paths = [way.path(_BEFORE_M, _AFTER_M) for way in ways]
    else:
        start, end = points
        paths = [s.path(start, end)]
        if end.lane_beside(-s.kerb) == "oncoming":
            paths.append(s.path(end.beside(-s.kerb), start.beside(-s.kerb)))
    exits = [way.exit for way in junction.ways if way.exit is not junction.exit_lane]
    sink = s.place_on(paths[-1], paths[-1].end_m)
    free_m = abs(sink.position - junction.after(0).position) + 20
    s.traffic.junction(junction, entries=[way.approach for way in junction.ways], exits=exits, free_exit_m=free_m)
    s.traffic.no_followers()
    s.traffic.no_oncoming()
    yield from _run(s, paths, s.past(junction).then(s.past(sink)), filled=False)


@scenario(
    "CrossingBicycleFlow",
    "crossing_cyclist",
    start_actor_flow=Location(),
    flow_speed=Number(10, (5, 12), (0.5, 60)),
    source_dist_interval=Interval((20, 50), (5, 30), (18, 50)),
)
def crossing_bicycle_flow(s: Stage) -> Script:
    junction, start = s.junction(), s.location("start_actor_flow", "Biking")
    s.suits(junction.turn != "straight", "the route does not turn")
    if start is None:
        lanes = (s.cycle_lane(entry, 40) for entry in junction.cycle_lanes())
        path = next(filter(s.meeting, lanes), None)
        if path is None:
            raise s.no_room("the route crosses no cycle lane there")
        path = path.between(path.begin_m - 40, path.end_m)
    else:
        path = s.cycle_lane(start.waypoint, 40)
    s.traffic.junction(junction, stop_entries=True)
    lights = s.hold_lights(junction, ego_green=False) if junction.has_light else None
    yield from _run(s, [path], s.past(junction), filled=True, kind="bicycle")
    if lights:
        yield s.after(5)
        lights.turn_green()
