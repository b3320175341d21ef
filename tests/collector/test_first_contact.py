"""The check passes on each of the stand-in's releases and maps, and fails with any remedy switched off."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.maps import write_far_town
from support.standin import standin

ALL_OK = dict.fromkeys(("pictures", "lidar", "control", "pull_away", "hazards"), "ok")


def check(folder, *changes, town="Town90", **server):
    with standin(**server) as port:
        command = [
            sys.executable,
            Path(__file__).with_name("first_contact_child.py"),
            str(port),
            folder,
            town,
            *changes,
        ]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=180, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def outcomes(results):
    return {result["name"]: result["outcome"] for result in results}


@pytest.fixture(scope="module")
def large_map(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contact")
    changes = "plain", "no_gear", "no_walker_boost", "own_pose", "own_pose+no_lidar"
    return check(folder, *changes, town="Town12", maps=write_far_town(folder / "maps"))


@pytest.mark.parametrize(
    ("change", "differences"),
    [
        ("plain", {}),
        ("no_gear", {"pull_away": "failed", "hazards": "failed"}),
        ("no_walker_boost", {"hazards": "failed"}),
        ("own_pose", {"lidar": "failed"}),
        ("own_pose+no_lidar", {"lidar": "warning"}),
    ],
)
def test_far_from_the_origin_of_a_large_map(large_map, change, differences):
    assert outcomes(large_map[change]) == ALL_OK | differences


@pytest.mark.slow
def test_a_car_that_fell_asleep_on_ue5_has_to_be_woken(tmp_path):
    found = check(tmp_path, "plain", "no_waking", profile="ue5")
    assert outcomes(found["plain"]) == ALL_OK
    assert outcomes(found["no_waking"]) == ALL_OK | {"pull_away": "failed"}


def test_pictures_that_are_numbered_late_are_right_only_if_they_are_waited_for(tmp_path):
    changes = "plain", "sparse", "waits", "waits+sparse"
    found = check(tmp_path, *changes, faults=["late-number:ms=100"], reported_version="0.9.16")
    for change in ("plain", "sparse"):
        assert outcomes(found[change])["pictures"] == "failed"
        assert "collector.wait_for_pictures = true" in found[change][0]["message"]
    assert outcomes(found["waits"]) == outcomes(found["waits+sparse"]) == ALL_OK


@pytest.mark.slow
def test_any_release_but_0_9_16_is_waited_for(tmp_path):
    found = check(tmp_path, "plain", faults=["late-number:ms=50"], reported_version="0.9.15")
    assert outcomes(found["plain"]) == ALL_OK


@pytest.mark.slow
def test_pictures_that_come_only_with_later_ticks_are_still_their_own(tmp_path):
    found = check(tmp_path, "plain", "waits", "waits+sparse", faults=["late:by=3"])
    assert [outcomes(results) for results in found.values()] == [ALL_OK] * 3


def test_a_late_control_fails_and_black_pictures_are_left_to_the_smoke_test(tmp_path):
    found = check(tmp_path, "plain", faults=["late-control:by=1", "black"])
    assert outcomes(found["plain"]) == ALL_OK | {"control": "failed", "pictures": "warning"}


@pytest.mark.slow
def test_pictures_that_are_lost_once_are_no_failure(tmp_path):
    assert outcomes(check(tmp_path, "plain", faults=["drop:tick=30,ticks=6"])["plain"]) == ALL_OK
