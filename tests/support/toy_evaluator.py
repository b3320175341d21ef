"""A small evaluator with the names and the bad habits of Bench2Drive's, for tests that have no checkout.

`write_checkout` puts this file in its place. The ego stands still: a drive is a number of steps, and gets a
collision for each step on which the agent steers.
"""

import argparse
import atexit
import importlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import traceback
import xml.etree.ElementTree as ET
from pathlib import Path
from types import SimpleNamespace

STEPS = 20
KINDS = ("collisions_vehicle", "outside_route_lanes", "min_speed_infractions")
MODULES = {
    "leaderboard/leaderboard/__init__.py": "",
    "leaderboard/leaderboard/envs/sensor_interface.py": (
        "import numpy\n"
        "class SensorReceivedNoData(Exception): pass\n"
        "class SensorInterface:\n"
        "    def get_data(self): return {7: (0, None), 'front': (0, numpy.full((60, 80, 4), 200, 'uint8'))}\n"
    ),
    "scenario_runner/srunner/scenariomanager/carla_data_provider.py": "class CarlaDataProvider: pass\n",
}
AGENT = """
import ctypes, json, os, sys, time
import carla
from leaderboard.envs.sensor_interface import SensorInterface
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider

def get_entry_point():
    return "Agent"

class Agent:
    # It does what its route's scenario is named after.
    def set_global_plan(self, kind):
        self.kind, self.steps = kind, 0

    def setup(self, config):
        if config:
            with open(config, "a") as notes:
                given = {"gpu": os.environ.get("CUDA_VISIBLE_DEVICES"), "seed": os.environ["SEED"]}
                print(json.dumps(given), file=notes)
        assert self.kind != "BadSetup", "no checkpoint"

    def sensors(self):
        assert self.kind != "BadSensors", "no calibration"

    def __call__(self):
        SensorInterface().get_data()
        self.sensors()
        self.steps += 1
        if self.steps == 11:
            if self.kind == "Raises":
                raise ValueError("the model is lost")
            if self.kind == "Exits":
                sys.exit(1)
            if self.kind == "Segfaults":
                ctypes.string_at(0)
            if self.kind == "Hangs":
                time.sleep(600)
            if self.kind == "BreaksTrace":
                CarlaDataProvider.get_hero_actor = None
            if self.kind == "Ticks":
                for _ in range(100):
                    CarlaDataProvider.get_world().tick()
        return carla.VehicleControl(steer=float(self.kind == "HardBreakRoute" and self.steps == 11))
"""


def write_checkout(folder):
    """Returns the agent's file."""
    for name, text in (MODULES | {"agent/toy_agent.py": AGENT}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    shutil.copy(__file__, folder / "leaderboard/leaderboard/leaderboard_evaluator.py")
    return folder / "agent/toy_agent.py"


def find_free_port(port):
    with socket.socket() as probe:
        return find_free_port(port + 1) if probe.connect_ex(("127.0.0.1", port)) == 0 else port


def validate_sensor_configuration():
    pass


class StatisticsManager:
    def __init__(self):
        self.events, self.steps, self._results = [], 0, None
        self._scenario = SimpleNamespace(get_criteria=lambda: [self], route=[])

    def collide(self, frame):
        self.events.append(SimpleNamespace(get_message=lambda: "Agent collided", get_frame=lambda: frame))

    def compute_route_statistics(self, route_index, duration_time_system, duration_time_game, failure_message):
        steps, status = self.steps, f"Failed - {failure_message}" if failure_message else "Completed"
        done, penalty = 100 * steps / STEPS, 0.6 ** len(self.events)
        record = {
            "status": status,
            "infractions": {kind: [] for kind in KINDS} | {KINDS[0]: [each.get_message() for each in self.events]},
            "scores": {"score_route": done, "score_penalty": penalty, "score_composed": done * penalty},
            "meta": {"route_length": 50, "duration_game": steps / 20, "duration_system": 1},
        }
        checkpoint = SimpleNamespace(records=[SimpleNamespace(to_json=lambda: record)])
        self._results = SimpleNamespace(checkpoint=checkpoint, sensors=["carla_camera"])


class LeaderboardEvaluator:
    traffic_manager = None

    def __init__(self, args):
        import carla
        from srunner.scenariomanager.carla_data_provider import CarlaDataProvider

        self.statistics_manager = StatisticsManager()
        port = find_free_port(args.port)
        server = subprocess.Popen(f"{os.environ['CARLA_ROOT']}/CarlaUE4.sh", shell=True, start_new_session=True)
        atexit.register(os.killpg, server.pid, signal.SIGKILL)
        time.sleep(600)
        client = carla.Client(args.host, port)
        client.set_timeout(args.timeout)
        self.world = client.get_world()
        self.world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
        for actor in self.world.get_actors().filter("vehicle.*"):
            actor.destroy()
        blueprint = self.world.get_blueprint_library().filter("vehicle.*")[0]
        ego = self.world.spawn_actor(blueprint, self.world.get_map().get_spawn_points()[0])
        CarlaDataProvider.get_world, CarlaDataProvider.get_hero_actor = lambda: self.world, lambda: ego

    def run(self, args):
        scenario = ET.parse(args.routes).find(".//scenario")
        if scenario.get("type") == "Unknown":
            print(f"Skipping scenario '{scenario.get('name')}' due to setup error")
        os.environ["SEED"] = args.traffic_manager_seed
        statistics, failure = self.statistics_manager, "Agent couldn't be set up"
        try:
            agent = importlib.import_module(Path(args.agent).stem).Agent()
            agent.set_global_plan(scenario.get("type"))
            agent.setup(args.agent_config)
            agent.sensors()
            while statistics.steps < STEPS:
                failure = "Simulation crashed"
                frame = self.world.tick()
                assert scenario.get("type") != "BreaksSimulation"
                failure = "Agent crashed"
                if agent().steer:
                    statistics.collide(frame)
                statistics.steps += 1
            failure = ""
        except Exception:
            traceback.print_exc()
        statistics.compute_route_statistics(0, 1, statistics.steps / 20, failure)
        # The real one kills by pattern. This one only leaves a mark if its command is run.
        subprocess.run(f"touch {os.environ['CARLA_ROOT']}/killed; true | xargs -r kill -9", shell=True, check=False)
        os.abort()  # as the client often does in the clean-up


def main():
    parser = argparse.ArgumentParser()
    for name in ("host", "routes", "agent", "agent-config", "traffic-manager-seed"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--gpu-rank")
    parser.add_argument("--port", type=int)
    parser.add_argument("--timeout", type=float)
    args = parser.parse_known_args()[0]
    LeaderboardEvaluator(args).run(args)
    sys.exit(0)
