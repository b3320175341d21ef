"""A driver of staging_drivers.py as an agent for the leaderboard's evaluator. Its config is `DRIVER:CHECKOUT`."""

from pathlib import Path

import carla

from benchmarks.leaderboard_evaluator import ROUTE_FILE
from benchmarks.staging_drivers import ProbeDriver
from collector.agents.privileged_agent import PrivilegedAgent, Step


def get_entry_point() -> str:
    return "ProbeAgent"


class ProbeAgent(PrivilegedAgent):
    def start(self, world: carla.World, carla_map: carla.Map, hero: carla.Vehicle) -> Step:
        name, _, checkout = self.config.partition(":")
        driver = ProbeDriver(Path(checkout), name, ROUTE_FILE.read_text(), hero, carla_map)
        return lambda: driver.step(world.get_snapshot())
