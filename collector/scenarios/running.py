"""One scenario on one drive: sets it up, runs its script, and keeps what became of it."""

import random

import numpy as np

from collector.capture.evidence_recorder import EvidenceRecorder
from collector.scenarios.actors import StagedActor
from collector.scenarios.cues import Cue
from collector.scenarios.layout import RoadLayout
from collector.scenarios.places import NoRoomError
from collector.scenarios.played import Rule
from collector.scenarios.registry import ScenarioType
from collector.scenarios.spawner import ALL_ROUND_M, Spawner
from collector.scenarios.stage import Stage
from collector.scenarios.user_faults import blamed_on
from collector.traffic.orders import Order, Orders
from collector.world.scene import Scene
from routestore.frames.clock import TICK_S
from routestore.records import ScenarioOutcome
from routestore.routes import Scenario

TIMEOUT_S = 240.0
_START_WITHIN_M = 2.0
_LEFT_BEHIND_M = 1500.0  # past the trigger; a script whose cue never comes must not run for the rest of the route
# All these are distances along the route, before the trigger.
_FLOWS_FROM_M = 150.0
_LIGHTS_FROM_M = 80.0
_SPAWN_MARGIN_M = 80.0  # an actor is spawned this much before the cameras could see it
_ON_ROUTE_M = 2.5
_SLOWEST_APPROACH_MPS = 6.0
_HELD_UP_TICKS = 40
_SPAWN_EVERY_TICKS = 10
_MAX_STEPS_A_TICK = 100


class RunningScenario:
    """Making it lays the scene out, and raises NoRoomError if the road cannot hold it."""

    def __init__(self, number: int, kind: ScenarioType, given: Scenario, layout: RoadLayout, seed: int) -> None:
        trigger = layout.trigger_station(given)
        if trigger is None:
            raise NoRoomError("its trigger point is not on the route")
        self.number, self.kind, self.trigger = number, kind, trigger
        self.stage = Stage(layout, trigger, kind.read(given.parameters), random.Random(seed))
        self.start_tick: int | None = None
        self.end_tick: int | None = None
        self._script = kind.script(self.stage)
        self._cue = self._next_cue()
        self._orders: list[Order] = []  # those that the traffic knows of
        self._rule_ticks: dict[Rule, int] = {}  # when each was first expected
        self._first_tick: int | None = None  # set once it has confronted the ego
        self._ids: dict[int, None] = {}
        self._stood_ticks = 0
        self._lack = ""  # what its script missed on the road, after the start

    def _next_cue(self) -> Cue | None:
        with blamed_on(self.kind):
            for cue in self._script:
                if not isinstance(cue, Cue):
                    raise TypeError(f"it yielded {cue!r}, which is no cue")
                return cue
        return None

    def announce(self, orders: Orders) -> None:
        self._orders = list(self.stage.traffic.given)
        orders.announce(*self._orders)

    def open(self, spawner: Spawner, speed_limit: float) -> None:
        """Sets up what has to be there on the first frame."""
        stage = self.stage
        ego = stage.layout.course.points.item(0)
        self._spawn_due(spawner, ego, 0.0)
        for flow in stage.flows if self.trigger < _FLOWS_FROM_M else ():
            flow.open(spawner, ego, speed_limit, self._starts_in_s(0.0, 0.0))
        self._update_lights(0.0, None)

    def tick(self, scene: Scene, spawner: Spawner, orders: Orders, recorder: EvidenceRecorder) -> None:
        stage = self.stage
        if self.start_tick is None and self._is_due(scene):
            self.start_tick = scene.tick
            recorder.note_scenario(self.number, "started")
            orders.begin(*self._orders)
        if scene.tick % _SPAWN_EVERY_TICKS == 0:
            self._spawn_due(spawner, scene.ego.box.centre, scene.station)
        if self.start_tick is not None:
            self._send_arrivals(spawner, scene)
            with blamed_on(self.kind):
                is_over = self._run_script(scene) or scene.station > self.trigger + _LEFT_BEHIND_M
                self._watch(scene, recorder)
            self._pass_on_orders(orders)
            has_timed_out = stage.has_timeout and (scene.tick - self.start_tick) * TICK_S > TIMEOUT_S
            if is_over or has_timed_out:
                recorder.note_scenario(self.number, "ended" if is_over else "timed_out")
                self.end(orders, scene.tick)
                return
        if self.trigger - scene.station < _FLOWS_FROM_M:
            for flow in stage.flows:
                flow.tick(spawner, scene, self._starts_in_s(scene.station, scene.ego.speed))
        self._update_lights(scene.station, scene.tick)

    def end(self, orders: Orders, tick: int) -> None:
        """Its actors stay, or drive on, until they can go unseen."""
        self.end_tick = tick
        orders.end(*self._orders)
        for plan in self.stage.light_plans:
            plan.restore()
        for flow in self.stage.flows:
            flow.stop()
        for actor in self.stage.actors:
            actor.is_done = True

    def outcome(self, ticks_per_frame: int) -> ScenarioOutcome:
        ids = (*self._ids, *(each for flow in self.stage.flows for each in flow.ids))
        played = self._first_tick is not None
        return ScenarioOutcome(
            self.kind.name,
            played,
            None if self._first_tick is None else self._first_tick // ticks_per_frame,
            self.end_tick // ticks_per_frame if played and self.end_tick is not None else None,
            "" if played else self._why_not_played(),
            tuple(dict.fromkeys(ids)),
            self.stage.family or self.kind.family,
        )

    def _why_not_played(self) -> str:
        if self.start_tick is None:
            return "the drive ended before the ego got there"
        problems = [actor.problem for actor in self.stage.actors if actor.problem]
        problems += [flow.problem for flow in self.stage.flows if flow.problem]
        if self.stage.expected:
            missed = self.stage.expected[0].missed
        elif self._cue is None:
            missed = "its script never calls `expect`, so nothing can count as played"
        else:
            missed = "the cue for it never came"
        return "; ".join([self._lack or missed, *problems[:1]])

    def _is_due(self, scene: Scene) -> bool:
        """A red light that is held for the scenario can keep the ego from the trigger. Then it starts early."""
        is_held_up = scene.ego.speed < 0.1 and any(plan.holds_up(scene.station) for plan in self.stage.light_plans)
        self._stood_ticks = self._stood_ticks + 1 if is_held_up else 0
        return scene.station >= self.trigger - _START_WITHIN_M or self._stood_ticks > _HELD_UP_TICKS

    def _starts_in_s(self, station: float, speed: float) -> float:
        if self.start_tick is not None:
            return 0.0
        return max(self.trigger - _START_WITHIN_M - station, 0.01) / max(speed, _SLOWEST_APPROACH_MPS)

    def _spawn_due(self, spawner: Spawner, ego: complex, station: float) -> None:
        for staged in self.stage.actors:
            within_m = max(spawner.view.sight_m(), spawner.sight_m(staged), ALL_ROUND_M) + _SPAWN_MARGIN_M
            is_due = staged.problem and staged not in self.stage.arrivals and abs(staged.position - ego) < within_m
            if is_due and not self._is_in_the_way(staged, station) and spawner.is_unseen(staged):
                self._spawn(staged, spawner)

    def _spawn(self, staged: StagedActor, spawner: Spawner) -> None:
        staged.declared_by = self.kind
        if spawner.spawn(staged) and staged.actor is not None:
            self._ids[staged.actor.id] = None

    def _is_in_the_way(self, staged: StagedActor, station: float) -> bool:
        """A long route can pass an actor's place before it comes to the trigger."""
        before = self.stage.layout.course.points[int(station) : max(self.trigger - 15, 0)]
        return bool((np.abs(before - staged.position) < _ON_ROUTE_M).any())

    def _send_arrivals(self, spawner: Spawner, scene: Scene) -> None:
        for staged, path in self.stage.arrivals.items():
            for at_m in range(int(path.begin_m), -1, -10) if staged.problem else ():
                staged.place = self.stage.place_on(path, at_m)
                staged.position = staged.place.position
                if spawner.is_unseen(staged):
                    self._spawn(staged, spawner)
                    if not staged.problem:
                        break

    def _run_script(self, scene: Scene) -> bool:
        """Returns whether the scenario is over."""
        stage = self.stage
        stage.traffic.station, stage.speed_limit = scene.station, scene.speed_limit
        for actor in stage.actors:
            if actor.mover is not None:
                actor.body(scene)
        for _ in range(_MAX_STEPS_A_TICK):
            if self._cue is None or not self._cue.is_met(scene):
                break
            try:
                self._cue = self._next_cue()
            except NoRoomError as error:
                self._lack = str(error)
                return True
        return self._cue is None if stage.end is None else stage.end.is_met(scene)

    def _watch(self, scene: Scene, recorder: EvidenceRecorder) -> None:
        for rule in self.stage.expected if self._first_tick is None else ():
            since = self._rule_ticks.setdefault(rule, scene.tick)
            if (ids := rule.check(scene)) is not None:
                self._first_tick = since if rule.dates_from_cue else scene.tick
                self._ids = dict.fromkeys(ids) | self._ids
                recorder.note_scenario(self.number, "confronted", ids)
                return

    def _pass_on_orders(self, orders: Orders) -> None:
        given = self.stage.traffic.given
        if given != self._orders:
            orders.end(*(order for order in self._orders if order not in given))
            orders.begin(*given)
            self._orders = list(given)

    def _update_lights(self, station: float, tick: int | None) -> None:
        for plan in self.stage.light_plans if self.trigger - station < _LIGHTS_FROM_M else ():
            plan.update(station, tick)
