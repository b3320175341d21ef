import json
import math
import random
import shutil
from collections import Counter

import cv2
import laspy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import synthetic
from support.synthetic import contents

from collector.capture import lidar
from curation.label.enrich import effects, perturb, subset
from curation.label.settings import EnrichSettings
from routestore.frames import folders


@given(st.floats(0, 25), st.floats(-0.6, 0.6), st.integers(2, 60), st.integers(0, 1000))
def test_a_perturbed_drive_keeps_to_its_limits(speed, yaw_rate, frames, seed):
    settings, speeds = EnrichSettings(), np.linspace(speed, speed / 2, frames)
    recorded = perturb.dead_reckoned(speeds, np.full(frames, yaw_rate * min(speed / 8, 1)), 0.25)
    driven = perturb.perturb(recorded, 0.25, settings, np.random.default_rng(seed)).trajectory
    assert np.abs(driven.points - recorded.points).max() <= settings.max_offset_m
    assert np.all(np.abs(driven.speeds_mps - speeds) <= 0.03 * speeds + 1e-9)
    lateral = [perturb.accelerations(each, 0.25)[1].max() for each in (driven, recorded)]
    assert lateral[0] <= max(lateral[1], settings.max_lateral_mps2) + 1e-6
    if speed > 1:
        wheels = [np.arctan(2.86 * np.diff(each.yaws) / np.abs(np.diff(each.points))) for each in (driven, recorded)]
        assert 0 < np.abs(wheels[0] - wheels[1]).max() <= math.radians(1.2) + 1e-9


@given(st.lists(st.floats(0.01, 20), min_size=1, max_size=8), st.integers(1, 200))
def test_hazards_are_drawn_by_their_weight(weights, total):
    counts = Counter(subset.apportion(dict(enumerate(weights)), total, random.Random(total)))
    assert all(abs(counts[key] - total * weight / sum(weights)) <= 1 for key, weight in enumerate(weights))


def test_a_subset_is_marked_and_no_scan_finds_it(scenes, labelled, tmp_path, label):
    out, source = tmp_path / "subset", contents(scenes)
    (tmp_path / "own.csv").write_text("hazard,weight\ncut_in,3\nH3-VRU-01,1\nblocked_lane,4\n")
    command = ("enrich", labelled, "--out", out, "--count", 4, "--accidents", tmp_path / "own.csv", "--jobs", 1)
    done = label(*command)
    assert Counter(clip["hazard_type"] for clip in done["clips"]) == {"cut_in": 3, "crossing_pedestrian": 1}
    assert done["unmet_share"] == 0.5
    written = contents(out)
    assert all(b"synthetic" in data.lower() for data in written.values())
    assert (list(folders.find(out)), contents(scenes)) == ([], source)
    clip = json.loads((out / "clips/synthetic_00000/synthetic_clip.json").read_text())
    assert (clip["sensor_data_matches"], clip["frames"][0]["offset"]) == ("recorded", {"x": 0, "y": 0, "yaw": 0})
    assert clip["frames"][-1]["perturbed"] != clip["frames"][-1]["recorded"]

    shutil.rmtree(out / "clips/synthetic_00001")
    label(*command)
    assert contents(out) == written
    assert "other labels or settings" in label(*command, "--set", "seed=1", code=2)
    assert "recordings only" in label("enrich", labelled, "--out", scenes / "data/more", code=2)


def test_fog_takes_contrast_far_away_and_glare_adds_light():
    pixels = cv2.imdecode(np.frombuffer(synthetic.picture(0), np.uint8), cv2.IMREAD_COLOR)
    fog, glare = (
        cv2.imdecode(np.frombuffer(each.on_picture(pixels, None), np.uint8), cv2.IMREAD_COLOR)
        for each in (effects.Effects(fog_visibility_m=60), effects.Effects(glare=(0.5, 0.5, 1)))
    )
    far, near = (fog[row, :, 1].std() / pixels[row, :, 1].std() for row in (40, 120))
    assert (far < 0.2, near > 0.8, glare[64, 128].min() > 220) == (True, True, True)


def test_lidar_loses_a_share_and_a_sector():
    ring = 10 * np.exp(1j * np.linspace(-math.pi, math.pi, 7200))
    data = lidar.laz(np.array([ring.real, ring.imag, 0 * ring.real], np.float32))
    lossy = effects.Effects(dropout_share=0.5, dropout_sector_deg=(0, 36))
    cloud = laspy.read(lossy.on_lidar(data, np.random.default_rng(0)))
    assert len(cloud.points) / 7200 == pytest.approx(0.45, abs=0.03)
    assert np.abs(np.arctan2(cloud.y, cloud.x)).min() > math.radians(17.9)
    assert "SYNTHETIC" in cloud.header.system_identifier
