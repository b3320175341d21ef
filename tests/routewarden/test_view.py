"""`view`, and the report's clips and dataset card."""

import json
import re
import shutil
import sys

import av
import msgspec
import numpy as np
import pytest
from support import surround, synthetic
from support.inprocess import main
from support.synthetic import contents, leaderboard_result, pose_at, write_json

from routestore import journal
from routestore.evidence import Collision
from routestore.frames.rig import Rig
from routestore.layout import Layout
from routestore.records import Drive, ScenarioOutcome, read_record
from routewarden.view import moment, video
from routewarden.view.story import Story

HIT = Collision(93, 7, "vehicle.red", (300, 400, 0))


def decoded(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.format.name) == ("h264", "yuv420p")
        return stream.average_rate, [frame.to_ndarray(format="rgb24") for frame in container.decode(stream)]


def places_of(picture, colour):
    return np.argwhere((np.abs(picture.astype(int) - colour) < 25).all(axis=2))


def test_a_rejected_drive_is_marked_from_its_collision_on(tmp_path, capsys):
    route = surround.write_route(tmp_path / "route", surround.six_cameras(2), 6, collisions=[HIT])
    before = contents(route)
    assert main(["view", str(route), "--out", str(tmp_path / "a:b.mp4")]) == 0
    assert "At 5.00 s, collisions_vehicle" in capsys.readouterr().out
    rate_hz, pictures = decoded(tmp_path / "a:b.mp4")
    marked = [bool(len(places_of(picture[300:302, :3], moment.FAULT))) for picture in pictures]
    assert (rate_hz, marked) == (2, [False] * 10 + [True] * 4)
    data = (tmp_path / "a:b.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")  # so a browser starts to play before it has all
    assert contents(route) == before


def test_the_box_surrounds_the_car_in_its_camera_and_from_above(tmp_path):
    story = Story(surround.dataset(tmp_path, surround.six_cameras(2)))
    [picture] = video.pictures(story, [4])
    cameras = picture[:454, :1024]
    car, box = places_of(cameras, (250, 5, 5)), places_of(cameras, moment.REACTED_TO)
    assert (box.min(axis=0) < car.min(axis=0)).all()
    assert (car.max(axis=0) < box.max(axis=0)).all()
    assert (box < (227, 682)).all()  # in the middle of the top row
    assert box[:, 1].min() > 341
    above = places_of(picture[:, 1024:], moment.REACTED_TO)
    assert (above.min(axis=0) + above.max(axis=0)) / 2 == pytest.approx((0.68 * len(picture) - 72, 208 - 8), abs=1.5)
    assert (story.faults, moment.Moment(story, 4).reaction()) == ([], "a vehicle: vehicle.red")


@pytest.mark.parametrize("sensors", [slice(6, 7), slice(7, None)], ids=["depth", "no camera"])
def test_a_rig_without_a_colour_camera_has_a_video(tmp_path, sensors):
    route = surround.write_route(
        tmp_path / "route", Rig(rate_hz=2, sensors=surround.six_cameras(2).sensors[sensors]), 1
    )
    video.view(route, tmp_path / "a.mp4")
    assert len(places_of(decoded(tmp_path / "a.mp4")[1][0][:, 1024:], moment.TARGET))


def test_damage_and_another_tools_infraction_are_found_at_their_frames(tmp_path):
    route = synthetic.write_route(tmp_path / "route", 12, ours=False)
    (route / "rgb/0003.jpg").write_bytes(b"torn")
    (route / "measurements/0005.json.gz").unlink()
    story = Story(route)
    assert {(3, "undecodable"), (5, "missing_frame")} <= {fault[:2] for fault in story.faults}
    assert len(list(video.pictures(story, (3, 5, 11)))) == 3
    x, y, _ = pose_at(9)
    write_json(route / "results.json.gz", leaderboard_result(0.7, red_light=[f"ran it at (x={x:.1f}, y={y:.1f}, z=0)"]))
    assert [fault[:2] for fault in Story(route).faults] == [(8, "red_light")]


def test_a_refused_video_leaves_nothing(tmp_path, capsys, monkeypatch):
    route = synthetic.write_route(tmp_path / "route", 2)
    (tmp_path / "mine.mp4").write_text("mine")
    before = contents(tmp_path)
    for source, out, message in (
        (route, "mine.mp4", "exists"),
        (route, "a.avi", "end it in .mp4"),
        (route, "route/a.mp4", "inside the route"),
        (tmp_path, "a.mp4", "holds no frame"),
        (route, "a.mp4", 'pip install ".[video]"'),
    ):
        if "pip" in message:
            monkeypatch.setitem(sys.modules, "av", None)
        assert main(["view", str(source), "--out", str(tmp_path / out)]) == 2
        assert message in capsys.readouterr().err
    assert contents(tmp_path) == before


def report(root):
    assert main(["report", str(root), "--jobs", "1"]) == 0
    return json.loads(re.search(r'type="application/json">(.*?)</script>', (root / "report.html").read_text())[1])


def test_the_report_makes_each_clip_once(tmp_path, monkeypatch):
    rig, layout = Rig(rate_hz=2, sensors=surround.six_cameras(2).sensors[2:3]), Layout(tmp_path)
    route = surround.dataset(tmp_path, rig)
    missed = ScenarioOutcome("Accident", False, 2, 4)
    lost = surround.write_route(layout.rejected / "Town01_Rep0_z.1", rig, 6, collisions=[HIT], scenarios=[missed])
    layout.state.mkdir()
    journal.append(
        layout.journal, journal.Ended(1, "Town01_Rep0_z", 1, "rejected", True, "collisions_vehicle", frames=12)
    )
    with monkeypatch.context() as core_install:
        core_install.setitem(sys.modules, "av", None)
        data = report(tmp_path)
    assert (data["clips"], 'pip install ".[video]"' in data["no_clips"]) == ([], True)
    clips = report(tmp_path)["clips"]
    assert [(clip["topic"], clip["kind"]) for clip in clips] == [
        ("rejected", "collisions_vehicle"),
        ("scenario", "StaticCutIn"),
    ]
    assert len(decoded(tmp_path / clips[1]["link"])[1]) == 21

    shutil.copytree(route, route.with_name("Town01_Rep0_0"))  # it sorts before the one that was filmed
    shutil.rmtree(lost)  # as `disk.keep_rejected` does
    (tmp_path / "report-clips/mine.mp4").touch()
    with monkeypatch.context() as no_encoder:
        no_encoder.setattr(video, "write", None)
        assert report(tmp_path)["clips"] == clips
    shutil.rmtree(layout.data / "standin")
    assert report(tmp_path)["clips"] == clips[:1]
    assert {path.name for path in (tmp_path / "report-clips").iterdir()} == {"mine.mp4", clips[0]["link"].split("/")[1]}


def test_the_card_describes_the_dataset_and_holds_no_path_or_secret(tmp_path):
    route = surround.dataset(tmp_path, surround.six_cameras(2))
    record = read_record(route)
    collector = {"jpeg_quality": 80, "expert": "/home/anna/hunter2.py:E", "command": "run --token hunter2"}
    (route / "route.json").unlink()
    msgspec.structs.replace(
        record,
        settings={"collector": collector | {"sensors": "/home/anna/rig.toml"}, "alerts": {"pin": 987654}},
        fingerprint={"collector.expert": "hunter2.py:E"},
        route=msgspec.structs.replace(record.route, town="<b>|[x](y)"),
    ).write(route)
    assert main(["report", str(tmp_path), "--no-clips", "--jobs", "1"]) == 0
    card = (tmp_path / "report-dataset-card.md").read_text()
    for words in (
        "1 route with 24 frames: 0.2 minutes",
        "saved at 2 Hz",
        "| back-left | rgb | 0, 0, 1.6 | 0, 0, -120 | 96x64, 80° |",
        r"| \<b\>\|\[x\](y) | 1 | 24 |",
        "| StaticCutIn | 1 | 24 |",
        "the stand-in, as CARLA 0.9.16",
        "| collector.jpeg_quality | 80 |",
    ):
        assert words in card
    assert not re.search(f"hunter2|anna|987654|/|{tmp_path.name}", card)
    assert not (tmp_path / "report-clips").exists()


def test_the_card_is_updated_until_it_is_edited(tmp_path, capsys):
    def card_after_a_report():
        assert main(["report", str(tmp_path), "--no-clips", "--jobs", "1"]) == 0
        return (tmp_path / "report-dataset-card.md").read_text()

    (tmp_path / "data/simlingo").mkdir(parents=True)
    assert "No route has been accepted" in card_after_a_report()
    surround.dataset(tmp_path, surround.six_cameras(2))
    edited = card_after_a_report().replace("## Size", "## Licence\n\nCC BY\n\n## Size")
    assert "CC BY" in edited
    (tmp_path / "report-dataset-card.md").write_text(edited)
    assert card_after_a_report() == edited
    assert capsys.readouterr().out.count("has your edits") == 1


def test_a_scenario_that_did_not_play_is_marked_where_its_actor_came_nearest(tmp_path):
    route = synthetic.write_route(tmp_path / "route")
    write_json(route / "boxes/0011.json.gz", [surround.CAR | {"position": (9, 5, 0)}])
    write_json(route / "boxes/0017.json.gz", [surround.CAR | {"position": (6, 5, 0)}])
    drive = Drive(frames=30, scenarios=(ScenarioOutcome("StaticCutIn", False, actors=(7,), family="cut_in"),))
    msgspec.structs.replace(read_record(route), drive=drive, settings={"hazards": {"require_played": True}}).write(
        route
    )
    assert [fault[:2] for fault in Story(route).faults] == [(17, "not_played")]
