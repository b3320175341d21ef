"""The ego turns across, or into, a stream of cars that never brake for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from collector.scenarios.parameters import Choice, Interval, Number, Parameter
from collector.scenarios.registry import Script, scenario

if TYPE_CHECKING:
    from collector.scenarios.junctions import Junction, Way
    from collector.scenarios.stage import Stage

_FAMILY = "junction_flow"
_FLOW: dict[str, Parameter] = {
    "flow_speed": Number(20, (5, 21), (0.5, 60)),
    "source_dist_interval": Interval((25, 50), (10, 80), (25, 110)),
}
_RED_S = 5.0
_JOINS_WITHIN_M = 50.0  # past the junction


def _junction(s: Stage, turn: str | None, *, has_lights: bool) -> Junction:
    junction = s.junction()
    s.suits(turn in (None, junction.turn), f"the route does not turn {turn}")
    s.suits(junction.has_light == has_lights, "the junction has the wrong kind of signal")
    return junction


def _ways_in_the_way(s: Stage, junction: Junction, arm: str, turn: str = "straight") -> list[Way]:
    """A flow from that arm that never gets in the ego's way would be no scenario, so another arm stands in."""
    ways = junction.ways_from(arm, turn) if arm in junction.arms else []
    ways = [way for way in ways if s.meeting(way.path(0, _JOINS_WITHIN_M))]
    s.suits(ways, f"no lane from the {arm} arm meets the route")
    others = [way for way in junction.ways if way.arm != "own" and junction.conflict(way)]
    s.needs(ways or others, "no lane of the junction meets the route")
    return ways or [min(others, key=lambda way: way.exit is not junction.exit_lane)]


def _through_flows(s: Stage, junction: Junction, ways: list[Way], *, has_lights: bool, end_m: float = 10) -> Script:
    speed, oncoming = s.number("flow_speed"), ways[0].arm == "opposite"
    before_m, after_m = (4 * speed, 2.5 * speed) if oncoming else (5 * speed, 3 * speed)
    s.suits(all(map(junction.conflict, ways)), "the flow would not cross the route")
    paths = [way.path(before_m, after_m) for way in ways]
    flows = [s.flow(path, s.interval("source_dist_interval"), speed, filled=not oncoming, blind=True) for path in paths]
    for flow in flows:
        s.traffic.keep_out_of(flow)
    entries = [lane for way in ways for lane in junction.lanes_with(way.approach)]
    exits = junction.lanes_with(ways[0].exit) if oncoming else []
    s.traffic.junction(junction, entries=entries, exits=exits, stop_entries=not has_lights, free_exit_m=after_m + 20)
    if oncoming:
        s.traffic.no_oncoming()
    lights = s.hold_lights(junction, ego_green=False, green_for=ways) if has_lights else None
    yield s.start(timeout=True)
    s.expect(s.rules.meets_flow(*flows))
    s.end_when(s.past(junction, end_m))
    if lights:
        yield s.after(_RED_S)
        lights.turn_green()


def _left_turn(s: Stage, flow_turn: str, *, has_lights: bool) -> Script:
    junction = _junction(s, "left", has_lights=has_lights)
    way = s.rng.choice(_ways_in_the_way(s, junction, "opposite", flow_turn))
    s.suits(way.turn == flow_turn, f"no oncoming lane goes {flow_turn}")
    yield from _through_flows(s, junction, [way], has_lights=has_lights)


def _right_turn(s: Stage, *, has_lights: bool) -> Script:
    junction = _junction(s, "right", has_lights=has_lights)
    way = junction.outermost(_ways_in_the_way(s, junction, "left"), 1)
    yield from _through_flows(s, junction, [way], has_lights=has_lights)


@scenario("SignalizedJunctionLeftTurn", _FAMILY, **_FLOW)
def signalized_junction_left_turn(s: Stage) -> Script:
    yield from _left_turn(s, "straight", has_lights=True)


@scenario("NonSignalizedJunctionLeftTurn", _FAMILY, **_FLOW)
def non_signalized_junction_left_turn(s: Stage) -> Script:
    yield from _left_turn(s, "straight", has_lights=False)


@scenario("SignalizedJunctionLeftTurnEnterFlow", _FAMILY, **_FLOW)
def signalized_junction_left_turn_enter_flow(s: Stage) -> Script:
    yield from _left_turn(s, "right", has_lights=True)


@scenario("NonSignalizedJunctionLeftTurnEnterFlow", _FAMILY, **_FLOW)
def non_signalized_junction_left_turn_enter_flow(s: Stage) -> Script:
    yield from _left_turn(s, "right", has_lights=False)


@scenario("SignalizedJunctionRightTurn", _FAMILY, **_FLOW)
def signalized_junction_right_turn(s: Stage) -> Script:
    yield from _right_turn(s, has_lights=True)


@scenario("NonSignalizedJunctionRightTurn", _FAMILY, **_FLOW)
def non_signalized_junction_right_turn(s: Stage) -> Script:
    yield from _right_turn(s, has_lights=False)


@scenario(
    "CrossJunctionDefectTrafficLight",
    _FAMILY,
    traffic_direction=Choice("right", ("right", "left", "both")),
    flow_speed=Number(20, (5, 15), (0.5, 60)),
    source_dist_interval=Interval((25, 50), (24, 25), (26, 50)),
)
def cross_junction_defect_traffic_light(s: Stage) -> Script:
    junction, word = _junction(s, None, has_lights=True), s.word("traffic_direction")
    arms = [arm for arm in ("left", "right") if word in (arm, "both")]
    ways = list(dict.fromkeys(junction.outermost(_ways_in_the_way(s, junction, arm), 1) for arm in arms))
    yield from _through_flows(s, junction, ways, has_lights=True, end_m=50)
