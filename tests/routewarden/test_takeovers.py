"""Whole runs with a student, or with steering disturbances."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import rig_files, runs
from support.runs import SHORT, Run, listing, routewarden

import routewarden as api
from routestore import evidence
from routestore.frames.reader import RouteReader
from routestore.layout import Layout
from routestore.messages import ScoreRequest
from routestore.records import read_record
from scoring import inline, verdict
from scoring.settings import ScoringSettings

FOLLOWER = str(Path(runs.__file__).with_name("follower_agent.py"))
PULLS_RIGHT = {"collector.agent": FOLLOWER, "collector.agent_config": "steer=0.5,at=3"}


def settings_in(folder, rate_hz=4):
    camera = rig_files.sensor("rgb", "rgb", width=96, height=48)
    (folder / "rig.toml").write_text(rig_files.text_of([camera], rate_hz=rate_hz))
    return SHORT | {"collector.sensors": str(folder / "rig.toml"), "traffic.vehicles": 0, "plan.length_m": 120}


@pytest.fixture(scope="module")
def _taken_over(tmp_path_factory):
    folder = tmp_path_factory.mktemp("takeovers")
    run = Run(folder / "out")
    try:
        run.run("--count", 1, settings=settings_in(folder) | PULLS_RIGHT)
    finally:
        run.close()
    return run.root


@pytest.fixture
def taken_over(run, _taken_over):
    shutil.copytree(_taken_over, run.root)
    return run


def whole_drive(run):
    (folder,) = Layout(run.root).student_drives.iterdir()
    return folder, read_record(folder)


def test_each_recovery_is_a_whole_route_and_the_drive_is_not_published(taken_over):
    _, record = whole_drive(taken_over)
    published, status = taken_over.published(), taken_over.status()
    assert len(published) >= 2
    assert sorted(published) == [takeover.route for takeover in record.drive.takeovers if takeover.route]
    assert api.audit(taken_over.root, decode=True).findings == []
    assert (status["routes"]["accepted"], status["routes"]["pending"]) == (1, 0)
    assert status["frames"] == sum(read_record(folder).drive.frames for folder in published.values())


def test_no_sampled_frame_has_the_students_driving_in_its_future(taken_over):
    folder, record = whole_drive(taken_over)
    places = np.array([tick.position[:2] for tick in evidence.read(folder).ticks])
    by_expert = {tick for each in record.drive.takeovers for tick in range(each.first_tick, each.last_tick + 1)}

    def tick_of(measurement):
        return int(np.linalg.norm(places - measurement.pos_global, axis=1).argmin())

    dataset = api.open(taken_over.root, future_s=0)
    assert {tick_of(sample.measurement) for sample in dataset} <= by_expert
    for route in taken_over.published().values():
        reader = RouteReader(route)
        assert tick_of(reader.measurement(10)) in by_expert  # the first that the upstream loaders sample
        assert reader.lead_in_frames == 10
        assert tick_of(reader.measurement(9)) not in by_expert
    first = dataset[0]
    assert first.frame == 10
    assert first.measurement.route[0][1] < -0.3  # the car is to the right of its line


def test_the_lead_in_is_given_on_request_with_the_experts_labels(taken_over):
    dataset = api.open(taken_over.root, future_s=0, lead_in=True)
    assert len(dataset) == taken_over.status()["frames"]
    last = dataset[9]  # the student steers to the right here
    assert last.measurement.steer < 0
    assert last.path[3][1] < 0
    with pytest.raises(api.InputError, match="future_s=0"):
        api.open(taken_over.root, lead_in=True)


def test_a_finished_run_resumes_with_nothing_to_do_even_without_its_journal(taken_over):
    before, frames = listing(taken_over.root / "data"), taken_over.status()["frames"]
    Layout(taken_over.root).journal.unlink()
    status = taken_over.run()
    assert (status["routes"]["accepted"], status["frames"]) == (1, frames)
    assert listing(taken_over.root / "data") == before


def test_scoring_goes_on_after_a_crash_between_two_recoveries(taken_over):
    folder, record = whole_drive(taken_over)
    layout, before = Layout(taken_over.root), taken_over.published()
    staged = folder.rename(layout.staging / f"{record.name}.1")
    last = before[max(before)]
    (staged / "recoveries").mkdir()
    last.rename(staged / "recoveries" / last.name)
    request = ScoreRequest(str(staged), str(last.with_name(record.name)), str(layout.rejected / staged.name), False)
    reply = inline.score(request, ScoringSettings())
    assert (reply.verdict.outcome, reply.verdict.frames) == ("accepted", taken_over.status()["frames"])
    assert taken_over.published() == before
    assert folder.is_dir()


def test_the_gate_never_accepts_a_route_that_says_a_student_drove_it(taken_over):
    route = min(taken_over.published().values())
    stored = json.loads((route / "route.json").read_text())
    stored["drive"]["takeovers"] = []
    (route / "route.json").unlink()
    (route / "route.json").write_text(json.dumps(stored))
    assert verdict.Inspection(route, ScoringSettings()).verdict().reason == "student_drive"


@pytest.mark.slow
def test_dropping_a_route_takes_its_recoveries_out_of_the_data(taken_over):
    name = whole_drive(taken_over)[1].name
    assert routewarden("drop", taken_over.root, "--route", name, "--accepted").returncode == 0
    assert taken_over.published() == {}
    assert routewarden("report", taken_over.root).returncode == 0


def test_a_dataset_takes_no_recoveries_of_another_student(taken_over):
    refused = routewarden("run", taken_over.root, "--set", "collector.agent_config=steer=0.1")
    assert refused.returncode == 2
    assert "collector.agent" in refused.stderr


@pytest.mark.slow
@pytest.mark.parametrize("rate_hz", [4, 10])
def test_disturbances_give_recoveries_whose_labels_steer_against_the_noise(run, tmp_path, rate_hz):
    run.run("--count", 1, settings=settings_in(tmp_path, rate_hz) | {"collector.disturbances": True})
    assert run.published()
    assert all(takeover.route for takeover in whole_drive(run)[1].drive.takeovers[:-1])  # the route's end can cut one
    for route in run.published().values():
        recovery = read_record(route).drive.recovery
        takeover = recovery.takeover
        assert takeover.trigger == "disturbance"
        assert recovery.lead_in_frames <= (10 if rate_hz == 4 else 0)
        assert takeover.offset_m * (takeover.student["steer"] - takeover.expert["steer"]) > 0
    assert api.audit(run.root, decode=True).findings == []


@pytest.mark.slow
def test_a_server_crash_costs_one_attempt_and_publishes_no_recovery_twice(run, tmp_path):
    command = runs.standin_command(f"segfault:tick=250,starts=1,counter={tmp_path}/starts")
    status = run.run("--count", 1, settings=settings_in(tmp_path) | PULLS_RIGHT | {"server.command": command})
    record = whole_drive(run)[1]
    assert (record.attempt, status["routes"]["accepted"]) == (2, 1)
    assert {read_record(folder).attempt for folder in run.published().values()} == {2}


@pytest.mark.slow
@pytest.mark.parametrize(("config", "routes"), [("fail=hang,at=1", 1), ("fail=raise", 5), ("fail=setup", 1)])
def test_a_student_that_always_fails_ends_the_run_early_with_its_traceback(run, tmp_path, config, routes):
    failing = {"collector.agent": FOLLOWER, "collector.agent_config": config, "watchdog.attempts": 1}
    daemon = run.start("--count", routes, settings=settings_in(tmp_path) | failing | {"watchdog.stall_s": 5})
    assert daemon.wait(runs.PATIENCE_S) == 2, run.output
    assert "follower_agent.py" in run.output
    assert run.published() == {}
    assert run.status()["routes"]["pending"] == routes
    assert not run.processes()
    assert not run.events("restart")


@pytest.mark.slow
def test_a_checkpoint_that_is_overwritten_during_a_run_ends_it(run, tmp_path):
    (tmp_path / "model.pt").write_text("first")
    (tmp_path / "agent.py").write_text(
        Path(FOLLOWER).read_text()
        + "\n\nclass Follower(Follower):\n"
        + "    def setup(self, config):\n"
        + "        open(config, 'w').write('trained further')\n"
        + "        super().setup('fail=raise')\n"
    )
    student = {"collector.agent": str(tmp_path / "agent.py"), "collector.agent_config": str(tmp_path / "model.pt")}
    assert run.start("--count", 2, settings=settings_in(tmp_path) | student).wait(runs.PATIENCE_S) == 2
    assert "checkpoint has changed" in run.output
