"""`eval --evaluator`, with real processes and a toy evaluator."""

import json

import av
import carla
import pytest
from support import toy_evaluator
from support.runs import routewarden, sets, standin_command

from simulator import towns

ROOMY = {"disk.min_free_mib": 1, "disk.min_free_inodes": 1}


def write_routes(path, *kinds):
    """A route for each scenario type, with ids from 7 up."""
    town = carla.Map(towns.BUILT_IN, towns.read_opendrive(towns.town_files(None)[towns.BUILT_IN]))
    start = next(first for first, _ in town.get_topology() if not first.is_junction)
    places = [each.transform.location for each in (start.next(2)[0], start.next(12)[0])]
    points = [f'x="{place.x}" y="{place.y}" z="0"' for place in places]
    routes = (
        f'<route id="{number}" town="{towns.BUILT_IN}"><weathers><weather precipitation="80"/></weathers><waypoints>'
        f"<position {points[0]}/><position {points[1]}/></waypoints><scenarios>"
        f'<scenario name="x" type="{kind}"><trigger_point {points[0]} yaw="0"/></scenario></scenarios></route>'
        for number, kind in enumerate(kinds, 7)
    )
    path.write_text(f"<routes>{''.join(routes)}</routes>")
    return path


@pytest.fixture
def evaluate(tmp_path):
    agent = toy_evaluator.write_checkout(tmp_path / "checkout")
    carla_root = tmp_path / "carla"
    carla_root.mkdir()
    (carla_root / "CarlaUE4.sh").write_text(f"#!/bin/sh\ntouch {carla_root}/started\n")
    (carla_root / "CarlaUE4.sh").chmod(0o755)

    def run(*kinds, settings=None, more=(), code=0):
        settings = ROOMY | {"server.command": standin_command()} | (settings or {})
        done = routewarden(
            *("eval", tmp_path / "out", "--agent", agent, "--evaluator", tmp_path / "checkout", "--json", *more),
            *("--routes", write_routes(tmp_path / "routes.xml", *kinds), *sets(settings)),
            env={"CARLA_ROOT": str(carla_root), "PATH": "/usr/bin:/bin", "HOME": str(tmp_path)},
        )
        assert done.returncode == code, done.stderr
        assert [path.name for path in carla_root.iterdir()] == ["CarlaUE4.sh"], "it started or killed a server"
        return done.stderr if code == 2 else json.loads(done.stdout)

    return run


def by_type(result):
    return {route["scenarios"][0]: route for route in result["routes"]}


def test_bad_driving_is_scored_once_on_a_server_that_stays_up(evaluate, tmp_path):
    result = evaluate("Clean", "HardBreakRoute", "Unknown", "Raises")
    routes, out = by_type(result), tmp_path / "out"

    assert {kind: route["driving_score"] for kind, route in routes.items()} == {
        "Clean": 100, "HardBreakRoute": 60, "Unknown": 100, "Raises": 50
    }  # fmt: skip
    assert (result["driving_score"], result["success_rate"], result["simulator_faults"]) == (77.5, 0.5, 0)
    assert "the model is lost" in routes["Raises"]["agent_failure"]["traceback"]
    assert result["skipped_scenarios"] == result["by_scenario"]["Unknown"]["skipped"] == 1
    assert [(each["kind"], each["time_s"]) for each in routes["HardBreakRoute"]["incidents"]] == [
        ("collisions_vehicle", 0.5)
    ]
    assert (out / "logs/server-0.log").read_text().count("routewarden starts") == 1
    assert not (out / "data").exists()
    merged = json.loads((out / "evaluation/merged.json").read_text())
    assert [each["route_id"] for each in merged["_checkpoint"]["records"]] == [
        f"RouteScenario_{number}_rep0" for number in (7, 8, 9, 10)
    ]
    assert 'scenario = "HardBreakRoute"' in (out / "evaluation/next-run.toml").read_text()


@pytest.mark.slow
def test_an_agents_crash_or_hang_is_its_own_failure(evaluate, tmp_path):
    kinds = {"Exits": "crash", "Segfaults": "crash", "Hangs": "hang", "BadSetup": "setup", "BadSensors": "setup"}
    result = evaluate(*kinds, "HardBreakRoute", settings={"eval.agent_timeout_s": 3})
    routes = by_type(result)

    assert result["simulator_faults"] == 0
    assert {kind: routes[kind]["agent_failure"]["kind"] for kind in kinds} == kinds
    assert all("toy_agent.py" in routes[kind]["agent_failure"]["traceback"] for kind in kinds)
    assert [routes[kind]["driving_score"] for kind in kinds] == [50, 50, 50, 0, 0]
    assert routewarden("report", tmp_path / "out", "--jobs", 1).returncode == 0
    clips = list((tmp_path / "out/report-clips").iterdir())
    assert len(clips) == 4  # an agent that was never set up has no frame
    with av.open(str(clips[0])) as video:
        assert next(video.decode()).to_ndarray(format="rgb24")[200, 300].min() > 180  # its camera


@pytest.mark.slow
def test_a_crash_and_a_freeze_are_retried_with_the_same_seed(evaluate, tmp_path):
    """The freeze strikes while the agent waits for the server, so it looks like the agent's hang."""
    counter, notes = tmp_path / "starts", tmp_path / "notes"
    faults = f"segfault:tick=5,starts=1,counter={counter}", f"busy:tick=50,starts=2,counter={counter}"
    settings = {"server.command": standin_command(*faults), "watchdog.stall_s": 8, "eval.agent_timeout_s": 6}
    settings |= {"gpus": [3], "collector.code_digest": "0" * 12}  # the notes would count as its checkpoint
    result = evaluate("Ticks", settings=settings, more=["--agent-config", notes])

    assert result["simulator_faults_by_cause"] == {"server_crashed": 1, "hang": 1}
    assert (result["driving_score"], result["agent_failures"]) == (100, 0)
    attempts = notes.read_text().splitlines()
    assert len(attempts) == 3
    assert list(map(json.loads, set(attempts))) == [{"gpu": "3", "seed": str(result["routes"][0]["seed"])}]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["BreaksSimulation", "BreaksTrace"])
def test_a_route_that_the_simulator_never_gets_through_is_not_the_agents_zero(evaluate, tmp_path, kind):
    result = evaluate(kind, "Clean", settings={"watchdog.attempts": 2}, code=3)

    assert (result["driving_score"], result["scored"], result["planned"]) == (100, 1, 2)
    lost = by_type(result)[kind]
    assert (lost["standing"], lost["simulator_faults"], lost["driving_score"]) == ("unscored", 2, None)
    assert json.loads((tmp_path / "out/evaluation/merged.json").read_text())["driving score"] == 50


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "words"),
    [("agent/toy_agent.py", "The agent cannot be imported"), ("leaderboard/leaderboard/__init__.py", "--python")],
)
def test_a_missing_package_ends_the_run_with_its_traceback(evaluate, tmp_path, file, words):
    (tmp_path / "checkout" / file).write_text("import no_such_package")
    message = evaluate("Clean", code=2)
    assert words in message
    assert "No module named 'no_such_package'" in message


@pytest.mark.slow
def test_a_mistyped_checkpoint_ends_the_run_and_can_be_corrected(evaluate, tmp_path):
    assert "No such file" in evaluate("Clean", more=["--agent-config", tmp_path / "missing/notes"], code=2)
    result = evaluate("Clean", more=["--agent-config", ""])
    assert (result["driving_score"], result["simulator_faults"]) == (100, 0)
