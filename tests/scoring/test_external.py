"""What an external collector leaves behind, under the real daemon."""

import json
import os
import shlex
import shutil
import subprocess

import psutil
import pytest
from support.runs import ROUTEWARDEN, names, routewarden, sets, until

from routestore import manifest
from routestore.records import read_record
from scoring.audit import audit

QUICK = {"watchdog.attempts": 1, "watchdog.smoke_frames": 0}


def test_only_plain_files_of_a_whole_drive_along_its_route_are_published(run):
    linker, cut, detacher, canned, unlike, last = names(6)
    rules = [(linker, "link"), (cut, "cut"), (detacher, "detach"), (canned, "canned"), (unlike, "no-boxes")]
    run.start("--count", 6, settings=run.script(*rules, (last, "hang")) | QUICK)
    script = run.root.parent / "script"
    until(lambda: detacher in run.published())
    assert not psutil.pid_exists(int((script / "helper.pid").read_text()))
    until(lambda: len(run.events("route")) == 5)
    run.daemons[-1].terminate()
    run.finish()
    reasons = {event["route"]: event.get("reason") for event in run.events("route")}
    assert reasons == {linker: None, cut: "cut_off", detacher: None, canned: "wrong_route", unlike: "unlike"}

    route = run.published()[linker]
    for path in (*(script / "scratch").iterdir(), script / "scratch.json.gz"):
        path.write_bytes(b"")
    assert {path.name for path in route.iterdir() if not path.is_dir()} == {
        "results.json.gz",
        "route.json",
        "manifest.json",
    }
    assert not [path for path in route.rglob("*") if path.is_file() and path.stat().st_mode & 0o222]
    assert audit(run.root, decode=True, jobs=1).findings == []
    assert str(script) not in (route / "route.json").read_text()

    shutil.move(route / "rgb/0003.jpg", script / "kept.jpg")
    (route / "rgb/0003.jpg").symlink_to(script / "kept.jpg")
    assert [(f.kind, f.file) for f in audit(run.root, jobs=1).findings] == [("not_plain", "rgb/0003.jpg")]


def route_file(folder):
    points = '<position x="105.5" y="-111.75" z="0"/><position x="56.5" y="-111.75" z="0"/>'
    scenarios = "".join(
        f'<scenario name="s" type="{kind}"><trigger_point x="90" y="-111.75" z="0" yaw="180"/></scenario>'
        for kind in ("Accident", "HardBreakRoute", "ControlLoss")
    )
    route = f'<route id="0" town="Town90"><waypoints>{points}</waypoints><scenarios>{scenarios}</scenarios></route>'
    (folder / "routes.xml").write_text(f"<routes>{route}</routes>")
    return folder / "routes.xml"


def test_skipped_scenarios_are_recorded_and_another_command_is_refused(run):
    settings = run.script(("", "skip"))
    status = run.run("--routes", route_file(run.root.parent), settings=settings)
    [route] = run.published().values()
    assert (read_record(route).attempt, status["lost_by_cause"]) == (2, {"not_played": 1})
    assert read_record(route).drive.not_staged == ("Accident", "ControlLoss")
    assert [each.played for each in read_record(route).drive.scenarios] == [False, None, False]
    assert (status["not_staged"], status["restarts"]) == ({"Accident": 1, "ControlLoss": 1}, 0)
    assert "Skipping scenario" in (run.root / "logs/collector-0.log").read_text()

    other = f"collector.command={json.dumps(settings['collector.command'] + ' --faster')}"
    refused = routewarden("run", run.root, "--set", other)
    assert refused.returncode == 2
    remedy = shlex.split(refused.stderr.rpartition(" add ")[2].strip().removesuffix("."))
    assert routewarden("run", run.root, "--set", other, *remedy).returncode == 0


@pytest.mark.slow
def test_a_script_that_is_edited_in_mid_run_stops_the_run(run):
    wrapper = run.root.parent / "wrapper.sh"
    wrapper.write_text('echo "# edited" >> "$0"; exec "$@"\n')
    command = f"sh {wrapper} {run.script()['collector.command']}"
    status = run.run("--count", 2, settings={"collector.command": command}, code=2)
    assert "has changed since this run began" in run.output
    assert status["routes"]["failed"] == 0
    assert len(run.published()) <= 1


@pytest.mark.slow
def test_a_run_of_the_last_release_resumes_past_a_damaged_record(run):
    run.run("--count", 2, settings=run.script())
    older = {"collector": "an external one"}
    for route in run.published().values():
        record = json.loads((route / "route.json").read_text())
        del record["fingerprint"], record["drive"]["key_points"]
        (route / "route.json").unlink()
        (route / "route.json").write_text(json.dumps(record | {"format": 1}))
        (route / "manifest.json").unlink()
        digests = json.loads(manifest.encode(route))["xxh3"]
        (route / "manifest.json").write_text(json.dumps({"format": 1, "xxh3": digests}))
    (run.root / "state/dataset.json").write_text(json.dumps({"run": "standin", "fingerprint": older, "format": 1}))
    run.run(settings={"collector.command": "true"}, code=2)
    assert "another expert or external collector" in run.output
    assert run.run("--count", 3)["routes"]["accepted"] == 3
    assert audit(run.root, jobs=1).findings == []
    damaged = run.published()[names(1)[0]] / "route.json"
    damaged.unlink()
    damaged.touch()
    (run.root / "state/plan.json").unlink()
    assert run.run("--count", 4)["routes"]["accepted"] == 4


@pytest.mark.slow
def test_a_collector_that_protects_its_folders_loses_no_drive(run):
    settings = run.script(("", "protect")) | {"disk.min_free_mib": 1}
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    subprocess.run([*as_a_user, *ROUTEWARDEN, "run", run.root, "--count=1", *sets(settings)], env=run.env, check=True)
    assert (len(run.published()), list((run.root / "staging").iterdir())) == (1, [])
