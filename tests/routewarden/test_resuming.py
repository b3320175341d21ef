"""A run resumes after any one file is damaged, after the clock steps back, and after its container is restarted."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from unittest.mock import patch

import pytest
from support import inprocess
from support.runs import names, routewarden

from routestore import files, journal, plan, route_xml
from routestore.layout import Layout
from routestore.routes import Route
from routewarden import config, operations
from routewarden.config import Request


def command(*arguments):
    return inprocess.main([str(argument) for argument in arguments])


def flipped(data, rng):
    place = rng.randrange(len(data))
    return data[:place] + bytes([data[place] ^ 1 << rng.randrange(8)]) + data[place + 1 :]


def replaced_by(make):
    return lambda path, rng: (path.unlink(), make(path))


DAMAGE = {
    "deleted": lambda path, rng: path.unlink(),
    "emptied": lambda path, rng: path.write_bytes(b""),
    "zeroed": lambda path, rng: path.write_bytes(bytes(path.stat().st_size)),
    "halved": lambda path, rng: os.truncate(path, path.stat().st_size // 2),
    "noise": lambda path, rng: path.write_bytes(rng.randbytes(300)),
    "nested": lambda path, rng: path.write_text('{"a":' + "[" * 9999),
    "a folder": replaced_by(os.mkdir),
    "a pipe": replaced_by(os.mkfifo),
}


def state_of(layout):
    return config.load(layout, Request())[0], plan.load(layout).routes


@pytest.mark.parametrize(
    "kind", [kind if kind in ("halved", "a folder") else pytest.param(kind, marks=pytest.mark.slow) for kind in DAMAGE]
)
def test_any_one_damaged_file_changes_neither_settings_nor_plan(collected, kind):
    root, layout, rng = collected.root, Layout(collected.root), random.Random(0)
    before = state_of(layout)
    paths = [layout.config, layout.marker, layout.lock, layout.events, *sorted(layout.state.iterdir())]
    for path in paths:
        DAMAGE[kind](path, rng)
        assert command("status", root) == 3, path
        assert command("logs", root) == 0, path
        assert command("run", root) == 0, path
        assert state_of(layout) == before, path
        assert collected.status()["routes"] == {"planned": 2, "accepted": 1, "rejected": 1, "failed": 0, "pending": 0}


def test_a_flipped_bit_in_the_plan_or_its_copy_changes_no_route(collected):
    layout, rng = Layout(collected.root), random.Random(0)
    before = plan.load(layout)
    for path in (layout.plan, files.copy_of(layout.plan)):
        whole = path.read_bytes()
        for _ in range(200):
            path.write_bytes(whole[:12] + flipped(whole[12:], rng))  # after the format's number
            assert plan.load(layout) == before
        path.write_bytes(whole)


def test_a_damaged_plan_of_0_2_0_is_made_again_without_the_route_files_that_are_gone(collected):
    layout, xml = Layout(collected.root), collected.root.with_name("gone.xml")
    files.copy_of(layout.plan).unlink()
    layout.config.write_text(layout.config.read_text().replace("routes = []", f'routes = ["{xml}"]'))
    start, _, rest = layout.plan.read_text().rpartition('"town"')
    layout.plan.write_text(f'{start}"towo"{rest}')
    layout.status.write_text(layout.status.read_text().replace("finished", "finishee"))
    assert collected.run()["routes"]["planned"] == 2
    assert "gone.xml is gone" in collected.output
    assert [planned.name for planned in plan.load(layout).routes if plan.is_whole(planned)] == names(2)
    route_xml.write(Route("Town90", (), ((0, 0, 0), (1, 0, 0))), xml)
    assert command("run", collected.root) == 0


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ("attempts = 1", "attempts = 2", 2),
        ("attempts = 1", "#ttempts = 1", 3),
        ("attempts = 1", "attempts = 0", None),
        ("attempts = 1", "atempts = 2", None),
        ("attempts = 1", "attemptr = 1", 1),
        ("[watchdog]", "[watchdog}", 1),
    ],
)
def test_an_edit_of_the_settings_is_not_taken_for_damage(collected, capsys, old, new, outcome):
    layout = Layout(collected.root)
    layout.config.write_text(layout.config.read_text().replace(old, new))
    if outcome:
        assert config.load(layout, Request())[0].watchdog.attempts == outcome
    else:
        assert command("run", collected.root) == 2
        assert "delete the file" in capsys.readouterr().err


def test_entries_keep_their_order_when_the_clock_steps_back(collected):
    layout, name, real = Layout(collected.root), names(2)[1], time.time()
    for step in range(1, 4):
        with patch("time.time", return_value=real - 3600 * step):
            assert command("retry", collected.root) == 0
            ledger = operations.ledger_of(layout)
            assert ledger.counts.pending == 1
            ledger.record(journal.Ended(time.time(), name, ledger.start(name), "crashed", True))
        assert operations.ledger_of(layout).counts.pending == 0


def test_a_daemon_in_another_container_counts_only_while_it_holds_the_lock(collected):
    layout = Layout(collected.root)
    script = (
        "import sys, pathlib; from daemon import lock; from routestore.layout import Layout\n"
        "with lock.exclusive(Layout(pathlib.Path(sys.argv[1]))): print(flush=True); input()"
    )
    argv = [sys.executable, "-c", script, layout.root]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        record = layout.run / "daemon.json"
        record.write_text(json.dumps(json.loads(record.read_text()) | {"namespace": 1, "host": "3f2a9c"}))
        assert [command(verb, layout.root) for verb in ("status", "run", "stop")] == [0, 2, 2]
        holder.kill()
    assert [command(verb, layout.root) for verb in ("status", "run", "stop")] == [1, 0, 0]


@pytest.mark.slow
def test_a_pending_route_outlives_its_file_and_a_torn_plan(collected):
    xml, layout = collected.root.with_name("a.xml"), Layout(collected.root)
    route_xml.write(Route("Town90", (), ((105.5, -111.75, 0), (25.5, -115.25, 0))), xml)
    collected.run("--routes", xml)
    xml.unlink()
    shutil.rmtree(layout.data)
    layout.plan.write_bytes(b"")
    assert routewarden("retry", layout.root).returncode == 0
    assert collected.run()["routes"]["planned"] == 3
    assert "restored from its copy" in collected.output
