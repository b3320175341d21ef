"""Dropping towns and routes from the plan, and driving an accepted route again."""

import json

import pytest
from support import inprocess
from support.runs import listing, names

from daemon import lock
from routestore.layout import Layout


def command(*arguments):
    return inprocess.main([str(argument) for argument in arguments])


def test_a_dropped_route_is_not_driven_and_can_be_taken_back(collected, capsys):
    root, (first, second) = collected.root, names(2)
    assert command("retry", root) == 0
    assert command("drop", root, "--route", second[-16:]) == 0
    assert command("run", root, "--count", 2) == 0
    assert collected.status()["routes"] == {"planned": 1, "accepted": 1, "rejected": 0, "failed": 0, "pending": 0}
    capsys.readouterr()
    assert command("drop", root, "--town", "town90", "--json") == 0
    assert json.loads(capsys.readouterr().out) == {"routes": [], "moved": [], "kept": [first]}
    assert command("run", root, "--count", 3) == 2
    assert "is dropped" in capsys.readouterr().err
    assert command("drop", root, "--town", "Town90", "--accepted") == 0
    assert (collected.published(), (root / "rejected" / f"{first}.dropped1").is_dir()) == ({}, True)
    assert command("drop", root, "--undo", "--route", second) == 2
    assert command("drop", root, "--undo", "--town", "Town90") == 0
    assert collected.status()["routes"] == {"planned": 2, "accepted": 0, "rejected": 0, "failed": 0, "pending": 2}


def test_a_drop_that_is_refused_changes_nothing(collected):
    root, before = collected.root, listing(collected.root)
    for arguments in ([], ["--town", "Town09"], ["--town", "Town90", "--route", "nothing"]):
        assert command("drop", root, *arguments) == 2
        assert command("retry", root, "--accepted", *arguments) == 2
    with lock.exclusive(Layout(root)):
        assert command("drop", root, "--town", "Town90") == 2
    assert listing(root) == before


def test_an_accepted_route_is_driven_again_and_its_first_drive_is_kept(collected):
    ((name, folder),) = collected.published().items()
    first_drive = listing(folder)
    assert command("retry", collected.root, "--accepted", "--route", folder) == 0
    status = collected.run()
    assert (status["routes"]["accepted"], status["attempts"]) == (1, 3)
    assert json.loads((folder / "route.json").read_text())["attempt"] == 2
    assert listing(collected.root / "rejected" / f"{name}.replaced1") == first_drive
    assert command("report", collected.root, "--jobs", 1) == 0


@pytest.mark.slow
def test_a_target_of_frames_starts_with_a_forecast(run):
    run.run(settings=run.script() | {"plan.frames": 10})
    assert "are free" in run.events("started")[0]["message"]
