"""The built-in expert as an agent for the CARLA leaderboard's evaluator: `--agent THIS_FILE --track MAP`.

The evaluator imports this file by its own name, and brings `leaderboard` and `srunner` with it.
"""

from enum import Enum

import carla
from leaderboard.autoagents.autonomous_agent import AutonomousAgent, Track
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider

from collector.agents.hero_driver import HeroDriver
from collector.expert.interface import Decision


def get_entry_point() -> str:
    return "ExpertAgent"


class ExpertAgent(AutonomousAgent):  # type: ignore[misc]
    decision: Decision | None = None
    """The latest."""

    def set_global_plan(self, gps_plan: object, world_plan: list[tuple[carla.Transform, Enum]]) -> None:
        """The base class keeps only a few points of the plan."""
        super().set_global_plan(gps_plan, world_plan)
        self._plan = [(place, int(option.value)) for place, option in world_plan]

    def setup(self, config: str) -> None:
        self.track = Track.MAP
        self._driver: HeroDriver | None = None

    def sensors(self) -> list[dict[str, str | float]]:
        """The expert reads the world from the server. But the evaluator marks results without any sensor as invalid."""
        return [{"type": "sensor.other.gnss", "id": "gnss", "x": 0.0, "y": 0.0, "z": 0.0}]

    def run_step(self, input_data: object, timestamp: float) -> carla.VehicleControl:
        if self._driver is None:  # only now has a large map loaded the signals around the hero
            world, carla_map = CarlaDataProvider.get_world(), CarlaDataProvider.get_map()
            self._driver = HeroDriver(world, carla_map, CarlaDataProvider.get_hero_actor(), self._plan)
        decision = self.decision = self._driver.step()
        return carla.VehicleControl(float(decision.throttle), float(decision.steer), float(decision.brake))

    def destroy(self) -> None:
        self._driver = None
