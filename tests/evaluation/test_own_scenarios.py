"""`eval` without an evaluator, and what keeps an evaluation apart from a dataset."""

import argparse
import json
import shutil
import sys
from pathlib import Path

import pytest
from support.runs import SHORT, listing, names, routewarden, sets, standin_command

import routewarden as api
from routestore.layout import Layout
from routewarden import config
from routewarden.commands import service
from routewarden.commands.request import request_of

AGENT = Path(__file__).parents[1] / "support" / "follower_agent.py"
SETTINGS = SHORT | {"disk.min_free_mib": 1, "disk.min_free_inodes": 1, "traffic.vehicles": 0, "plan.length_m": 50}


def evaluate(out, *arguments, settings=SETTINGS):
    done = routewarden("eval", out, "--json", *arguments, *sets(settings))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def _crashed(tmp_path_factory):
    out = tmp_path_factory.mktemp("crashed") / "out"
    evaluate(out, "--agent", AGENT, "--agent-config", "fail=raise,at=2", "--count", 1)
    return out


@pytest.fixture
def crashed(_crashed, tmp_path):
    return shutil.copytree(_crashed, tmp_path / "out")


def test_an_agents_crash_is_scored_and_not_retried(crashed):
    result = json.loads((crashed / "evaluation/result.json").read_text())
    [route] = result["routes"]

    assert route["status"] == "Failed - Agent crashed"
    assert "the model is lost" in route["agent_failure"]["traceback"]
    assert 0 < result["driving_score"] < 50
    assert (result["success_rate"], result["simulator_faults"], result["leaderboard_score"]) == (0, 0, False)
    assert "no leaderboard score" in result["notes"][0]
    assert api.status(crashed).attempts == 1
    assert route["name"] not in names(1, length_m=50.0), "a dataset with the same seed would hold this route"


def test_an_evaluation_gives_no_training_data(crashed):
    assert not (crashed / "data").exists()
    assert len(api.open(crashed)) == 0
    with pytest.raises(api.InputError, match="no route that training may see"):
        api.open(crashed / "evaluation")
    with pytest.raises(api.InputError, match="holds an evaluation"):
        api.run(crashed, settings={"eval.enabled": False})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"agent": "expert", "agent_config": ""}, "was evaluated with collector.agent"),
        ({"agent_config": "speed=3"}, "was evaluated with collector.agent"),
        ({"settings": {"traffic.vehicles": 9}}, r"was evaluated with \[traffic\]"),
        ({"settings": {"plan.frames": 100}}, "target for training data"),
        ({"evaluator": "."}, "has no leaderboard/leaderboard_evaluator.py"),
    ],
)
def test_one_result_never_mixes_two_set_ups(crashed, change, words):
    before = listing(crashed / "evaluation"), (crashed / "config.toml").read_text()
    with pytest.raises(api.InputError, match=words):
        api.evaluate(crashed, **change)
    assert (listing(crashed / "evaluation"), (crashed / "config.toml").read_text()) == before


def test_a_dataset_does_not_become_an_evaluation(tmp_path):
    (tmp_path / "data/simlingo").mkdir(parents=True)
    (tmp_path / ".routewarden").touch()
    with pytest.raises(api.InputError, match="needs a folder of its own"):
        api.evaluate(tmp_path, agent="expert", count=1)
    with pytest.raises(api.InputError, match="--agent FILE"):
        api.evaluate(tmp_path / "new", count=1)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("option", "is_evaluation"),
    [
        (("--python", sys.executable), False),
        (("--repetitions", "2"), False),
        (("--agent-config", "speed=3"), False),
        (("--agent", str(AGENT)), True),
    ],
)
def test_only_naming_an_agent_makes_a_service_an_evaluation(tmp_path, option, is_evaluation):
    parser = argparse.ArgumentParser()
    service.add_arguments(parser)
    request = request_of(parser.parse_args([str(tmp_path), *sets({"collector.agent": str(AGENT)}), *option]))
    assert request.values
    assert config.load(Layout(tmp_path), request)[0].eval.enabled == is_evaluation


@pytest.mark.slow
@pytest.mark.parametrize("mistake", ["fail=setup", "fail=raise,at=0"])
def test_an_agent_that_never_sets_off_gets_no_score_and_can_be_corrected(tmp_path, mistake):
    out, agent = tmp_path / "out", ("--agent", AGENT, "--agent-config")
    done = routewarden("eval", out, *agent, mistake, "--count", 2, *sets(SETTINGS))
    assert done.returncode == 2
    assert "follower_agent.py" in done.stderr.partition("Correct it")[2]

    result = evaluate(out, *agent, "fail=raise,at=2")
    assert (result["scored"], result["simulator_faults"]) == (2, 0)
    assert all(route["driving_score"] > 0 for route in result["routes"])


@pytest.mark.slow
def test_more_repetitions_add_drives_with_other_seeds(crashed):
    first = listing(crashed / "evaluation/drives")
    result = evaluate(crashed, "--repetitions", 2, settings={})

    assert [route["repetition"] for route in result["routes"]] == [0, 1]
    assert len({route["seed"] for route in result["routes"]}) == 2
    assert result["driving_score_interval"]
    assert first.items() <= listing(crashed / "evaluation/drives").items()
    assert "never driven again" in routewarden("retry", crashed, "--accepted", "--town", "Town90").stderr


@pytest.mark.slow
def test_a_server_that_renders_black_is_no_fault_of_the_agent(tmp_path):
    settings = SETTINGS | {"server.command": standin_command(f"black:starts=1,counter={tmp_path / 'starts'}")}
    agent = "--agent", AGENT, "--agent-config", "fail=raise,at=1"
    result = evaluate(tmp_path / "out", *agent, "--count", 1, settings=settings)
    assert (result["scored"], result["simulator_faults_by_cause"]) == (1, {"black_frames": 1})


@pytest.mark.slow
def test_the_expert_runs_as_a_service_does_through_a_crash_and_is_compared(crashed, tmp_path):
    out, fault = tmp_path / "expert", f"segfault:tick=60,starts=1,counter={tmp_path / 'starts'}"
    settings = SETTINGS | {"server.command": standin_command(fault)}
    unit = routewarden("service", out, "--agent", "expert", "--count", 1, *sets(settings)).stdout
    assert f" run {out}" in unit.replace('"', "")
    result = json.loads(routewarden("run", out, "--json").stdout)

    assert (result["agent"], result["success_rate"], result["simulator_faults"]) == ("expert", 1, 1)
    assert not list(out.rglob("*.jpg")), "a clean drive needs no frames"
    assert "1 scored" in routewarden("status", out).stdout
    report = routewarden("report", crashed, "--compare", out, "--jobs", 1)
    assert "On 1 shared route" in report.stdout
    assert "0 better, 1 worse" in report.stdout
    [clip] = (crashed / "report-clips").iterdir()
    assert f"report-clips/{clip.name}" in (crashed / "report.html").read_text()
    imported = routewarden("import", crashed / "evaluation", tmp_path / "dataset")
    assert not list(tmp_path.glob("dataset/data/simlingo/*/*/*/*")), imported.stdout
