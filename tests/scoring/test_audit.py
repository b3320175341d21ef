import json
import random
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.damage import DAMAGES
from support.gate import verdict_of
from support.inprocess import main
from support.synthetic import contents, leaderboard_result, write_json, write_route

from daemon.lock import exclusive
from routestore import evidence, journal, manifest, plan
from routestore.evidence import EVIDENCE_FILE, Collision, StopSign
from routestore.layout import Layout
from routestore.publish import publish
from routestore.routes import Route
from scoring import loaders
from scoring.audit import audit
from scoring.settings import ScoringSettings

GROUP = "data/simlingo/standin/routes_training/Town01_Repetition0"
PLANNED = [plan.entry(Route("Town01", (), ((float(n), 0.0, 0.0),)), "training") for n in range(2)]
GOOD, BAD = (f"{GROUP}/{each.name}" for each in PLANNED)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    for route in (GOOD, BAD):
        staged = write_route(root / "staged")
        verdict_of(staged, ScoringSettings())
        publish(staged, root / route)
    (root / "state").mkdir()
    plan.save(Layout(root), plan.Plan(routes=PLANNED))
    write_route(root / "foreign" / BAD, ours=False)
    return root


@pytest.fixture
def dataset(originals, tmp_path_factory):
    return shutil.copytree(
        originals,
        tmp_path_factory.mktemp("audit") / "set",
        ignore=shutil.ignore_patterns("foreign"),
        copy_function=shutil.copyfile,
    )


@pytest.mark.parametrize("name", DAMAGES)
@settings(max_examples=2)
@given(seed=st.integers(0, 1 << 32))
def test_every_damage_is_found_by_decoding_and_by_manifest(originals, name, seed):
    apply, kinds = DAMAGES[name]
    for source in (originals / "foreign", originals):
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            apply(shutil.copytree(source / BAD, root / BAD, copy_function=shutil.copyfile), random.Random(seed))
            report = audit(root)
            assert report.clean == 0
            assert report.by_manifest or kinds & {finding.kind for finding in report.findings}


@pytest.mark.parametrize("decode", [False, True])
def test_a_clean_dataset_has_no_findings(dataset, decode):
    seen = []
    report = audit(dataset, decode=decode, jobs=2, progress=lambda *step: seen.append(step))
    assert (report.findings, report.clean, report.frames, report.decoded) == ([], 2, 60, 2 * decode)
    assert seen == [(1, 2), (2, 2)]


def test_findings_name_route_and_file_and_nothing_changes(dataset, capsys):
    (dataset / BAD / "rgb/0007.jpg").write_bytes(b"")
    before = contents(dataset)
    assert main(["audit", str(dataset), "--json", "--rescore"]) == 3
    report = json.loads(capsys.readouterr().out)
    assert [(finding["route"], finding["file"]) for finding in report["findings"]] == [(BAD, "rgb/0007.jpg")]
    assert report["loaders"]["simlingo"] == {"kept": 2, "lets_through": [BAD], "raises_on": []}
    assert contents(dataset) == before


def test_names_from_the_dataset_stay_text(dataset, capsys):
    (dataset / BAD / "rgb/\x1b[2J\udcff").touch()
    assert main(["audit", str(dataset)]) == 3
    assert r"rgb/\x1b[2J\udcff" in capsys.readouterr().out


@pytest.mark.parametrize(("flag", "entry"), [("--requeue", journal.Requeued), ("--move-aside", journal.Ended)])
def test_bad_routes_are_moved_and_journalled(dataset, flag, entry):
    (dataset / BAD / "rgb/0007.jpg").unlink()
    damaged = contents(dataset / BAD)
    assert main(["audit", str(dataset), flag]) == 3
    assert contents(dataset / "rejected" / f"{PLANNED[1].name}.audit1") == damaged
    assert [(type(each), each.route) for each in journal.read(Layout(dataset))] == [(entry, PLANNED[1].name)]
    assert main(["audit", str(dataset)]) == 0


def test_nothing_is_moved_while_a_daemon_runs(dataset):
    (dataset / BAD / "rgb/0007.jpg").unlink()
    with exclusive(Layout(dataset)):
        assert main(["audit", str(dataset), "--requeue"]) == 2
    assert (dataset / BAD).is_dir()


def test_rescoring_exposes_a_result_that_the_evidence_contradicts(dataset, tmp_path):
    crash = write_route(tmp_path / "crash", collisions=[Collision(70, 5, "vehicle.audi.tt", (0, 0, 0))])
    shutil.copyfile(crash / EVIDENCE_FILE, dataset / BAD / EVIDENCE_FILE)
    (dataset / BAD / manifest.MANIFEST_FILE).write_bytes(manifest.encode(dataset / BAD))
    assert audit(dataset).findings == []
    report = audit(dataset, rescore="2.1")
    assert [(finding.route, finding.kind) for finding in report.findings] == [(BAD, "wrong_score")]
    assert report.rescored == {GOOD: 100, BAD: 58.823529}


def as_published_by_0_2_0(route):
    digests = json.loads(manifest.encode(route))["xxh3"]
    (route / manifest.MANIFEST_FILE).write_text(json.dumps({"format": 1, "xxh3": digests}))


def sunken_stop_sign(route, rng):
    log = evidence.read(route)
    x, y, _ = log.ticks[90].position
    writer = evidence.EvidenceWriter(
        route, replace(log.header, stop_signs=(StopSign(8, (x, y + 4, 0), (x, y, -4.5), (1.5, 1.5)),))
    )
    for tick in log.ticks:
        writer.add(tick)
    writer.finish(1.0)


@pytest.mark.parametrize(
    ("spoil", "kinds"),
    [
        DAMAGES["cloud_from_a_moved_origin"],
        DAMAGES["box_that_nothing_could_have"],
        (sunken_stop_sign, {"stop_infraction", "wrong_score"}),
    ],
)
def test_routes_that_an_older_gate_passed_get_the_present_checks(dataset, spoil, kinds):
    spoil(dataset / BAD, random.Random(0))
    as_published_by_0_2_0(dataset / BAD)
    before = contents(dataset)
    report = audit(dataset)
    assert {(finding.route, finding.kind) for finding in report.findings} == {(BAD, kind) for kind in kinds}
    assert (report.by_manifest, report.decoded, report.older_gate) == (1, 1, 1)
    assert contents(dataset) == before
    assert main(["audit", str(dataset), "--requeue"]) == 3
    assert main(["audit", str(dataset)]) == 0


def test_updated_manifests_make_the_next_audit_quick_and_hide_nothing(dataset, capsys):
    DAMAGES["box_that_nothing_could_have"][0](dataset / BAD, random.Random(0))
    for route in (GOOD, BAD):
        as_published_by_0_2_0(dataset / route)
    (dataset / GOOD / ".manifest.json.0badf00d").touch()  # from an update that was killed
    with exclusive(Layout(dataset)):
        assert main(["audit", str(dataset), "--update-manifests"]) == 2
    assert main(["audit", str(dataset), "--update-manifests"]) == 3
    assert "Updated the manifests of 1 clean route" in capsys.readouterr().out
    report = audit(dataset)
    assert (report.by_manifest, report.older_gate, [finding.route for finding in report.findings]) == (1, 1, [BAD])


def test_an_older_manifest_still_shows_a_changed_file(dataset):
    as_published_by_0_2_0(dataset / BAD)
    shutil.copyfile(dataset / BAD / "boxes/0003.json.gz", dataset / BAD / "rgb/0003.jpg")
    assert {finding.kind for finding in audit(dataset).findings} == {"changed_file", "undecodable"}


def test_faults_of_the_dataset_itself(dataset):
    (dataset / GROUP).with_name("notes.txt").touch()
    shutil.copytree(dataset / GOOD, dataset / GOOD.replace("standin", "real"))
    assert [finding.kind for finding in audit(dataset).findings] == ["stray_file", "mixed_servers"]


def test_a_folder_without_a_dataset_is_refused(tmp_path, capsys):
    assert main(["audit", str(tmp_path)]) == 2
    assert "no data/simlingo" in capsys.readouterr().err


HIT = {"collisions_vehicle": ["hit"]}


@pytest.mark.parametrize(
    ("result", "simlingo", "garage"),
    [
        (None, "skipped", "skipped"),
        (b"", "skipped", "raises"),
        ({}, "raises", "raises"),
        ({"scores": {"score_composed": 100}}, "kept", "raises"),
        ({"scores": {"score_composed": 60, "score_route": 100}}, "raises", "raises"),
        (leaderboard_result(0.6, **HIT), "skipped", "skipped"),
        (leaderboard_result(0.6), "kept", "kept"),
        (leaderboard_result(**HIT), "kept", "kept"),
        (leaderboard_result(float("nan"), **HIT), "kept", "kept"),
        (leaderboard_result(route=95, status="Failed - Simulation crashed"), "kept", "skipped"),
        (leaderboard_result(route=10, status="Failed - Agent timed out"), "skipped", "kept"),
        (leaderboard_result(0.8, min_speed_infractions=["slow"]), "kept", "kept"),
        (leaderboard_result(0.5, outside_route_lanes=["off"]), "kept", "skipped"),
    ],
)
def test_the_loaders_filters(tmp_path, result, simlingo, garage):
    route = tmp_path / GOOD
    for stream in ("rgb", "lidar"):
        (route / stream).mkdir(parents=True)
    if isinstance(result, bytes):
        (route / "results.json.gz").write_bytes(result)
    elif result is not None:
        write_json(route / "results.json.gz", result)
    assert loaders.outcomes(Layout(tmp_path).data, route) == {"simlingo": simlingo, "carla_garage": garage}


@pytest.mark.parametrize(
    ("record_format", "version", "unproven"), [(1, "0.9.15", True), (1, "0.9.16", False), (2, "0.9.15", False)]
)
def test_pictures_that_an_older_version_did_not_wait_for_are_named(tmp_path_factory, record_format, version, unproven):
    root = tmp_path_factory.mktemp("old")
    staged = write_route(root / "staged")
    record = json.loads((staged / "route.json").read_text()) | {"format": record_format}
    record["server"]["version"] = version
    (staged / "route.json").write_text(json.dumps(record))
    verdict_of(staged, ScoringSettings())
    publish(staged, root / GOOD)
    report = audit(root, jobs=1)
    assert (report.clean, report.unproven_pictures) == (1, [GOOD] * unproven)
    findings = audit(root, distrust_pictures=True, jobs=1).findings
    assert [finding.kind for finding in findings] == ["unproven_pictures"] * unproven
