"""Types with no actor: the lights are held, or the route itself is the task."""

from __future__ import annotations

from typing import TYPE_CHECKING

from collector.scenarios.registry import Script, scenario

if TYPE_CHECKING:
    from collector.scenarios.junctions import Junction
    from collector.scenarios.stage import Stage

_PHASE_S = 5.0
_GREEN_SUITS_M = (8, 16)  # from farther off, the light turns red with no yellow just as the ego reaches the line
_END_M = 10.0
_CLOCK_M = 200.0


def _turn(s: Stage, junction: Junction) -> Junction:
    s.suits(junction.turn != "straight", "the route does not turn")
    return junction


@scenario("PriorityAtJunction", "traffic_light")
def priority_at_junction(s: Stage) -> Script:
    junction = s.junction()
    s.hold_lights(junction, ego_green=True)
    yield s.start()
    s.expect(s.rules.shows(junction, "Green"))
    yield s.past(junction)


@scenario("VanillaSignalizedTurnEncounterGreenLight", "traffic_light")
def green_light(s: Stage) -> Script:
    junction = _turn(s, s.junction(within_m=_GREEN_SUITS_M))
    lights = s.hold_lights(junction, ego_green=True)
    yield s.start()
    s.expect(s.rules.shows(junction, "Green"))
    s.end_when(s.past(junction, _END_M))
    yield s.after(_PHASE_S)
    lights.turn_red()
    yield s.after(_PHASE_S)
    lights.release()


@scenario("VanillaSignalizedTurnEncounterRedLight", "traffic_light")
def red_light(s: Stage) -> Script:
    junction = _turn(s, s.junction())
    lights = s.hold_lights(junction, ego_green=False)
    s.traffic.junction(junction, clear_middle=False)
    yield s.start()
    s.expect(s.rules.shows(junction, "Red"))
    s.end_when(s.past(junction, _END_M))
    yield s.after(_PHASE_S)
    lights.turn_green()


@scenario("RedLightWithoutLeadVehicle", "traffic_light")
def red_light_without_lead_vehicle(s: Stage) -> Script:
    junction = s.junction(within_m=(25, 60), with_light=True)
    lights = s.hold_lights(junction, ego_green=False)
    s.traffic.room(junction.exit - s.trigger)
    yield s.start(timeout=True)
    s.expect(s.rules.shows(junction, "Red"))
    s.end_when(s.past(junction, _END_M))
    # LEAD's light stays red for what is left of a phase, and 5 s more.
    yield s.near(junction.before(0), 30).then(s.after(_PHASE_S + s.rng.uniform(0, 10)))
    lights.turn_green()


def _drive_through(s: Stage, junction: Junction, *, timeout: bool = False) -> Script:
    yield s.start(timeout=timeout)
    s.expect(s.rules.drives_past(junction.exit))
    yield s.driven(_CLOCK_M) if timeout else s.past(junction, _END_M)


@scenario("VanillaNonSignalizedTurn", "plain_route")
def non_signalized_turn(s: Stage) -> Script:
    junction = _turn(s, s.junction())
    s.suits(not junction.has_light and not junction.has_stop_sign, "the junction has a signal")
    yield from _drive_through(s, junction)


@scenario("VanillaNonSignalizedTurnEncounterStopsign", "plain_route")
def stop_sign(s: Stage) -> Script:
    junction = _turn(s, s.junction())
    s.needs(junction.has_stop_sign, "the junction has no stop sign for the ego")
    yield from _drive_through(s, junction)


@scenario("T_Junction", "plain_route")
def t_junction(s: Stage) -> Script:
    junction = _turn(s, s.junction())
    s.suits(len(junction.arms) == 2, "the junction does not have three arms")
    yield from _drive_through(s, junction, timeout=True)


@scenario("SequentialLaneChange", "plain_route")
def sequential_lane_change(s: Stage) -> Script:
    stations = [place.station or 0 for place in s.lane_changes(_CLOCK_M)]
    s.needs(stations, "the route does not change lane")
    s.suits(len(stations) > 1 and stations[-1] + 30 < s.layout.course.end, "the route changes lane only once")
    yield s.start(timeout=True)
    s.expect(s.rules.drives_past(stations[-1]))
    yield s.driven(_CLOCK_M)
