"""The base of an agent for the leaderboard's evaluator that reads the world from the server, and needs no sensors."""

from collections.abc import Callable

import carla
from leaderboard.autoagents.autonomous_agent import AutonomousAgent, Track
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider

from collector.expert.interface import Decision, control_of

Step = Callable[[], Decision]


class PrivilegedAgent(AutonomousAgent):  # type: ignore[misc]
    decision: Decision | None = None
    """The latest."""

    def start(self, world: carla.World, carla_map: carla.Map, hero: carla.Vehicle) -> Step:
        """Called on the first tick of a route. What it returns is called on each tick."""
        raise NotImplementedError

    def setup(self, config: str) -> None:
        self.track = Track.MAP
        self.config = config
        self._step: Step | None = None

    def sensors(self) -> list[dict[str, str | float]]:
        """The evaluator marks results without any sensor as invalid."""
        return [{"type": "sensor.other.gnss", "id": "gnss", "x": 0.0, "y": 0.0, "z": 0.0}]

    def run_step(self, input_data: object, timestamp: float) -> carla.VehicleControl:
        if self._step is None:  # only now has a large map loaded the signals around the hero
            world, carla_map = CarlaDataProvider.get_world(), CarlaDataProvider.get_map()
            self._step = self.start(world, carla_map, CarlaDataProvider.get_hero_actor())
        self.decision = self._step()
        return control_of(self.decision)

    def destroy(self) -> None:
        self._step = None
