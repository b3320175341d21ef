"""Runs the leaderboard's evaluator on one route. It is imported once, and each drive has a fork of that process."""

import argparse
import ctypes
import importlib
import io
import json
import os
import random
import sys
from dataclasses import dataclass
from pathlib import Path

import carla
import numpy as np

from benchmarks.leaderboard_results import Result
from benchmarks.leaderboard_routes import NO_SCENARIO, Route, outline
from benchmarks.leaderboard_towns import REACH_M, STEP_M, write_whole
from benchmarks.leaderboard_trace import Trace
from benchmarks.leaderboard_watch import Watch
from collector.navigation.roads import Roads
from collector.navigation.speed_limits import SpeedLimits

EXPERT, PDM_LITE = "expert", "pdm-lite"
EXPERT_AGENT = Path(__file__).resolve().parents[1] / "collector" / "agents" / "leaderboard_agent.py"
ROUTE_FILE = Path("route.xml")  # in the working directory of a drive
SIMULATOR_FAULT, SET_UP_FAULT = "Simulation crashed", "Agent couldn't be set up"
PDM_LITE_LIMITS_KMH = np.array([50, 80, 100, 120])
_SETTINGS_OF_OTHER_RUNS = ("DATAGEN", "SAVE_PATH", "DEBUG_CHALLENGE", "HISTOGRAM", "TP_STATS")


@dataclass(frozen=True)
class Upstream:
    """The code that judges one driver."""

    leaderboard: Path
    scenario_runner: Path
    carla_agents: Path
    evaluator: str
    agent: Path
    agent_config: str = ""

    @classmethod
    def of(cls, driver: str, options: argparse.Namespace) -> "Upstream":
        """PDM-Lite runs only under SimLingo's copies, whose scenarios tell it their types and actors."""
        if driver == EXPERT:
            folders = options.leaderboard, options.scenario_runner, options.carla_agents
            return cls(*folders, "leaderboard_evaluator", EXPERT_AGENT)
        root = options.simlingo
        folders = root / "leaderboard_autopilot", root / "scenario_runner_autopilot", options.carla_agents
        return cls(*folders, "leaderboard_evaluator_local", root / "team_code" / "autopilot.py")


class Evaluator:
    """Only one can be made in a process, since the copies of upstream have the same module names."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        for name in _SETTINGS_OF_OTHER_RUNS:
            os.environ.pop(name, None)
        os.environ["SCENARIO_RUNNER_ROOT"] = str(upstream.scenario_runner)
        folders = upstream.leaderboard, upstream.scenario_runner, upstream.carla_agents, upstream.agent.parent
        sys.path[:0] = map(str, folders)
        self._module = importlib.import_module(f"leaderboard.{upstream.evaluator}")
        agent_module = importlib.import_module(upstream.agent.stem)
        self._agent_class = getattr(agent_module, agent_module.get_entry_point())
        self._module.RouteScenario.get_all_scenario_classes(None)

    def run(
        self,
        route: Route,
        town: Path,
        port: int,
        options: argparse.Namespace,
        heartbeat: ctypes.c_long,
        trace: Trace | None,
    ) -> Result:
        """Leaves its files in the working directory, and this process of no further use."""
        ROUTE_FILE.write_text(f"<routes>{route.xml}</routes>")
        self._cut_parking_slots(route)
        self._provide_speed_limits(route, town)
        self._seed(options.seed)
        carla.Client("127.0.0.1", port).set_files_base_folder(os.getcwd())
        arguments = argparse.Namespace(
            host="127.0.0.1", port=port, traffic_manager_port=port + 5, traffic_manager_seed=options.seed,
            debug=0, record="", timeout=300.0, routes=str(ROUTE_FILE), routes_subset="", repetitions=1,
            agent=str(self._upstream.agent), agent_config=self._upstream.agent_config, track="MAP", resume=False,
            checkpoint="results.json", debug_checkpoint="live.txt",
        )  # fmt: skip
        statistics = self._module.StatisticsManager(arguments.checkpoint, arguments.debug_checkpoint)
        evaluator = self._module.LeaderboardEvaluator(arguments, statistics)
        watch = Watch(evaluator, heartbeat, trace, options.time_limit, options.stop_at_collision)
        self._agent_class.run_step = watch.around(self._agent_class.run_step)
        evaluator.run(arguments)
        return _result(route, json.loads(Path(arguments.checkpoint).read_text())["_checkpoint"]["records"][0], watch)

    def _seed(self, seed: int) -> None:
        """SimLingo's evaluator seeds all of these from its flag, and upstream's only the Traffic Manager."""
        random.seed(seed)
        np.random.seed(seed)
        self._module.CarlaDataProvider.get_random_seed().seed(seed)

    def _cut_parking_slots(self, route: Route) -> None:
        """The evaluator's list of parked cars is cut with the town. It means to use only those within 100 m."""
        slots = getattr(sys.modules["leaderboard.utils.parked_vehicles"], route.town, [])
        places = np.array([complex(*slot["location"][:2]) for slot in slots])
        away_m = np.abs(places[:, None] - outline(route, STEP_M)).min(axis=1)
        slots[:] = [slot for slot, distance_m in zip(slots, away_m, strict=True) if distance_m < REACH_M]

    def _provide_speed_limits(self, route: Route, town: Path) -> None:
        """PDM-Lite reads a table for each town from its working directory. One that its checkout lacks is made."""
        tables, name = self._upstream.agent.with_name("speed_limits"), f"{route.town}_speed_limits.npy"
        if tables.is_dir():
            if not (tables / name).exists():
                tables = town
                if not (town / name).exists():
                    write_whole(town / name, _speed_table(town / f"{route.town}.xodr"))
            Path("team_code").mkdir()
            Path("team_code/speed_limits").symlink_to(tables)


def _speed_table(opendrive: Path) -> bytes:
    """The limits that our expert goes by, rounded up to the four that PDM-Lite's own tables have."""
    roads = Roads(carla.Map(opendrive.stem, opendrive.read_text()))
    limits, places, limits_kmh = SpeedLimits(roads), [], []
    for lane in roads.lanes.values():
        limits_kmh += limits.in_lane(lane, [abs(waypoint.s - lane.entry.s) for waypoint in lane.waypoints])
        places += [(at.x, at.y, at.z) for at in (waypoint.transform.location for waypoint in lane.waypoints)]
    classes = PDM_LITE_LIMITS_KMH[:-1].searchsorted(limits_kmh)
    content = io.BytesIO()
    np.save(content, {"speed_limits": PDM_LITE_LIMITS_KMH[classes], "locations": np.array(places)})
    return content.getvalue()


def _result(route: Route, record: dict, watch: Watch) -> Result:
    if SET_UP_FAULT in record["status"]:
        return Result(route=route.name, type=route.type, scenario="not reached", status=record["status"])
    if SIMULATOR_FAULT in record["status"] or watch.scenario is None:
        return Result(route=route.name, type=route.type, scenario="no result", status=record["status"])
    watch.note_events()
    if route.type in (NO_SCENARIO, *watch.triggered):
        scenario = "started"
    else:
        scenario = "not reached" if route.type in watch.set_up else "skipped"
    return Result(
        route=route.name,
        type=route.type,
        scenario=scenario,
        status=record["status"],
        stopped=watch.stopped,
        infractions={kind: messages for kind, messages in record["infractions"].items() if messages},
        completion=record["scores"]["score_route"],
        score=record["scores"]["score_composed"],
        game_s=record["meta"]["duration_game"],
        steps=len(watch.step_cpu_s),
        first_step_cpu_s=sum(watch.step_cpu_s[:1]),
        step_cpu_s=sum(watch.step_cpu_s[1:]),
    )
