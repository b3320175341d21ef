"""Drives routes with the real client in a child process, without cameras, and hands back what each drive left."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import msgspec

from collector.settings import DriveSettings
from routestore.records import Drive
from routestore.routes import Route

ROOT = Path(__file__).resolve().parents[2]


class Prop(msgspec.Struct):
    """Put on the course before the drive."""

    blueprint: str
    station: int
    aside_m: float = 0.0


class Job(msgspec.Struct):
    route: Route
    settings: DriveSettings
    seed: int = 1
    props: list[Prop] = []
    nudge_at_frame: int | None = None


class Driven(msgspec.Struct):
    drive: Drive
    objection: str  # empty if the drive is fit to train on
    frames: list[dict]
    affecting: list[list[int]]
    phases: list[str]
    episode: int
    actors_left: list[str]
    weather_at_end: float  # the sun's altitude
    nudges: int
    completion: float


def drive(port, jobs):
    child = subprocess.run(
        [sys.executable, __file__, str(port)],
        input=msgspec.json.encode(jobs),
        capture_output=True,
        timeout=600,
        check=False,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )
    assert child.returncode == 0, child.stderr.decode()
    return msgspec.json.decode(child.stdout.splitlines()[-1], type=list[Driven])


def _run(driver, rig, job):
    from benchmarks.yield_rate import objection
    from collector.agents.agent_process import AgentProcess
    from collector.expert import builtin, interface
    from collector.expert.user_expert import UserExpert
    from collector.scenarios import registry
    from routestore import evidence
    from scoring.rules import Criteria

    name = job.settings.collector.expert
    driver._settings, driver._types = job.settings, registry.load(job.settings.hazards.types)
    driver._expert = partial(UserExpert, name, interface.load(name), driver._client) if name else builtin.Expert
    if job.settings.collector.agent:
        driver._agent_process = driver._agent_process or AgentProcess(job.settings)
    if driver._chooser:
        driver._chooser._settings = job.settings.hazards
    phases, props = [], []

    def progress(phase, frames):
        town = driver.town
        if phase == "preparing" and phases == ["loading"]:
            course = town.planner.plan(job.route)
            for prop in job.props:
                heading = course.headings.item(prop.station)
                place = course.points.item(prop.station) + 1j * heading * prop.aside_m
                props.append(town.spawn(town.library.find(prop.blueprint), place, -0.15, heading).id)
        if phase == "driving" and frames == job.nudge_at_frame:
            town.ticker._nudge()
        if phase not in phases:
            phases.append(phase)

    with tempfile.TemporaryDirectory() as folder:
        result = driver.drive(job.route, job.seed, Path(folder), progress)
        reason = " ".join(objection(Path(folder), rig)).strip()
        completion = Criteria.replay(evidence.read(Path(folder))).completion
    town = driver.town
    town.remove(props)
    town.ticker.advance()
    left = [actor.type_id for actor in town.world.get_actors() if not actor.type_id.startswith(("traffic.", "spec"))]
    sun = town.world.get_weather().sun_altitude_angle
    nudges = town.ticker.nudges
    return Driven(result, reason, rig.frames, rig.affecting, phases, town.world.id, left, sun, nudges, completion)


def _main():
    import carla

    from benchmarks.yield_rate import BlindRig
    from collector.drive import Driver

    port = int(sys.argv[1])
    client, rig = carla.Client("127.0.0.1", port), BlindRig()
    client.set_timeout(120)
    driver = Driver(client, port + 5, DriveSettings(), rig)
    driven = [_run(driver, rig, job) for job in msgspec.json.decode(sys.stdin.buffer.read(), type=list[Job])]
    print("\n" + msgspec.json.encode(driven).decode(), flush=True)
    os._exit(0)


if __name__ == "__main__":
    _main()
