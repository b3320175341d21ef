import numpy as np
from support import bags
from support.labels import exported


def test_a_bags_dark_frames_are_labelled_and_can_be_lost_to_cleaning(tmp_path, label, monkeypatch):
    monkeypatch.setenv("ROUTEWARDEN_KEY", "a key for this test only")
    build, bright = bags.builder(), bags.scene()
    shown = [bright // 20 if 10 <= frame < 18 else np.roll(bright, frame, axis=1) for frame in range(30)]
    stamps = (bags.T0 + np.arange(30) * 100 * bags.MS).tolist()
    entries = [(at, "/camera", bags.picture(build, at, pixels)) for at, pixels in zip(stamps, shown, strict=True)]
    bags.write_bag(tmp_path / "dusk", entries)
    cleaned = bags.Cleaned([tmp_path / "dusk"], tmp_path / "clean")
    label("auto", cleaned.out, "--out", tmp_path / "out")
    found = exported(tmp_path / "out", cleaned.bag.name)["camera_dark"]
    assert (found["frame_start"], found["frame_end"], found["machine_made"]) == (10, 17, True)
    dropped = label("coverage", tmp_path / "out", "--set", "label.coverage.drop_tags=V_LOWLUX")
    assert "H2-SEN-02 camera_dark" in dropped["lost"]
