import random
import shutil

import pytest
from support.damage import DAMAGES
from support.synthetic import picture, read_json, write_json, write_route

from scoring import smoke


@pytest.fixture
def route(tmp_path):
    return write_route(tmp_path / "route", 44)


def test_a_route_in_the_making_passes(route):
    (route / "rgb/0043.jpg").unlink()
    (route / "rgb/0042.jpg").write_bytes(b"\xff\xd8")
    (route / "measurements/0043.json.gz").write_bytes(b"")
    assert smoke.check(route) == []


def test_nothing_yet_is_no_finding(tmp_path):
    assert smoke.check(tmp_path) == smoke.check(tmp_path / "absent") == []


def test_a_long_wait_at_night_passes(tmp_path):
    assert smoke.check(write_route(tmp_path / "route", 60, wait_frames=100, brightness=0.05)) == []


@pytest.mark.parametrize(
    "name", ["black_picture", "cut_file", "repeated_picture", "frames_swapped", "matrix_elsewhere"]
)
def test_one_bad_frame_is_left_to_the_gate(route, name):
    DAMAGES[name][0](route, random.Random(1))
    assert smoke.check(route) == []


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("speed_in_kmh", "speed", "km/h"),
        ("speed_stuck_at_zero", "speed", "stale actor"),
        ("saved_at_half_rate", "cadence", "0.500 s apart"),
        ("compass_for_yaw", "heading", "compass"),
        ("route_with_axes_swapped", "heading", "atan2"),
        ("frozen_camera_with_grain", "frozen_frames", "stopped rendering"),
        ("shifted_camera_is_a_copy", "unshifted_camera", "really shifted"),
        ("target_that_never_nears", "target_point", "minus theta"),
    ],
)
def test_a_bad_set_up_is_diagnosed(route, name, kind, cause):
    DAMAGES[name][0](route, random.Random(1))
    finding = smoke.check(route)[0]
    assert finding.kind == kind
    assert cause in finding.message


def test_flipped_steering_is_diagnosed(route):
    for path in (route / "measurements").iterdir():
        write_json(path, read_json(path) | {"steer": 0.14})
    assert [finding.kind for finding in smoke.check(route)] == ["steering"]


def test_a_black_camera_is_diagnosed(route):
    for path in (route / "rgb").iterdir():
        path.write_bytes(picture(0, brightness=0))
    [finding] = smoke.check(route)
    assert (finding.kind, "GPU" in finding.message) == ("black_frames", True)


def test_a_silent_sensor_is_diagnosed(route):
    shutil.rmtree(route / "rgb_augmented")
    assert [(finding.kind, finding.file) for finding in smoke.check(route)] == [("missing_stream", "rgb_augmented")]
