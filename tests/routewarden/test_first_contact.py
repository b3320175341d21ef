"""The first-contact check in `run` and `doctor`."""

import json

import pytest
from support.maps import write_far_town
from support.runs import SHORT, routewarden, sets, standin_command

from routestore import first_contact

PARTS = ["pictures", "lidar", "control", "pull_away", "hazards"]


@pytest.mark.slow
def test_a_failure_stops_the_run_uncharged_and_a_pass_is_made_once(run):
    record = run.root / "state" / "first_contact.json"
    settings = SHORT | {"server.command": standin_command("late-control", "black"), "watchdog.attempts": 1}
    del settings["collector.first_contact"]
    status = run.run("--count", 1, settings=settings, code=2)
    assert "A control does not act on the next tick" in run.output
    assert "the pictures do not show a car" in run.events("first_contact")[0]["message"]
    assert (status["routes"]["pending"], run.published()) == (1, {})
    assert [failure.name for failure in first_contact.load(record)[0].failures] == ["control"]

    assert run.run(settings={"server.command": standin_command()})["routes"]["accepted"] == 1
    [passed] = first_contact.load(record)
    assert [(result.name, result.outcome) for result in passed.results] == [(name, "ok") for name in PARTS]
    run.run("--count", 2)
    assert first_contact.load(record) == [passed]


def test_doctor_shows_each_part_and_fails_with_one(run):
    maps = write_far_town(run.root.parent / "maps")
    server = f"{standin_command('late-number:ms=100')} --maps {maps} --set reported_version=0.9.16"
    settings = {"server.command": server, "plan.towns": ["Town12"], "collector.allow_version_mismatch": True}
    done = routewarden("doctor", "--json", *sets(settings))
    found = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert (done.returncode, found["pictures"]["result"], found["hazards"]["result"]) == (2, "setup", "ok")
    assert "collector.wait_for_pictures = true" in found["pictures"]["message"]
