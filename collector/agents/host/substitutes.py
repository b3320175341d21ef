"""What agents import from the leaderboard, for an interpreter that has no checkout of it on its path.

These are searched last, so a real checkout always wins.
"""

from __future__ import annotations

import enum
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import provider
from .dialects import BENCH2DRIVE_VARIABLE

_GOAL_SPACING_M, _BENCH2DRIVE_GOAL_SPACING_M = 200, 50


class Track(enum.Enum):
    SENSORS = "SENSORS"
    MAP = "MAP"
    SENSORS_QUALIFIER = "SENSORS_QUALIFIER"
    MAP_QUALIFIER = "MAP_QUALIFIER"


class RoadOption(enum.IntEnum):
    VOID = -1
    LEFT = 1
    RIGHT = 2
    STRAIGHT = 3
    LANEFOLLOW = 4
    CHANGELANELEFT = 5
    CHANGELANERIGHT = 6


class GameTime:
    _frame, _seconds = 0, 0.0

    @classmethod
    def restart(cls) -> None:
        cls._frame, cls._seconds = 0, 0.0

    @classmethod
    def on_carla_tick(cls, timestamp: Any) -> None:
        cls._frame, cls._seconds = timestamp.frame, cls._seconds + timestamp.delta_seconds

    @classmethod
    def get_frame(cls) -> int:
        return cls._frame

    @classmethod
    def get_time(cls) -> float:
        return cls._seconds


class CarlaDataProvider:
    """`provider.restrict` gives it its methods."""


def downsample_route(route: Sequence[tuple[Any, Any]], sample_factor: float) -> list[int]:
    """The indices of the sparse plan: both ends, lane changes, changes of command, and a point every so many metres."""
    lane_changes = (RoadOption.CHANGELANELEFT.value, RoadOption.CHANGELANERIGHT.value)
    kept, since_m = [0], 0.0
    for index in range(1, len(route)):
        (last_place, last_option), (place, option) = route[index - 1], route[index]
        is_new_command = option != last_option and last_option.value not in lane_changes
        if option.value in lane_changes or is_new_command or since_m > sample_factor or index == len(route) - 1:
            kept.append(index)
            since_m = 0.0
        else:
            since_m += place.location.distance(last_place.location)
    return kept


class AutonomousAgent:
    sensor_interface: Any = None

    def __init__(self, carla_host: str = "", carla_port: int = 0, debug: bool = False) -> None:
        self.track = Track.SENSORS
        self._global_plan: list[Any] = []
        self._global_plan_world_coord: list[Any] = []
        self.wallclock_t0 = None
        if os.environ.get(BENCH2DRIVE_VARIABLE):
            self.hero_actor = provider.HERO

    def set_global_plan(self, global_plan_gps: list[Any], global_plan_world_coord: list[Any]) -> None:
        spacing_m = _BENCH2DRIVE_GOAL_SPACING_M if os.environ.get(BENCH2DRIVE_VARIABLE) else _GOAL_SPACING_M
        kept = downsample_route(global_plan_world_coord, spacing_m)
        self._global_plan = [global_plan_gps[index] for index in kept]
        self._global_plan_world_coord = [global_plan_world_coord[index] for index in kept]
        # The names under which Bench2Drive and carla_garage keep the dense plan.
        self._plan_gps_HACK = self.org_dense_route_gps = global_plan_gps
        self.org_dense_route_world_coord = global_plan_world_coord

    def setup(self, path_to_conf_file: str) -> None:
        pass

    def sensors(self) -> list[dict[str, Any]]:
        return []

    def run_step(self, input_data: dict[str, Any], timestamp: float) -> Any:
        raise NotImplementedError("the agent has no run_step")

    def destroy(self) -> None:
        pass

    def __call__(self) -> Any:
        return self.run_step(self.sensor_interface.get_data(GameTime.get_frame()), GameTime.get_time())

    def get_metric_info(self) -> dict[str, list[float]]:
        """Bench2Drive's agents save this for its comfort score."""
        hero = self.hero_actor
        pose = hero.get_transform()
        vectors = {
            "acceleration": hero.get_acceleration(),
            "angular_velocity": hero.get_angular_velocity(),
            "forward_vector": pose.get_forward_vector(),
            "right_vector": pose.get_right_vector(),
            "location": pose.location,
        }
        info = {name: [vector.x, vector.y, vector.z] for name, vector in vectors.items()}
        info["rotation"] = [pose.rotation.roll, pose.rotation.pitch, pose.rotation.yaw]
        return info


class GarageAgent(AutonomousAgent):
    def __init__(self, path_to_conf_file: str, route_index: object = None) -> None:
        super().__init__()


_MODULES: dict[str, dict[str, object]] = {
    "leaderboard.autoagents.autonomous_agent": {"AutonomousAgent": AutonomousAgent, "Track": Track},
    "leaderboard.autoagents.autonomous_agent_local": {"AutonomousAgent": GarageAgent, "Track": Track},
    "leaderboard.utils.route_manipulation": {"downsample_route": downsample_route},
    "srunner.scenariomanager.carla_data_provider": {"CarlaDataProvider": CarlaDataProvider},
    "srunner.scenariomanager.timer": {"GameTime": GameTime},
    "agents.navigation.local_planner": {"RoadOption": RoadOption},
}


class _Importer:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_package = any(known.startswith(f"{name}.") for known in _MODULES)
        loader: Any = self
        return ModuleSpec(name, loader, is_package=is_package) if is_package or name in _MODULES else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_MODULES.get(module.__name__, {}))


def install() -> None:
    sys.meta_path.append(_Importer())
