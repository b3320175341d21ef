"""What the script of a scenario type works with.

Up to its first `yield` a script only lays the scene out. That touches no server, so it also tells whether the type fits
a place. The rest runs once the ego has reached the trigger, and each `yield` waits for a cue.
"""

import math
import random
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import carla
import numpy as np

from collector.geometry import ease
from collector.navigation.roads import LEFT, RIGHT
from collector.scenarios import cues
from collector.scenarios.actors import StagedActor
from collector.scenarios.cues import Cue
from collector.scenarios.flows import Flow
from collector.scenarios.junctions import Junction, Way
from collector.scenarios.layout import RoadLayout
from collector.scenarios.lights import HeldLights, LightPlan
from collector.scenarios.movers import USUAL_MPS2, Blindness, Mover, Speed
from collector.scenarios.parameters import Attributes, Value
from collector.scenarios.paths import Path
from collector.scenarios.places import NoRoomError, Place
from collector.scenarios.played import Rule, Rules
from collector.scenarios.registry import ScenarioType
from collector.scenarios.road_ahead import RoadAhead
from collector.scenarios.traffic_requests import TrafficRequests
from collector.scenarios.user_faults import blamed_on
from collector.world.scene import Scene

Noise = Callable[[Scene], tuple[float, float]]  # what is added to the ego's throttle and steering
_T = TypeVar("_T")

_LANE_WITHIN_M = 10.0
_MAX_START_STATION = 10
_CLEAR_AHEAD_M = 4.0


class Stage(RoadAhead):
    """One scenario on one route. Distances are in metres, speeds in m/s, and sides are -1 (left) and 1 (right)."""

    def __init__(
        self,
        layout: RoadLayout,
        trigger: int,
        values: Mapping[str, Value],
        rng: random.Random,
        *,
        is_searching: bool = False,
    ) -> None:
        super().__init__(layout, trigger, is_searching=is_searching)
        self._values, self.rng = values, rng
        self.traffic = TrafficRequests(trigger)
        self.rules = Rules(layout, trigger, lambda: self.actor_ids)
        self.speed_limit = math.nan  # the ego's, once the scenario has started
        # What the script has declared so far.
        self.actors: list[StagedActor] = []
        self.flows: list[Flow] = []
        self.light_plans: list[HeldLights] = []
        self.arrivals: dict[StagedActor, Path] = {}  # actors that enter along a path once the scenario has started
        self.family = ""  # if what happens here is not of its type's family
        self.expected: list[Rule] = []
        self.end: Cue | None = None
        self.has_timeout = self.oncoming_allowed = False
        self.emergency_vehicle: StagedActor | None = None
        self.ego_start: Place | None = None
        self.noise: Noise | None = None

    @property
    def actor_ids(self) -> list[int]:
        own = [staged.actor.id for staged in self.actors if staged.actor is not None]
        return own + [vehicle.actor.id for flow in self.flows for vehicle in flow.vehicles if vehicle.actor is not None]

    # Parameters

    def _value(self, name: str, kind: type[_T] | tuple[type[_T], ...]) -> _T:
        if name not in self._values:
            raise LookupError(f"there is no parameter {name!r}; @scenario declares {list(self._values)}")
        value = self._values[name]
        if not isinstance(value, kind):
            raise TypeError(f"the parameter {name} is {value!r}, and is read as another kind")
        return value

    def number(self, name: str) -> float:
        return float(self._value(name, (float, int)))

    def word(self, name: str) -> str:
        return self._value(name, str)

    def side(self, name: str = "direction") -> int:
        return {"left": LEFT, "right": RIGHT}.get(self.word(name), self.kerb)

    def interval(self, name: str) -> tuple[float, float]:
        low, high = self._value(name, tuple)
        return low, high

    def location(self, name: str, lane_type: str = "Driving") -> Place | None:
        """In the middle of the nearest lane of that type. None if the route does not give it."""
        if name in self._values and self._values[name] is None:
            return None
        x, y, z = self._value(name, tuple)
        waypoint = self.layout.roads.map.get_waypoint(
            carla.Location(x, y, z), lane_type=getattr(carla.LaneType, lane_type)
        )
        if waypoint is None or abs(Place.of(waypoint).position - complex(x, y)) > _LANE_WITHIN_M:
            raise NoRoomError(f"there is no {lane_type.lower()} lane at its {name}")
        return Place.of(waypoint)

    # Set pieces and movers

    def put(
        self, what: str | Iterable[str], place: Place, *, lamps: str = "", hidden_by: StagedActor | None = None
    ) -> StagedActor:
        """`what` is a blueprint, or "car", "car with doors", "emergency vehicle", "bicycle" or "walker".

        Of several, the first that the server has is taken. `lamps` is "beacons", "hazard" or "brake". An actor that is
        `hidden_by` another is moved along the road to just beyond it.
        """
        names = (what,) if isinstance(what, str) else tuple(what)
        self.actors.append(StagedActor(names, place, lamps=lamps, hidden_by=hidden_by))
        return self.actors[-1]

    def drive(
        self,
        actor: StagedActor,
        path: Path,
        speed: Speed,
        *,
        blind_to: Blindness = "nobody",
        at_once: bool = False,
        stops: bool = False,
        gap_m: float = 4.0,
    ) -> Mover:
        """It has its speed `at_once`, or gains it as a car does. It `stops` where the main part ends, or drives on."""
        lights = [] if blind_to != "nobody" else self.layout.stop_lines_on(path)
        actor.joins_traffic = not stops
        actor.mover = Mover(
            path,
            speed,
            blind_to=blind_to,
            acceleration_mps2=math.inf if at_once else USUAL_MPS2,
            braking_mps2=12.0 if at_once else 4.0,
            gap_m=gap_m,
            stop_at_m=path.end_m if stops else math.inf,
            stop_lines=lights,
        )
        return actor.mover

    def cut_in(self, actor: StagedActor, speed: Speed, over_m: float) -> Mover:
        """From where it is, it moves into the route's lane over this distance, whoever is there."""
        ahead_m = self._station_of(actor) - self.trigger
        lane = self.route(ahead_m - 5, ahead_m)
        at_m = lane.nearest(actor.position)
        aside_m = ((actor.position - lane.point(at_m)) / lane.headings.item(lane.index(at_m))).imag
        path = lane.shifted(aside_m * (1 - ease((np.arange(len(lane.points)) - at_m) / over_m)))
        before = actor.mover.set_mps if actor.mover else None
        actor.mover = Mover(path.between(0, at_m + over_m), speed, blind_to="everyone", start_mps=before)
        actor.joins_traffic = True
        return actor.mover

    def send(self, what: str, path: Path, speed: Speed, *, lamps: str = "", gap_m: float = 4.0) -> StagedActor:
        """At the scenario's start it enters at full speed where the main part begins, or as far before as is unseen."""
        actor = self.put(what, self.place_on(path, path.begin_m), lamps=lamps)
        self.drive(actor, path, speed, at_once=True, gap_m=gap_m)
        self.arrivals[actor] = path
        return actor

    def flow(
        self,
        path: Path,
        gaps_m: tuple[float, float],
        speed: float | None = None,
        *,
        filled: bool = False,
        blind: bool = False,
        kind: str = "car",
        delay_s: float = 0.0,
    ) -> Flow:
        """Vehicles along the path's main part, by default at the speed limit.

        It is `filled` at the start, or its first vehicle passes the source after `delay_s`. For a flow that is declared
        later, that counts from then. A `blind` one never brakes for the ego.
        """
        source = self.place_on(path, path.begin_m)
        flow = Flow(path, source, speed, gaps_m, self.rng, filled=filled, blind=blind, kind=kind, delay_s=delay_s)
        self.flows.append(flow)
        return flow

    def hold_lights(self, junction: Junction, *, ego_green: bool, green_for: Iterable[Way] = ()) -> LightPlan:
        """From when the ego comes in sight of them until the scenario ends. All other lights there are red."""
        plan = LightPlan(junction, ego_green=ego_green, green_for=green_for)
        self.light_plans.append(plan)
        return plan

    def keep_moving(self, oncoming: Flow, place: Place) -> None:
        """Holds green the light that an oncoming flow comes to after this place, once the ego has left its junction.

        The leaderboard deletes a flow's cars before that light. Ours drive on, and their queue would reach back.
        """
        light = self.layout.next_light_on(oncoming.path, oncoming.path.nearest(place.position))
        station = self._station_of(place)
        if light is not None:
            left_at = max((exit_ for entry, exit_ in self.layout.junctions if entry < station), default=0)
            self.light_plans.append(HeldLights(light, left_at, is_green=True))

    def start_ego_at(self, place: Place) -> None:
        self.needs(self.trigger <= _MAX_START_STATION, "its trigger is not at the route's start")
        self.ego_start = place

    # Cues

    def start(self, *, timeout: bool = False) -> Cue:
        """The first thing to yield. With `timeout`, the scenario is given up after 240 s, which costs an infraction."""
        self.has_timeout = timeout
        return Cue(lambda _: True)

    def near(self, target: Place | StagedActor, within_m: float, within_s: float = 0.0) -> Cue:
        """The ego is within this straight distance, or within this time at its present speed."""
        return cues.near(lambda: target.position, within_m, within_s)

    def after(self, seconds: float) -> Cue:
        return cues.seconds(seconds)

    def driven(self, metres: float) -> Cue:
        """The ego has come this much farther along its route."""
        return cues.growth(lambda scene: scene.station, metres)

    def past(self, target: Place | Junction, metres: float = 0.0) -> Cue:
        """The ego is this far past a place on or beside its route, or past a junction's exit."""
        station = target.exit if isinstance(target, Junction) else self._station_of(target)
        return Cue(lambda scene: scene.station >= station + metres)

    def arrived(self, *actors: StagedActor) -> Cue:
        """Each has reached the end of its path's main part, or is not there."""
        return Cue(lambda _: all(not each.actor or not each.mover or each.mover.is_past_main_part for each in actors))

    def has_moved(self, actor: StagedActor, metres: float) -> Cue:
        """Along its path."""
        return cues.growth(lambda _: (actor.mover and actor.mover.at_m) or 0.0, metres)

    def overtaken(self, actor: StagedActor) -> Cue:
        """The ego is ahead of the actor."""
        return Cue(lambda scene: _lead_m(actor, scene) < -_CLEAR_AHEAD_M and scene.station > self._station_of(actor))

    def has_overtaken(self, actor: StagedActor) -> Cue:
        """The actor is ahead of the ego."""
        return Cue(lambda scene: _lead_m(actor, scene) > _CLEAR_AHEAD_M)

    def when(self, condition: Callable[[Scene], bool]) -> Cue:
        return Cue(condition)

    # Its end, and whether it played

    def end_when(self, cue: Cue) -> None:
        """The scenario ends at this cue, wherever its script is. Without one, it ends when its script does."""
        if not isinstance(cue, Cue):
            raise TypeError(f"`end_when` takes a cue, such as stage.driven(50), and not {cue!r}")
        self.end = cue

    def expect(self, rule: Rule) -> None:
        """The scenario has played once one of its expected `rules` is met."""
        if not isinstance(rule, Rule):
            raise TypeError(f"`expect` takes a rule, such as stage.rules.crosses(actor), and not {rule!r}")
        self.expected.append(rule)


def _lead_m(actor: StagedActor, scene: Scene) -> float:
    return ((actor.position - scene.ego.box.centre) / scene.ego.box.heading).real


def why_unfit(kind: ScenarioType, layout: RoadLayout, station: int, parameters: Mapping[str, Attributes]) -> str:
    """Empty if a generated route can have this scenario with its trigger at the station."""
    stage = Stage(layout, station, kind.read(parameters), random.Random(0), is_searching=True)
    try:
        with blamed_on(kind):
            next(kind.script(stage), None)
    except NoRoomError as error:
        return str(error)
    return ""
