"""Lets the expert drive a hero that another program has spawned, in a world that the other program ticks."""

import carla

from collector.agents.plan_course import DensePlan, course_of
from collector.expert.builtin import Expert
from collector.expert.interface import Decision, Task
from collector.navigation.roads import Roads
from collector.navigation.signals import RouteSignals
from collector.navigation.speed_limits import SpeedLimits
from collector.navigation.stop_lines import TownSignals
from collector.world.actors import ActorTracker
from collector.world.scene import SceneBuilder
from collector.world.scenery import Scenery


class HeroDriver:
    """For one route. Like the collector's expert, it knows the plan and the map, and otherwise only what it sees."""

    def __init__(self, world: carla.World, carla_map: carla.Map, hero: carla.Vehicle, plan: DensePlan) -> None:
        roads = Roads(carla_map)
        self.course = course_of(roads, plan)
        signals = RouteSignals(TownSignals(world, carla_map), self.course)
        self._world = world
        self._scenes = SceneBuilder(ActorTracker(world, hero), self.course, SpeedLimits(roads).along(self.course))
        self._expert = Expert(Task(world, hero, self.course, signals, roads, Scenery(world, carla_map)))

    def step(self) -> Decision:
        """Call it once after each tick."""
        return self._expert.step(self._scenes.build(self._world.get_snapshot()))
