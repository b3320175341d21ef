"""What is published is what was judged, and it stays so."""

import json
import os
import random
import shutil
import subprocess

import pytest
from support.gate import verdict_of
from support.inprocess import main
from support.runs import ROUTEWARDEN, names
from support.synthetic import contents, leaderboard_result, picture, write_json, write_route

from routestore import identity, plan
from routestore.layout import Layout
from routestore.publish import publish
from scoring import verdict
from scoring.audit import audit
from scoring.importing import import_routes
from scoring.settings import ScoringSettings

PLACE = "data/simlingo/standin/routes_training/Town01_Repetition0/Town01_Rep0_a"


@pytest.mark.parametrize("file", ["rgb/0004.jpg", "results.json.gz", "late.txt"])
def test_a_file_that_changes_during_the_check_breaks_the_route(tmp_path, monkeypatch, file):
    route, conclude = write_route(tmp_path / "route", 24, ours=False), verdict.Inspection.verdict

    def tear_then_conclude(examination):
        (route / file).write_bytes(b"torn")
        return conclude(examination)

    monkeypatch.setattr(verdict.Inspection, "verdict", tear_then_conclude)
    judged = verdict_of(route, ScoringSettings())
    assert (judged.outcome, judged.reason, judged.findings[0].file) == ("broken", "changed_file", file)


def test_the_manifest_is_of_the_bytes_that_were_judged(tmp_path):
    route = write_route(tmp_path / "route", 24)
    judged = verdict.judge(route, ScoringSettings())
    (route / "rgb/0004.jpg").write_bytes(picture(99))
    publish(route, tmp_path / PLACE, judged.digests)
    assert [(f.kind, f.file) for f in audit(tmp_path).findings] == [("changed_file", "rgb/0004.jpg")]


def test_rewriting_the_source_of_an_import_leaves_the_dataset_whole(tmp_path):
    route = write_route(tmp_path / "source/Town01_Rep0_a", 24, ours=False)
    import_routes(route, tmp_path / "dataset")
    for name in contents(route):
        (route / name).write_bytes(b"")
    assert audit(tmp_path / "dataset").clean == 1


def test_a_drive_in_flight_is_imported_once(tmp_path):
    live, root = Layout(tmp_path / "live"), tmp_path / "dataset"
    staged = write_route(tmp_path / "Town01_Rep0_a", 24)
    verdict_of(staged, ScoringSettings())
    live.run.mkdir(parents=True)
    live.marker.touch()
    staged = shutil.move(staged, live.staging / "Town01_Rep0_a.1")
    snapshot = shutil.copytree(live.staging, tmp_path / "snapshot")
    assert import_routes(live.root, root).imported == 0
    publish(staged, live.root / PLACE)
    assert import_routes(live.root, root).imported == 1
    assert import_routes(snapshot, root).present == 1


def test_an_accepted_score_below_100_has_its_reason(tmp_path):
    route = write_route(tmp_path / "route", 24, ours=False)
    write_json(route / "results.json.gz", leaderboard_result(0.8, min_speed_infractions=["slow"]))
    judged = verdict_of(route, ScoringSettings())
    assert judged.outcome == "accepted"
    assert "slower than the traffic" in judged.message


def damaged_versions(data):
    yield from (b"", data[: len(data) // 2], b"\0" * len(data), b"[]", b'{"a":' + b"[" * 99_999, b'{"\xff": 1}')
    yield json.dumps(json.loads(data) | {"format": 9}).encode()
    yield json.dumps(json.loads(data) | {"settings": {"collector": 5}, "xxh3": {"\0": "", "../x": ""}}).encode()
    draw = random.Random(0)
    for _ in range(6):
        at = draw.randrange(len(data))
        yield data[:at] + bytes([data[at] ^ 1 << draw.randrange(8)]) + data[at + 1 :]


def damage_in_turn(path):
    for data in damaged_versions(path.read_bytes()):
        path.unlink()
        path.write_bytes(data)
        yield
    path.unlink()
    os.mkfifo(path)
    yield
    path.unlink()
    path.mkdir()
    yield


@pytest.mark.parametrize("name", ["route.json", "manifest.json"])
@pytest.mark.parametrize("all_commands", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_damaged_route_record_stops_no_command(tmp_path, name, all_commands):
    layout = Layout(tmp_path / "dataset")
    route = write_route(tmp_path / "Town01_Rep0_a", 24)
    publish(route, layout.root / PLACE, verdict.judge(route, ScoringSettings()).digests)
    root = str(layout.root)
    for number, _ in enumerate(damage_in_turn(layout.root / PLACE / name)):
        identity.check(layout, {"collector": "routewarden's own", "the CARLA version": "0.9.16"})
        identity.check_server(layout, standin=True)
        assert len(plan.recover(layout)) <= 1
        assert main(["audit", root]) == 3 or name == "manifest.json"  # no checksum covers its own version numbers
        if all_commands:
            out = f"{tmp_path}/out-{number}"
            assert main(["report", root, "--out", f"{out}.html"]) == 0
            assert main(["audit", root, "--decode", "--rescore"]) in (0, 3)
            assert main(["import", root, f"{out}-import"]) in (0, 3)
            assert main(["select", root, "--out", f"{out}-select"]) in (0, 2)
            assert main(["label", "auto", root, "--out", f"{out}-label"]) in (0, 2)
            assert main(["export", str(layout.root / PLACE), "--out", f"{out}.mcap"]) in (0, 2)


@pytest.mark.slow
def test_read_only_routes_hinder_no_command_of_their_owner(run, monkeypatch):
    """Root ignores modes only through its capabilities, so it gives those up here."""
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"] if os.geteuid() == 0 else []
    monkeypatch.setattr("support.runs.ROUTEWARDEN", [*as_user, *ROUTEWARDEN])

    def command(*arguments):
        done = subprocess.run([*as_user, *ROUTEWARDEN, *map(str, arguments)], capture_output=True, check=False)
        assert b"Permission denied" not in done.stderr
        return done.returncode

    first, collider, _ = names(3)
    run.run("--count", 3, settings=run.script((collider, "collide")) | {"disk.keep_rejected": 1})
    assert len(list((run.root / "rejected").iterdir())) == 1
    assert not list((run.root / "staging").iterdir())
    route, beside = run.published()[first], run.root.parent
    assert subprocess.run([*as_user, "truncate", "-s0", route / "rgb/0003.jpg"], check=False).returncode
    for _ in range(2):
        assert command("select", run.root, "--out", beside / "clips") == 0
    assert command("label", "auto", run.root, "--out", beside / "labels") == 0
    assert command("export", route, "--out", beside / "route.mcap") == 0
    assert command("import", run.root, beside / "copy") == 0
    (route / "rgb/0003.jpg").unlink()
    assert command("audit", run.root, "--requeue", "--update-manifests") == 3
    run.run()
    assert command("audit", run.root) == 0
    assert first in run.published()
