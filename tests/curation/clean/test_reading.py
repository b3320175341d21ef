import json
import os
import signal
import sqlite3
import sys
from contextlib import closing

import cv2
import numpy as np
import pytest
from support.bags import FORMATS, MS, T0, Cleaned, Sensor, builder, drive, imu, killed, scan, write_bag, write_mcap
from support.synthetic import contents

from curation.clean import bag as one_bag
from curation.clean import batch
from curation.sources import bags
from routestore import files
from routestore.errors import InputError
from routewarden.cli import main


def small(path, form=None, seed=0, **options):
    """A bare MCAP file, unless `form` asks for a bag as a recorder writes it."""
    entries = drive([Sensor("/imu", 20), Sensor("/odom", 10)], 2 if form else 0.5, seed, form == "ros1")
    return write_bag(path, entries, form, **options) if form else write_mcap(path, entries)


def test_the_real_bags_give_their_counts_or_the_cause(shared, tmp_path):
    report = Cleaned([shared / "data/bags"], tmp_path / "out").report
    found = {os.path.basename(bag.path): bag for bag in report.bags}
    counts = {
        name: sorted(stream.messages for stream in bag.streams.values() if stream.messages)
        for name, bag in found.items()
    }
    del counts["novatel_bestpos.db3"]
    assert counts == {
        "husky_imu_odom_gnss.bag": [989, 3952, 11865],
        "talker_mcap": [10, 10],
        "tiny_images": [3],
        "vlp16_packets": [4],
    }
    novatel = found["novatel_bestpos.db3"].streams.values()
    assert sorted((each.kind, each.messages) for each in novatel if not each.error) == [("gnss", 11), ("odometry", 11)]
    assert sum("does not embed its definition" in each.error for each in novatel) == 5
    assert found["vlp16_packets"].streams["/velodyne_packets"].media == {"written": 4}
    assert [finding[:10] for finding in found["talker_mcap"].findings] == ["Only times"]
    streams = {topic: each for bag in report.bags for topic, each in bag.streams.items()}
    assert not any(each.duplicates or each.out_of_order for each in streams.values())
    # The odometry twice takes two periods, 198 and 208 ms.
    assert {topic: each.missing for topic, each in streams.items() if each.missing} == {
        "/husky_velocity_controller/odom": 2
    }
    assert all(each.clock.within_tolerance for each in streams.values() if each.clock)


@pytest.mark.parametrize(
    ("form", "compression"),
    [
        ("mcap", "STORAGE"),
        ("mcap", "FILE"),
        ("sqlite", "FILE"),
        ("ros1", "BZ2"),
    ],
)
def test_compressed_bags_are_read(tmp_path, form, compression):
    cleaned = Cleaned([small(tmp_path / "bag", form, compression=compression)], tmp_path / "out")
    assert (cleaned.bag.status, cleaned.streams["/imu"].messages, cleaned.streams["/imu"].declared) == ("clean", 40, 40)


@pytest.mark.parametrize("form", FORMATS)
def test_a_truncated_bag_gives_what_it_still_holds_and_the_batch_goes_on(tmp_path, form):
    build = builder(form == "ros1")
    bag = write_bag(
        tmp_path / "cut", [(t, "/lidar", scan(build, t, 10_000)) for t in range(T0, T0 + 2000 * MS, 100 * MS)], form
    )
    file = bag if bag.is_file() else next(bag.glob("cut*"))
    os.truncate(file, file.stat().st_size * 6 // 10)
    (junk := tmp_path / "junk.mcap").write_bytes(b"not a bag at all")
    (empty := tmp_path / "empty.db3").touch()
    (stub := tmp_path / "stub").write_bytes(file.read_bytes()[:60])
    report = Cleaned([bag, junk, empty, stub, small(tmp_path / "good")], tmp_path / "out").report
    assert [each.status for each in report.bags] == ["damaged", "broken", "broken", "broken", "clean"]
    for each, cause in zip(report.bags, ("truncated", "no MCAP", "is empty", "truncated", ""), strict=True):
        assert cause in each.error
    assert 5 < report.bags[0].streams["/lidar"].messages < 20


def test_a_count_below_the_declared_one_is_damage(tmp_path):
    bag = small(tmp_path / "bag", "sqlite")
    with closing(sqlite3.connect(bag / "bag.db3")) as database, database:
        database.execute("DELETE FROM messages WHERE id > 50")
        database.execute("UPDATE messages SET data = x'00010000ff' WHERE id = 20")
    cleaned = Cleaned([bag.rename(tmp_path / "odd #name?.bag")], tmp_path / "out")
    assert cleaned.bag.status == "damaged"
    assert any("read, but 40 declared" in finding for finding in cleaned.bag.findings)
    assert sum(stream.unreadable for stream in cleaned.streams.values()) == 1


def test_a_split_bag_is_one_series_and_a_lost_part_is_named(tmp_path):
    entries = [(t, "/imu", imu(builder(), t)) for t in range(T0, T0 + 600 * MS, 10 * MS)]
    whole = write_bag(tmp_path / "whole", entries)
    (whole / "whole.mcap").unlink()
    for part in range(3):
        write_mcap(whole / f"p{part}.mcap", entries[20 * part :][:20])
    metadata = whole / "metadata.yaml"
    metadata.write_text(metadata.read_text().replace("- whole.mcap", "- p0.mcap\n  - p1.mcap\n  - p2.mcap"))
    assert Cleaned([whole], tmp_path / "out").bag.status == "clean"
    (whole / "p1.mcap").unlink()
    cleaned = Cleaned([whole], tmp_path / "out")
    assert "file 2 of 3: p1.mcap cannot be opened" in cleaned.bag.error
    assert (cleaned.streams["/imu"].messages, cleaned.streams["/imu"].missing) == (40, 20)
    assert len(bags.recordings(tmp_path / "out")) == 1


def test_a_type_that_the_bag_lacks_can_be_given(tmp_path):
    build = builder(Gear="int32 gear")
    bag = write_bag(tmp_path / "bag", [(T0, "/gear", build.make("acme_msgs/Gear", gear=3))], "sqlite", build)
    with closing(sqlite3.connect(bag / "bag.db3")) as database:
        database.execute("DROP TABLE message_definitions")
    assert "unknown type acme_msgs/msg/Gear" in Cleaned([bag], tmp_path / "without").streams["/gear"].error
    (folder := tmp_path / "src/acme_msgs/msg").mkdir(parents=True)
    (folder / "Gear.msg").write_text("int32 gear")
    assert Cleaned([bag], tmp_path / "out", definitions=str(tmp_path / "src"), privacy={"keep": ["/gear"]}).table(
        "streams/gear"
    )["gear"] == [3]


def test_messages_of_any_shape_are_flattened(tmp_path):
    build = builder(Odd="std_msgs/Header[] header\ngeometry_msgs/Twist[] twist\nstring[] words\nbool valid\nint8 row")
    twist = build.make("geometry_msgs/Twist", angular=(0, 0, 0.5))
    messages = {
        "/odd": build.make("acme_msgs/Odd", twist=[twist, twist], words=["a", "b"], row=7),
        "/empty": build.make("std_msgs/Empty"),
        "/time": build.make("builtin_interfaces/Time", sec=3),
        "/event": build.make("rcl_interfaces/ParameterEvent"),
    }
    entries = [(T0 + step * 100 * MS, topic, message) for step in range(3) for topic, message in messages.items()]
    cleaned = Cleaned([write_mcap(tmp_path / "bag", entries, build)], tmp_path / "out", privacy={"keep": ["*"]})
    assert cleaned.bag.status == "clean"
    odd = cleaned.table("streams/odd")
    assert (odd["twist.angular.z"][0], odd["words"][0], odd["message.row"][0]) == ([0.5, 0.5], ["a", "b"], 7)
    assert len(cleaned.table("streams/empty")["time_ns"]) == 3


def test_what_is_not_ours_is_never_touched(tmp_path):
    bag = small(tmp_path / "bag", "mcap")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/report.json").write_text("mine")
    Cleaned([bag], tmp_path / "out")
    before = contents(tmp_path)
    for out, message in (
        ("theirs", "did not write"),
        ("bag/out", "one inside the other"),
        ("theirs/report.json", "is a file"),
    ):
        with pytest.raises(InputError, match=message):
            Cleaned([bag], tmp_path / out)
    with pytest.raises(InputError, match="other settings"):
        Cleaned([bag], tmp_path / "out", rate_hz=5)
    with pytest.raises(InputError, match="no file or folder"):
        Cleaned([tmp_path / "typo"], tmp_path / "out")
    fingerprint = json.loads((tmp_path / "out/clean.json").read_text())["fingerprint"]
    with batch._claimed(tmp_path / "out", fingerprint), pytest.raises(InputError, match="in use by another"):
        Cleaned([bag], tmp_path / "out")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("form", ["mcap", "ros1"])
def test_a_bag_of_too_many_messages_is_refused(tmp_path, monkeypatch, form):
    monkeypatch.setattr(one_bag, "MAX_MESSAGES", 59)
    added = []
    monkeypatch.setattr(one_bag.TopicStream, "add", lambda *arguments: added.append(arguments))
    bag = Cleaned([small(tmp_path / "bag", form)], tmp_path / "out").bag
    assert (bag.status, "over 59 messages" in bag.error) == ("broken", True)
    assert not added


def test_a_bag_that_has_moved_is_not_counted_twice_in_silence(tmp_path):
    first = Cleaned([small(tmp_path / "bag"), small(tmp_path / "drive", seed=1)], tmp_path / "out").bag
    moved, old, other = Cleaned([(tmp_path / "bag").rename(tmp_path / "moved")], tmp_path / "out").report.bags
    assert (moved.status, old.status, other.status) == ("clean", "findings", "clean")
    assert f"delete bags/{first.name}" in old.findings[0]


def test_a_bag_that_kills_its_worker_is_broken_and_the_others_are_cleaned(tmp_path, monkeypatch):
    paths, real = [small(tmp_path / name, seed=seed) for seed, name in enumerate(("a", "fatal", "b"))], one_bag._clean
    monkeypatch.setattr(
        one_bag, "_clean", lambda path, *rest: os._exit(1) if path.name == "fatal" else real(path, *rest)
    )
    report = batch.clean(paths, tmp_path / "out", jobs=2)
    assert [bag.status for bag in report.bags] == ["clean", "broken", "clean"]


def test_workers_do_not_inherit_the_threads_of_opencv(tmp_path):
    cv2.setNumThreads(4)
    cv2.GaussianBlur(np.zeros((1000, 1000), np.uint8), (0, 0), 2)
    report = batch.clean(
        [small(tmp_path / name, seed=seed) for seed, name in enumerate("ab")], tmp_path / "out", jobs=2
    )
    assert ([bag.status for bag in report.bags], cv2.getNumThreads()) == (["clean", "clean"], 1)


def test_a_killed_job_resumes_to_the_same_output(tmp_path, monkeypatch, capsys):
    paths, out = [small(tmp_path / f"bag{seed}", seed=seed) for seed in range(2)], tmp_path / "out"
    monkeypatch.setattr(sys, "argv", ["routewarden", "clean", *map(str, paths), "--out", str(out), "--jobs", "1"])
    publish = files.move_into_place

    def publish_and_die(*paths):
        publish(*paths)
        os.kill(os.getpid(), signal.SIGKILL)

    with monkeypatch.context() as patch:
        patch.setattr(files, "move_into_place", publish_and_die)
        assert killed(main)
    [first] = (out / "bags").iterdir()
    inode = first.stat().st_ino
    assert main() == 0
    assert "2 bags" in capsys.readouterr().out
    assert first.stat().st_ino == inode
    Cleaned(paths, tmp_path / "at once")
    assert contents(out) == contents(tmp_path / "at once")
    listed = json.loads((out / "report.json").read_text())["bags"]
    assert [bag["path"] for bag in listed] == [path.name for path in paths]
    assert (
        listed[0]["streams"]["/imu"].items()
        >= {"messages": 10, "missing": 0, "duplicates": 0, "out_of_order": 0}.items()
    )
