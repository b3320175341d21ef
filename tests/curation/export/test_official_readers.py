"""A drive on the stand-in, exported and read by nuscenes-devkit and py123d from their own environment."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support.runs import ROUTEWARDEN, sets

pytestmark = pytest.mark.slow
HERE = Path(__file__).resolve().parent
READERS = HERE.parents[2] / ".venv-readers/bin/python"
# The rig is nuScenes', with small pictures and one view that also has depth and classes.
VIEWS = {"FRONT": 0, "FRONT_LEFT": -55, "FRONT_RIGHT": 55, "BACK_LEFT": -110, "BACK_RIGHT": 110, "BACK": 180}
SENSORS = [
    *((f"CAM_{view}", "rgb", f"x = 0.2\nz = 1.6\nyaw = {yaw}") for view, yaw in VIEWS.items()),
    ("far", "depth", "x = 0.2\nz = 1.6"),
    ("tags", "semantics", "x = 0.2\nz = 1.6"),
    ("LIDAR_TOP", "lidar", "x = -0.4\nz = 1.84\nyaw = -90\nchannels = 32\nrotation_hz = 20\ndrop_off = false"),
    ("RADAR_FRONT", "radar", "x = 2.5\nz = 0.5\nhorizontal_fov = 90"),
    ("RADAR_BACK_LEFT", "radar", "x = -2.5\nz = 0.5\nyaw = -140\nhorizontal_fov = 90"),
    ("imu", "imu", "x = -1.4\nz = 0"),
    ("gnss", "gnss", "x = -1.4\nz = 0"),
]


def run(*argv):
    done = subprocess.run(
        argv, capture_output=True, text=True, timeout=900, check=False, env=os.environ | {"MPLBACKEND": "agg"}
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    return done.stdout


def collect(folder):
    lens = "\nwidth = 400\nheight = 224\nfov = 70"
    lenses = dict.fromkeys(("rgb", "depth", "semantics"), lens)
    tables = (
        f'[[sensors]]\nname = "{name}"\ntype = "{kind}"\ny = 0\n{keys}{lenses.get(kind, "")}\n'
        for name, kind, keys in SENSORS
    )
    (folder / "rig.toml").write_text("rate_hz = 4\n" + "".join(tables))
    settings = {
        "server.standin": True,
        "collector.sensors": str(folder / "rig.toml"),
        "collector.render_every_tick": False,
        "collector.first_contact": False,
        "plan.length_m": 200,
    }
    run(*ROUTEWARDEN, "run", folder / "dir", "--count", "1", *sets(settings))
    return folder / "dir"


def read(kind, dataset, out):
    run(*ROUTEWARDEN, "export", dataset, "--format", kind, "--out", out)
    return json.loads(run(READERS, HERE / f"check_{kind}.py", out, dataset).splitlines()[-1])


def test_the_official_readers_find_the_drive_in_its_exports(tmp_path_factory):
    """One test, so that there is one drive however many workers pytest has."""
    if not READERS.exists():
        pytest.skip("needs nuscenes-devkit and py123d in .venv-readers: run `make test-slow`")
    folder = tmp_path_factory.mktemp("export")
    dataset = collect(folder)
    assert [path.name for path in (dataset / "state/maps").iterdir()] == ["Town90.xodr.gz"]

    found = read("nuscenes", dataset, folder / "nuscenes")
    print(found)
    assert found["lidar_share"]["median"] > 0.95
    assert found["lidar_share"]["min"] > 0.7
    assert found["centre_is_on_a_vehicle"]["mean"] > 0.95
    assert found["on_drivable_area"]["min"] == found["on_mask"]["min"] == 1
    assert found["off_lane_m"]["median"] < 0.5
    assert found["lane_gap_m"]["max"] < 0.05
    assert found["radar_scenery_mps"]["mean"] < 0.1
    assert found["radar_on_actors"]["max"] > 0
    assert found["can_velocity_error"]["median"] < 0.15
    scores = found["ap"]["train"] | found["ap"]["val"]
    assert "car" in scores
    assert scores == pytest.approx(dict.fromkeys(scores, 1))

    compared = read("py123d", dataset, folder / "py123d")
    print(compared)
    for what in ("boxes", "pictures", "depth", "label_pictures", "sweeps", "radar_points", "lane", "road_edge"):
        assert compared[what] > 0
