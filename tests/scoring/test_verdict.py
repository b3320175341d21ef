import gzip
import os
import random
import subprocess
import sys

import cv2
import numpy as np
import pytest
from msgspec.structs import replace
from support.damage import DAMAGES
from support.gate import verdict_of
from support.synthetic import laz, leaderboard_result, read_json, write_json, write_route

from routestore import evidence
from routestore.evidence import EVIDENCE_FILE, Collision
from routestore.publish import publish
from routestore.records import read_record
from scoring import fitness
from scoring.results import SCORER_VERSION
from scoring.settings import ScoringSettings
from scoring.verdict import SERVER_FAULTS, judge

SETTINGS = ScoringSettings()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data/simlingo/run/routes_training/Town01_Repetition0/Town01_Rep0_a"


def test_a_clean_route_gets_a_complete_result_and_the_same_one_twice(folder):
    verdict = verdict_of(write_route(folder), SETTINGS)
    written = (folder / "results.json.gz").read_bytes()
    assert (verdict.outcome, verdict.frames, verdict.score) == ("accepted", 30, 100)
    assert read_json(folder / "results.json.gz")["routewarden"]["version"] == SCORER_VERSION
    assert verdict_of(folder, SETTINGS) == verdict
    assert (folder / "results.json.gz").read_bytes() == written


def test_night_and_a_long_wait_pass_here_and_outside(folder, tmp_path, shared):
    assert verdict_of(write_route(folder, 160, wait_frames=120, brightness=0.05), SETTINGS).outcome == "accepted"
    subprocess.run([sys.executable, shared / "check-dataset", tmp_path], check=True)


@pytest.mark.parametrize(("leaderboard", "score"), [("2.0", 60), ("2.1", 58.823529)])
def test_a_collision_is_rejected_with_its_true_score(folder, leaderboard, score):
    write_route(folder, collisions=[Collision(70, 5, "vehicle.audi.tt", (0, 300, 400))])
    verdict = verdict_of(folder, ScoringSettings(leaderboard=leaderboard))
    assert (verdict.outcome, verdict.reason, verdict.score) == ("rejected", "collisions_vehicle", score)
    assert read_json(folder / "results.json.gz")["routewarden"]["events"][0]["impulse_ns"] == 500


def test_23_frames_are_too_few(folder):
    verdict = verdict_of(write_route(folder, 23), SETTINGS)
    assert (verdict.outcome, verdict.reason) == ("rejected", "too_short")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda lines: None, "No such file"),
        (lambda lines: [], "cut off"),
        (lambda lines: lines[:-1], "no end line"),
        (lambda lines: [*lines[:50], lines[50][:20]], "cut off"),
        (lambda lines: [*lines[:-2], lines[-1]], "lacks lines"),
        (lambda lines: [*lines[:9], lines[8], *lines[10:]], "jumps"),
        (lambda lines: [lines[0].replace(b'"format":2', b'"format":99'), *lines[1:]], "newer"),
    ],
)
def test_without_whole_evidence_there_is_no_score(folder, change, said):
    verdict_of(write_route(folder, collisions=[Collision(70, 5, "vehicle.audi.tt", (0, 0, 0))]), SETTINGS)
    lines = change((folder / EVIDENCE_FILE).read_bytes().splitlines())
    (folder / EVIDENCE_FILE).unlink()
    if lines is not None:
        (folder / EVIDENCE_FILE).write_bytes(b"\n".join(lines))
    verdict = verdict_of(folder, SETTINGS)
    assert (verdict.outcome, verdict.reason, verdict.score) == ("broken", "unscored", None)
    assert said in verdict.message
    assert not (folder / "results.json.gz").exists()


def test_evidence_of_another_drive_is_noticed(folder, tmp_path):
    other = write_route(tmp_path / "other", wait_frames=2)
    (other / EVIDENCE_FILE).replace(write_route(folder) / EVIDENCE_FILE)
    assert verdict_of(folder, SETTINGS).reason == "evidence_mismatch"


def test_a_simulator_step_of_another_length_is_noticed(folder):
    recorded = evidence.read(write_route(folder))
    log = evidence.EvidenceWriter(folder, recorded.header)
    for tick in recorded.ticks:
        log.add(replace(tick, time_s=1.05 * tick.time_s))
    log.finish(1.0)
    verdict = verdict_of(folder, SETTINGS)
    assert (verdict.outcome, verdict.reason) == ("broken", "cadence")
    assert "step was 0.0525 s" in verdict.message


def test_a_mirrored_ego_matrix_is_noticed(folder):
    path = write_route(folder) / "measurements/0012.json.gz"
    frame = read_json(path)
    for row in frame["ego_matrix"]:
        row[1] = -row[1]
    write_json(path, frame)
    assert verdict_of(folder, SETTINGS).reason == "pose_mismatch"


def test_a_manifest_does_not_make_a_rejected_route_fit(folder, tmp_path):
    DAMAGES["braking_all_the_way"][0](write_route(folder), random.Random(0))
    verdict, digests = judge(folder, SETTINGS)
    assert (verdict.outcome, verdict.score) == ("rejected", 100)
    publish(folder, tmp_path / "rejected/Town01_Rep0_a.1", digests)
    assert fitness.check(tmp_path / "rejected/Town01_Rep0_a.1").kind == "pedals"


def test_a_lost_last_frame_is_noticed(folder):
    for path in write_route(folder).glob("*/0029.*"):
        path.unlink()
    assert verdict_of(folder, SETTINGS).reason == "missing_frame"


def test_a_few_lamps_in_the_dark_are_a_scene(folder):
    night = np.zeros((128, 256, 3), np.uint8)
    night[48:56, 40:48] = night[56:64, 160:168] = 200
    cv2.imwrite(str(write_route(folder) / "rgb/0012.jpg"), night)
    assert verdict_of(folder, SETTINGS).outcome == "accepted"


def test_black_pictures_are_the_servers_fault(folder):
    DAMAGES["black_picture"][0](write_route(folder), random.Random(0))
    verdict = verdict_of(folder, SETTINGS)
    assert (verdict.outcome, verdict.reason in SERVER_FAULTS) == ("broken", True)


@pytest.mark.parametrize(
    ("result", "outcome", "reason"),
    [
        (leaderboard_result(), "accepted", ""),
        (leaderboard_result(0.8, min_speed_infractions=["slow"]), "accepted", ""),
        (leaderboard_result(0.5, outside_route_lanes=["off"]), "rejected", "outside_route_lanes"),
        (leaderboard_result(route=95.0, status="Failed - Simulation crashed"), "rejected", "unfinished"),
        (leaderboard_result(route=95.0, status="Completed"), "rejected", "unfinished"),
        (leaderboard_result(0.6), "broken", "unscored"),
        (
            leaderboard_result() | {"scores": {"score_route": 100, "score_penalty": 1, "score_composed": 90}},
            "broken",
            "unscored",
        ),
        ({"scores": leaderboard_result()["scores"]}, "broken", "unscored"),
    ],
)
def test_another_tools_result_is_taken_or_refused_but_never_altered(folder, result, outcome, reason):
    write_json(write_route(folder, ours=False) / "results.json.gz", result)
    verdict = verdict_of(folder, SETTINGS)
    assert (verdict.outcome, verdict.reason) == (outcome, reason)
    assert read_json(folder / "results.json.gz") == result


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_bytes(gzip.compress(b"[" * 100_000)),
        lambda path: path.write_bytes(gzip.compress(b" " * (20 << 20), 1)),
        lambda path: path.write_bytes(gzip.compress(b'{"\xff": 1}')),
        os.mkfifo,
        os.mkdir,
    ],
    ids=["nested", "huge", "not UTF-8", "pipe", "folder"],
)
@pytest.mark.parametrize("stream", ["measurements", "boxes"])
def test_absurd_files_are_refused(folder, make, stream):
    path = write_route(folder, 6) / stream / "0003.json.gz"
    path.unlink()
    make(path)
    assert [finding.file for finding in verdict_of(folder, SETTINGS).findings] == [f"{stream}/0003.json.gz"]


def sweep(points):
    half = np.random.default_rng(0).uniform(-50, 50, (points, 3))
    return laz(np.concatenate([half, -half]))


def labels(top):
    return cv2.imencode(".png", np.eye(32, dtype=np.uint8) * top)[1].tobytes()


@pytest.mark.parametrize(
    ("file", "data", "reason"),
    [
        ("lidar/0004.laz", sweep(500), ""),
        ("lidar/0004.laz", sweep(500)[:900], "undecodable"),
        ("lidar/0004.laz", sweep(500)[:1500] + bytes(64) + sweep(500)[1564:], "undecodable"),
        ("lidar/0004.laz", sweep(0), "empty_lidar"),
        ("semantics/0004.png", labels(7)[:-20], "undecodable"),
        ("semantics/0004.png", labels(200), "bad_field"),
        ("semantics/0004.png", labels(0), "blank_frames"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lidar_and_label_images_are_decoded(folder, file, data, reason):
    write_route(folder, 24)
    for stream, suffix, good in (("lidar", "laz", sweep), ("semantics", "png", labels)):
        (folder / stream).mkdir()
        for index in range(24):
            (folder / stream / f"{index:04}.{suffix}").write_bytes(good(index + 1))
    (folder / file).write_bytes(data)
    assert verdict_of(folder, SETTINGS).reason == reason


@pytest.mark.parametrize(("stream", "suffix"), [("lidar", "laz"), ("depth", "png"), ("bev_semantics", "png")])
def test_any_sensor_may_freeze(folder, stream, suffix):
    (write_route(folder) / stream).mkdir()
    for index in range(30):
        (folder / stream / f"{index:04}.{suffix}").write_bytes(sweep(50) if stream == "lidar" else labels(7))
    assert verdict_of(folder, SETTINGS).reason == "frozen_frames"


def test_the_record_says_which_streams_there_must_be(folder):
    record = read_record(write_route(folder))
    record.settings["collector"] = {"sensors": "simlingo"}
    record.write(folder)
    assert [(each.kind, each.file) for each in verdict_of(folder, SETTINGS).findings] == [("missing_stream", "lidar")]
