"""Stages the scenarios of one route. A tick only looks at those near the ego, however many the route has."""

import random
from collections import deque
from collections.abc import Callable, Mapping, Sequence

import carla

from collector.capture.evidence_recorder import EvidenceRecorder
from collector.geometry import transform
from collector.scenarios.layout import RoadLayout
from collector.scenarios.places import NoRoomError
from collector.scenarios.registry import ScenarioType
from collector.scenarios.running import RunningScenario
from collector.scenarios.spawner import Spawner
from collector.scenarios.user_faults import blamed_on
from collector.traffic.orders import Orders
from collector.world.camera_view import CameraView
from collector.world.scene import Scene
from collector.world.town import Town
from routestore.errors import InputError
from routestore.records import ScenarioOutcome
from routestore.routes import Scenario

_SET_UP_WITHIN_M = 450.0  # along the route; on a large map, actors farther than 650 m away are dormant
_EGO_DROP_M = 0.3


class ScenarioManager:
    def __init__(
        self,
        town: Town,
        layout: RoadLayout,
        types: Mapping[str, ScenarioType],
        scenarios: Sequence[Scenario],
        view: CameraView,
        orders: Orders,
        rng: random.Random,
        *,
        headlights: bool = False,
    ) -> None:
        """Lays the scenarios out. Nothing in the world changes until `open`."""
        self._town, self._layout, self._orders = town, layout, orders
        self._spawner = Spawner(town, view, random.Random(rng.getrandbits(64)), headlights=headlights)
        self._all = [
            _lay_out(number, given, types, layout, rng.getrandbits(64)) for number, given in enumerate(scenarios)
        ]
        staged = (each for each in self._all if isinstance(each, RunningScenario))
        self._waiting = deque(sorted(staged, key=lambda each: each.trigger))
        self._near: list[RunningScenario] = []
        self._tick = 0

    @property
    def ids(self) -> list[int]:
        return [staged.actor.id for staged in self._spawner.present if staged.actor is not None]

    def open(self, ego: carla.Vehicle, adopt: Callable[[carla.Actor], None]) -> None:
        """Sets up all that the first frame can show. Call it before the traffic is placed, which `adopt`s vehicles."""
        self._spawner.adopt = adopt
        self._take_up(0.0)
        for each in self._near:
            if start := each.stage.ego_start:
                ego.set_transform(transform(start.position, start.z + _EGO_DROP_M, start.heading))
                self._town.ticker.advance()  # until then the server finds its old place taken
        speed_limit = self._town.speed_limits.along(self._layout.course).item(0)
        for each in self._near:
            each.open(self._spawner, speed_limit)
        lamps = [command for staged in self._spawner.present for command in staged.lamp_commands()]
        self._town.client.apply_batch(lamps)

    def warm_up_tick(self) -> carla.WorldSnapshot:
        """A tick before the first frame. The flows' vehicles keep their places, and have their speed on that frame."""
        ticker = self._town.ticker
        flows = (flow for each in self._near for flow in each.stage.flows)
        return ticker.advance([command for flow in flows for command in flow.run_on_the_spot(ticker.snapshot)])

    def tick(self, scene: Scene, recorder: EvidenceRecorder) -> list[object]:
        """Returns the commands for this tick's batch, and hands the scenarios' rules to the recorder."""
        self._tick = scene.tick
        self._take_up(scene.station)
        for each in self._near:
            each.tick(scene, self._spawner, self._orders, recorder)
        self._near = [each for each in self._near if each.end_tick is None]
        stages = [each.stage for each in self._near if each.start_tick is not None]
        recorder.oncoming_allowed = any(stage.oncoming_allowed for stage in stages)
        recorder.timeout_running = any(stage.has_timeout for stage in stages)
        vehicles = (stage.emergency_vehicle.actor for stage in stages if stage.emergency_vehicle)
        recorder.emergency_vehicle = next((vehicle.id for vehicle in vehicles if vehicle is not None), None)
        return self._spawner.tick(scene)

    def disturb(self, scene: Scene, control: carla.VehicleControl) -> carla.VehicleControl:
        """The control that reaches the car. The labels keep the one that the expert wanted."""
        for each in self._near:
            if each.stage.noise is not None:
                with blamed_on(each.kind):
                    throttle, steer = each.stage.noise(scene)
                throttle, steer = min(max(control.throttle + throttle, 0), 1), min(max(control.steer + steer, -1), 1)
                control = carla.VehicleControl(throttle, steer, control.brake)
        return control

    def states(self) -> list[dict[str, object]]:
        """Of the scenarios that have started and not ended, for a trace."""
        started = (each for each in self._near if each.start_tick is not None)
        return [{"type": each.kind.name, "start": each.start_tick, "actors": each.stage.actor_ids} for each in started]

    def finish(self, ticks_per_frame: int) -> tuple[ScenarioOutcome, ...]:
        """Gives the lights back, and returns what became of each scenario, in the route's order."""
        for each in self._near:
            each.end(self._orders, self._tick)
        return tuple(each.outcome(ticks_per_frame) if isinstance(each, RunningScenario) else each for each in self._all)

    def _take_up(self, station: float) -> None:
        while self._waiting and self._waiting[0].trigger - station < _SET_UP_WITHIN_M:
            self._near.append(self._waiting.popleft())
            self._near[-1].announce(self._orders)


def _lay_out(
    number: int, given: Scenario, types: Mapping[str, ScenarioType], layout: RoadLayout, seed: int
) -> RunningScenario | ScenarioOutcome:
    kind = types.get(given.type)
    if kind is None:
        return ScenarioOutcome(given.type, note="the collector knows no such type")
    try:
        kind.read(given.parameters)
    except InputError as error:  # a plan that an older version made was not checked for this
        return ScenarioOutcome(kind.name, note=str(error), family=kind.family)
    try:
        return RunningScenario(number, kind, given, layout, seed)
    except NoRoomError as error:
        return ScenarioOutcome(kind.name, note=str(error), family=kind.family)
