"""A clip of a cleaned bag holds what the bag held in that time."""

import json
import shutil
import wave

import numpy as np
import pyarrow.parquet as pq
import pytest
from support.bags import MS, T0, S, Sensor, builder, cleaned, drive, transforms
from support.selecting import settings

from curation.select.command import select
from routestore.errors import InputError

SECONDS = 12
SETTINGS = {"before_s": 1, "after_s": 1.5, "confirm_s": 1, "keep": 0.4}


def rows(folder, name):
    return pq.ParquetFile(folder / f"{name}.parquet").read(use_threads=False).to_pylist()


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def cut(tmp_path_factory):
    """The cleaned bag's folder, and each clip with its folder."""
    folder = tmp_path_factory.mktemp("bag")
    build = builder(
        AudioData="uint8[] data",
        AudioInfo="uint8 channels\nuint32 sample_rate\nstring sample_format\nstring coding_format",
    )
    sensors = [Sensor("/camera", 10), Sensor("/lidar", 5), Sensor("/imu", 50, late={200}), Sensor("/odom", 20)]
    info = build.make("acme_msgs/AudioInfo", channels=1, sample_rate=800, sample_format="U8", coding_format="wave")
    entries = [*drive(sensors, SECONDS), (T0, "/mic/audio_info", info)]
    for number in range(10 * SECONDS):
        chunk = build.make("acme_msgs/AudioData", data=np.full(80, number, np.uint8))
        entries.append((T0 + number * 100 * MS, "/mic/audio", chunk))
    for number, child in enumerate(("lidar", "camera")):
        entries.append(
            (T0 + number, "/tf_static", transforms(build, T0, ("base_link", child, (1, 0, 2), (0, 0, 0, 1))))
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROUTEWARDEN_KEY", "a key for this test only")
        bag = cleaned(folder, entries, build, privacy={"pictures": "all", "audio": True})
    clips = select(bag.out, folder / "picked", settings(**SETTINGS), jobs=1).clips
    assert any(clip.first_frame > 10 for clip in clips)
    return bag.folder, [(clip, folder / "picked" / clip.folder) for clip in clips]


def test_its_frames_have_the_times_and_the_yaw_rate_of_the_timeline(cut):
    source, clips = cut
    for clip, folder in clips:
        timeline, frames = (
            rows(source, "timeline")[clip.first_frame : clip.last_frame + 1],
            lines(folder / "frames.jsonl"),
        )
        assert rows(folder, "timeline") == lines(folder / "timeline.jsonl") == timeline
        assert [frame["index"] for frame in frames] == list(range(len(timeline)))
        for column in ("time_ns", "speed_mps", "yaw_rate_rps"):
            assert [frame[column] for frame in frames] == [row[column] for row in timeline]
        assert max(abs(frame["yaw_rate_rps"] or 0) for frame in frames) > 0.1
        assert (folder / timeline[1]["picture"]).samefile(folder / "pictures/0001.jpg")
        about = json.loads((folder / "clip.json").read_text())
        assert (about["first_time_ns"], about["last_time_ns"]) == (timeline[0]["time_ns"], timeline[-1]["time_ns"])
        assert about["topics"]["/lidar"]["kind"] == "lidar"


@pytest.mark.parametrize("name", ["camera", "lidar", "imu", "odom"])
def test_it_holds_each_message_of_its_time_and_few_others(cut, name):
    source, clips = cut
    whole, aligned = rows(source, f"streams/{name}"), rows(source, f"aligned/{name}")
    for clip, folder in clips:
        own, own_aligned = rows(folder, f"streams/{name}"), rows(folder, f"aligned/{name}")
        first_ns, last_ns = own_aligned[0]["time_ns"], own_aligned[-1]["time_ns"]
        assert all(row in own for row in whole if first_ns <= row["time_ns"] <= last_ns)
        assert all(first_ns - S // 4 < row["time_ns"] < last_ns + S // 4 for row in own)
        for here, there in zip(own_aligned, aligned[clip.first_frame : clip.last_frame + 1], strict=True):
            assert here | {"row": None} == there | {"row": None}
            assert own[here["row"]] == whole[there["row"]] if there["valid"] else here["row"] is None
        assert {path.name for path in folder.glob(f"media/{name}/*")} == {row["file"] for row in own if "file" in row}


def test_it_holds_the_mounts_and_only_its_own_sound(cut):
    source, clips = cut
    for _, folder in clips:
        assert rows(folder, "streams/tf_static") == rows(source, "streams/tf_static")
        assert len(rows(folder, "streams/mic_audio_info")) == 1
        with wave.open(str(folder / "media/mic_audio/audio.wav")) as file:
            sound = file.readframes(10**6)
        timeline = rows(folder, "timeline")
        assert len(sound) / 800 == pytest.approx((timeline[-1]["time_ns"] - timeline[0]["time_ns"]) / S, abs=0.25)
        assert sound[0] / 10 == pytest.approx((timeline[0]["time_ns"] - T0) / S, abs=0.15)


def test_a_bag_that_lacks_a_table_is_refused(cut, tmp_path):
    copy = shutil.copytree(cut[0].parents[1], tmp_path / "cleaned")
    next(copy.glob("bags/*/streams/imu.parquet")).unlink()
    with pytest.raises(InputError, match="clean its bag again"):
        select(copy, tmp_path / "picked", settings(**SETTINGS), jobs=1)
    assert not (tmp_path / "picked/selection.json").exists()
