"""A driver of staging_drivers.py as an agent for the leaderboard's evaluator. Its config is `DRIVER:CHECKOUT`."""

from pathlib import Path

import carla
from leaderboard.autoagents.autonomous_agent import AutonomousAgent, Track
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider

from benchmarks.leaderboard_evaluator import ROUTE_FILE
from benchmarks.staging_drivers import ProbeDriver


def get_entry_point() -> str:
    return "ProbeAgent"


class ProbeAgent(AutonomousAgent):
    def setup(self, config: str) -> None:
        self.track = Track.MAP
        self._name, _, self._checkout = config.partition(":")
        self._driver: ProbeDriver | None = None

    def sensors(self) -> list[dict[str, str | float]]:
        """The evaluator marks results without any sensor as invalid."""
        return [{"type": "sensor.other.gnss", "id": "gnss", "x": 0.0, "y": 0.0, "z": 0.0}]

    def run_step(self, input_data: object, timestamp: float) -> carla.VehicleControl:
        if self._driver is None:  # only now has a large map loaded the signals around the hero
            hero, carla_map = CarlaDataProvider.get_hero_actor(), CarlaDataProvider.get_map()
            self._driver = ProbeDriver(Path(self._checkout), self._name, ROUTE_FILE.read_text(), hero, carla_map)
        decision = self.decision = self._driver.step(CarlaDataProvider.get_world().get_snapshot())
        return carla.VehicleControl(float(decision.throttle), float(decision.steer), float(decision.brake))
