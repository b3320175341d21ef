"""Names and free text are left out, and `keep` brings back what the user asks for."""

import json
import re
import sys

import tomli
from support.bags import (
    T0,
    Cleaned,
    builder,
    straight,
    write_bag,
    write_mcap,
)
from support.revealing_bags import VIN, revealing_bag

from routewarden.cli import main


def test_what_is_left_out_can_be_asked_for(tmp_path):
    bag = revealing_bag(tmp_path)
    asked = {"gnss": True, "audio": True, "pictures": "all", "keep": ["/car", "/diagnostics"], "drop": ["/car:contact"]}
    done = Cleaned([bag], tmp_path / "out", privacy=asked)
    assert done.table("streams/where")["latitude"][0] == 48.137154
    assert done.table("streams/odom_a")["pose.pose.position.x"][0] == 691607.86
    assert done.table("streams/car")["payload"][0] == VIN.encode()
    assert "contact" not in done.table("streams/car")
    assert re.fullmatch(
        r"tel PHONE_\w+ PLATE_\w+", " ".join(done.table("streams/car")[name][0] for name in ("owner", "plate"))
    )
    [[(plate, latitude)]] = done.table("streams/diagnostics")["status.values.value"][:1]
    assert (plate[:6], latitude) == ("PLATE_", "48.13")
    assert (done.folder / "media/cabin/audio.bin").read_bytes() == b"spoken words" * 3
    assert len(list(done.folder.glob("media/*/*.jpg"))) == len(list(done.folder.glob("media/*/*.npy"))) == 3
    assert sum("WITHOUT screening" in line for line in done.report.privacy) == 2


def test_a_pattern_that_matches_nothing_is_a_finding(tmp_path, monkeypatch, capsys):
    bag = write_bag(tmp_path / "bag", [(T0, "/notes", builder().make("std_msgs/String", data="Jo drives"))])
    for _ in ("first", "resumed"):
        privacy = {"drop": ["/notes", "/note:data"], "keep": ["/Notes"]}
        said = Cleaned([bag], tmp_path / "out", privacy=privacy).report.findings
        assert [line.partition(" matches no topic")[0] for line in said] == [
            "clean.privacy.drop, pattern 2: /note:data",
            "clean.privacy.keep, pattern 1: /Notes",
        ]
    command = ["clean", str(write_mcap(tmp_path / "drive.mcap", straight(1))), "--out", str(tmp_path / "other")]
    monkeypatch.setattr(sys, "argv", ["routewarden", *command, "--set=clean.privacy.drop=/odom:twists"])
    assert main() == 3
    assert "/odom:twists matches no topic or field" in capsys.readouterr().out


def test_names_are_shown_to_the_user_and_written_only_on_request(tmp_path, monkeypatch, capsys):
    build = builder(Car="float64 uispeed\nfloat64 erika")
    entries = [*straight(1, topic="/erika/odom"), (T0, "/herbie/state", build.make("acme_msgs/Car", uispeed=3.0))]
    bag = write_mcap(tmp_path / "drive.mcap", entries, build)
    monkeypatch.setattr(sys, "argv", ["routewarden", "clean", str(bag), "--out", str(tmp_path / "out")])
    assert main() == 0
    pseudonym = re.search(r"(name_\w+) is erika\n", capsys.readouterr().out)[1]
    default = Cleaned([bag], tmp_path / "out")
    assert default.bag.motion.speed == f"/{pseudonym}/odom:twist.twist.linear.x"
    assert not re.search("erika|herbie|uispeed", default.everything())
    kept = Cleaned([bag], tmp_path / "kept", privacy={"keep": ["/herbie/state:ui*"], "drop": [f"/{pseudonym}/*:twist"]})
    assert (kept.table("streams/herbie_state")["uispeed"], "erika" in kept.everything()) == ([3], False)
    assert "twist.twist.linear.x" not in kept.table(f"streams/{pseudonym}_odom")
    assert "/erika/odom" in Cleaned([bag], tmp_path / "named", privacy={"names": ["eri*"]}).streams


def test_the_lines_in_the_report_keep_all_that_was_left_out(tmp_path):
    bag, privacy = revealing_bag(tmp_path), {"keep": []}
    for stream in Cleaned([bag], tmp_path / "first").streams.values():
        assert stream.to_keep.keys() == {*stream.left_out, *stream.changed}
        for line in stream.to_keep.values():
            asked = tomli.loads(line)["clean"]["privacy"]
            privacy |= asked | {"keep": privacy["keep"] + asked.get("keep", [])}
    streams = Cleaned([bag], tmp_path / "second", privacy=privacy).streams
    assert {topic: each.left_out | each.changed for topic, each in streams.items() if each.to_keep} == {}


def test_lines_that_are_pasted_after_set_add_up_with_or_without_their_quotes(tmp_path, monkeypatch):
    entries = [(T0, topic, builder().make("std_msgs/String", data="hi")) for topic in ("/a", "/b", "/c", "/d")]
    lines = ['keep=["/a:data"]', "keep=[/b:data,/c:data]", "keep=/d", 'drop=["/c"]', "drop=[/d]"]
    command = ["clean", str(write_mcap(tmp_path / "drive.mcap", entries)), "--out", str(tmp_path / "out")]
    monkeypatch.setattr(sys, "argv", ["routewarden", *command, *(f"--set=clean.privacy.{line}" for line in lines)])
    assert main() == 0
    streams = json.loads((tmp_path / "out/report.json").read_text())["bags"][0]["streams"].values()
    assert [list(each["left_out"]) for each in streams] == [[], [], ["clean.privacy.drop"], ["clean.privacy.drop"]]
