"""The built-in expert as an agent for the CARLA leaderboard's evaluator: `--agent THIS_FILE --track MAP`.

The evaluator imports this file by its own name, and brings `leaderboard` and `srunner` with it.
"""

from enum import Enum

import carla

from collector.agents.hero_driver import HeroDriver
from collector.agents.privileged_agent import PrivilegedAgent, Step


def get_entry_point() -> str:
    return "ExpertAgent"


class ExpertAgent(PrivilegedAgent):
    def set_global_plan(self, gps_plan: object, world_plan: list[tuple[carla.Transform, Enum]]) -> None:
        """The base class keeps only a few points of the plan."""
        super().set_global_plan(gps_plan, world_plan)
        self._plan = [(place, int(option.value)) for place, option in world_plan]

    def start(self, world: carla.World, carla_map: carla.Map, hero: carla.Vehicle) -> Step:
        return HeroDriver(world, carla_map, hero, self._plan).step
