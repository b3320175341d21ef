"""A user's leaderboard agent drives alone, in a process of its own."""

import ast
import json
import re
from pathlib import Path

import pytest
from msgspec.structs import replace
from support import drives
from support.standin import standin

from collector.agents import host, sensor_list
from collector.agents.agent_process import AgentError, AgentProcess
from collector.agents.global_plan import GeoReference
from collector.preflight import agent_check, code_digest
from collector.settings import CollectorSettings, DriveSettings, HazardSettings, TrafficSettings
from routestore import identity
from routestore.errors import InputError
from routestore.routes import Generated, Route
from routewarden.config import Config
from routewarden.fingerprint import fingerprint

FOLLOWER = str(Path(drives.__file__).with_name("follower_agent.py"))
MOUNT = {"x": 1, "y": 0, "z": 2, "roll": 0, "pitch": 0, "yaw": 0}
CAMERA = MOUNT | {"type": "sensor.camera.rgb", "id": "front", "width": 32, "height": 16, "fov": 90}
MAP = {"type": "sensor.opendrive_map", "id": "map", "reading_frequency": 1}
ALL_KINDS = [
    CAMERA,
    MOUNT | {"type": "sensor.lidar.ray_cast", "id": "lidar"},
    MOUNT | {"type": "sensor.other.radar", "id": "radar", "horizontal_fov": 30, "vertical_fov": 30},
    MAP,
]
PLAN = [(float(x), 0.0, 0.0, 0.0, 0.0, 0.0, x * 1e-5, 4) for x in range(120)]


def job(config, **changes):
    collector = CollectorSettings(agent=FOLLOWER, agent_config=config)
    settings = DriveSettings(collector, TrafficSettings(vehicles=0), HazardSettings(share=0), evaluation=True)
    return drives.Job(Route("Town90", (), generated=Generated(1, 50)), replace(settings, **changes))


@pytest.fixture(scope="module")
def driven(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    (folder / "all.json").write_text(json.dumps(ALL_KINDS))
    (folder / "map.json").write_text(json.dumps([MAP]))
    jobs = {
        "clean": job(f"notes={folder}/clean"),
        "all": job(f"notes={folder}/all,sensors={folder}/all.json,track=MAP,fail=raise,at=0.1"),
        "sensors": job(f"sensors={folder}/map.json"),
        "setup": job("fail=setup"),
        "hang": job("fail=hang,at=0.2", agent_step_s=1.0),
        "abort": job("fail=abort,at=0.2"),
    }
    with standin() as port:
        return folder, dict(zip(jobs, drives.drive(port, list(jobs.values())), strict=True))


@pytest.mark.slow
def test_an_agent_follows_its_plan_by_gnss_and_leaves_nothing_behind(driven):
    """The stand-in is a 0.9.16, whose latitudes are mirrored."""
    _, results = driven
    assert results["clean"].drive.agent_failure is None
    assert results["clean"].completion == 100
    assert all(result.actors_left == [] for result in results.values())


@pytest.mark.slow
def test_an_agent_gets_what_it_asks_for_from_one_tick_and_nothing_else(driven):
    folder, _ = driven
    clean, every = (json.loads((folder / name).read_text()) for name in ("clean", "all"))
    assert clean["data"] == {"gps": ["float64", 3], "imu": ["float64", 7], "speed": ["speed"]}
    assert every["data"]["front"] == ["uint8", 16, 32, 4]
    assert every["data"]["lidar"][::2] == every["data"]["radar"][::2] == ["float32", 4]
    assert every["data"]["lidar"][1] > 1000
    assert every["data"]["map"] == ["opendrive"]
    assert len(every["frames"]) == 1
    assert clean["ours"] == []
    assert clean["pid"] == every["pid"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind", "message", "line"),
    [
        ("all", "crash", "ValueError: the model is lost", "in go_wrong"),
        ("sensors", "sensors", "only on the MAP track", ""),
        ("setup", "setup", "no checkpoint", "in setup"),
        ("hang", "hang", "within 1 s", "in go_wrong"),
        ("abort", "crash", "signal 6", "in go_wrong"),
    ],
)
def test_a_failure_of_the_agent_ends_its_drive_with_its_traceback(driven, name, kind, message, line):
    result = driven[1][name]
    failure = result.drive.agent_failure
    assert failure.kind == kind
    assert message in failure.message
    assert line in failure.traceback
    assert "agents/host" not in failure.traceback
    assert result.drive.frames >= 1
    assert result.completion < 10


@pytest.fixture
def process_of(tmp_path):
    started = []

    def start(source=None):
        file = tmp_path / "my agent.py"
        file.write_text(source or Path(FOLLOWER).read_text())
        started.append(AgentProcess(DriveSettings(CollectorSettings(agent=str(file)), workdir=str(tmp_path))))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.stop()


def set_up(process, config=""):
    request = {"do": "setup", "name": "route", "config": config, "town": "T", "plan": PLAN, "hero": []}
    return process.ask(request, "setup", 60)


def step(process):
    timestamp = {"delta_seconds": 0.05, "elapsed_seconds": 1.0}
    return process.ask({"do": "step", "frame": 1, "timestamp": timestamp, "readings": [], "hero": []}, "crash", 60)


ECHO = """
from leaderboard.autoagents import autonomous_agent, autonomous_agent_local
def get_entry_point(): return "Echo"
class Echo({base}.AutonomousAgent):
    def setup(self, {parameters}): self.given = [{parameters}]
    def sensors(self): return [self.given, len(self._global_plan)]
    def destroy(self{results}): pass
"""


@pytest.mark.parametrize(
    ("dialect", "base", "parameters", "results", "expected"),
    [
        ("leaderboard", "autonomous_agent", "config", "", [["a"], 2]),
        ("bench2drive", "autonomous_agent", "config", "", [["a+route"], 4]),
        ("carla_garage", "autonomous_agent_local", "config, name, manager", ", results", [["a", "route", None], 2]),
        ("carla_garage", "autonomous_agent_local", "config, name", "", [["a", "route"], 2]),
    ],
)
def test_each_dialect_is_called_in_its_own_way(process_of, monkeypatch, dialect, base, parameters, results, expected):
    if dialect == "bench2drive":
        monkeypatch.setenv("IS_BENCH2DRIVE", "True")
    process = process_of(ECHO.format(base=base, parameters=parameters, results=results))
    assert process.dialect == dialect
    assert set_up(process, "a")["sensors"] == expected
    process.ask({"do": "destroy"}, "crash", 60)


def test_files_beside_the_agent_shadow_neither_the_leaderboard_nor_the_host(process_of, tmp_path):
    for name in ("leaderboard", "agents", "channel", "socket"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    assert process_of().dialect == "leaderboard"


@pytest.mark.parametrize(
    ("how", "message"), [("exit", "exited with code 3"), ("nan", "not finite"), ("world", "is privileged")]
)
def test_other_ways_to_fail_are_named(process_of, how, message):
    process = process_of()
    set_up(process, f"fail={how}")
    with pytest.raises(AgentError, match=message):
        step(process)


@pytest.mark.parametrize(
    ("source", "message"),
    [("import torch_of_mine", "(?s)collector.python.*line 1.*torch_of_mine"), ("x = 1", "get_entry_point")],
)
def test_a_file_that_cannot_be_loaded_is_bad_input(process_of, source, message):
    with pytest.raises(InputError, match=message):
        process_of(source)


@pytest.mark.parametrize(
    ("listed", "track", "message"),
    [
        ([CAMERA | {"type": "sensor.camera.depth"}], "SENSORS", "sensor.camera.depth"),
        ([CAMERA, CAMERA], "SENSORS", "two sensors have the id 'front'"),
        ([CAMERA | {"id": n} for n in range(5)], "SENSORS_QUALIFIER", "allows 4"),
        ([CAMERA | {"z": 50}], "SENSORS", "more than 3 m"),
        ([CAMERA | {"z": float("nan")}], "SENSORS", "more than 3 m"),
        ([CAMERA | {"width": 0}], "SENSORS", "width"),
        (None, "SENSORS", "array"),
    ],
)
def test_sensors_that_the_leaderboard_refuses_are_refused(listed, track, message):
    with pytest.raises(AgentError, match=message):
        sensor_list.checked(listed, track, "leaderboard")


def test_bench2drive_may_mount_a_camera_high_above_the_car():
    assert sensor_list.checked([CAMERA | {"z": 50, "width": 32.0}], "SENSORS", "bench2drive")[0].width == 32


@pytest.mark.parametrize("y", [-800.0, 35.0])
def test_the_plan_and_the_gnss_agree_whichever_way_the_server_counts_latitude(y):
    reference = GeoReference("<geoReference><![CDATA[+proj=tmerc +lat_0=4.9e+1 +lon_0=8 +k=1]]></geoReference>")
    assert reference.latitude(y) == pytest.approx(49 - y / 111_319.5, abs=1e-6)
    for sent in (reference.latitude(y), reference.latitude(-y)):
        assert reference.like_the_plan(sent, y) == pytest.approx(reference.latitude(y), abs=1e-9)


def test_the_host_needs_only_python_3_7_carla_and_numpy():
    for file in Path(host.__file__).parent.glob("*.py"):
        tree = ast.parse(file.read_text(), feature_version=(3, 7))
        imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and not node.level]
        assert not [node.module for node in imports if node.module.startswith(("collector", "routestore", "msgspec"))]


def test_another_checkpoint_is_another_agent_and_a_moved_one_is_not(tmp_path):
    def checksum(name, weights):
        (tmp_path / name).write_bytes(weights)
        return code_digest.of_agent(CollectorSettings(agent=FOLLOWER, agent_config=f"fast+{name}"), str(tmp_path))

    assert checksum("a.pt", b"1") == checksum("b.pt", b"1") != checksum("a.pt", b"22")
    backbone = bytes(code_digest.MAX_FILE_BYTES)
    assert checksum("c.pt", backbone + b"1") != checksum("d.pt", backbone + b"2")


def test_the_refusal_of_a_changed_agent_names_a_setting_that_lets_it_go_on(tmp_path):
    def described(settings):
        return fingerprint(Config(collector=settings, workdir=str(tmp_path)))[identity.AGENT]

    settings = CollectorSettings(agent=FOLLOWER, agent_config="a.pt")
    (tmp_path / "a.pt").write_bytes(b"1")
    before = described(settings)
    (tmp_path / "a.pt").write_bytes(b"22")
    with pytest.raises(InputError, match="has changed") as refusal:
        code_digest.require_agent(before, settings, str(tmp_path))
    vouched = replace(settings, code_digest=re.search(r"code_digest=(\w+:\w+)", str(refusal.value))[1])
    code_digest.require_agent(before, vouched, str(tmp_path))
    assert described(vouched) == before != described(settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (CollectorSettings(agent="missing.py"), "is no Python file"),
        (CollectorSettings(agent_config="a.pt"), "collector.agent is not"),
        (CollectorSettings(agent=FOLLOWER, python="/no/python"), "cannot be run"),
        (CollectorSettings(agent=FOLLOWER, command="x"), "external collector"),
    ],
)
def test_settings_that_name_no_agent_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        agent_check.check(settings)
