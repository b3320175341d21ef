"""Rig files: what they mean, and how a bad one is refused."""

import random
import re
from pathlib import Path

import msgspec
import pytest
from support.rig_files import random_rig, sensor, text_of

from routestore import rig_file
from routestore.errors import InputError
from routestore.frames import presets
from routestore.frames.rig import Rig, Shift
from routewarden import trainers

FRONT = sensor("front", "rgb")
HUGE = {"width": 8000, "height": 4000}


def load(folder, text):
    (folder / "rig.toml").write_text(text, newline="")
    return rig_file.load(str(folder / "rig.toml"))


@pytest.mark.parametrize(
    ("text", "line", "remedy"),
    [
        (text_of([FRONT, sensor("b", "sonar")]), 'type = "sonar"', "Use one of rgb, depth"),
        (text_of([FRONT, sensor("b", "lidr")]), 'type = "lidr"', "Did you mean lidar?"),
        (text_of([FRONT, sensor("Front", "imu")]), 'name = "Front"', "a name of its own"),
        *(
            (text_of([FRONT, sensor(name, "imu")]), f'name = "{name}"', "letters, digits")
            for name in ("../up", "a/b", ".hidden", "route.json", "two words", "", "x" * 65)
        ),
        (text_of([FRONT, sensor("a\n", "imu")]), 'name = "a\\n"', "letters, digits"),
        *(
            (text_of([FRONT, sensor(name, "rgb")]), f'name = "{name}"', "another")
            for name in ("boxes", "Measurements", "lidar", "bev_semantics", "front_augmented")
        ),
        *((text_of([FRONT], rate_hz=rate), "rate_hz", "2, 4, 5, 10, 20") for rate in (3, 0, 40, 2.5, "10", True, [])),
        (text_of([FRONT, sensor("b", "rgb", width=9000)]), "width = 9000", "from 16 to 8192"),
        (text_of([FRONT, sensor("b", "rgb", width=8000, height=8000)]), "width = 8000", "smaller"),
        (text_of([sensor("b", "rgb", **HUGE), sensor("c", "rgb", **HUGE)], {}), "[twin]", "fewer or smaller"),
        (text_of([FRONT, sensor("b", "rgb", fov=180)]), "fov = 180", "from 1 to 170"),
        (text_of([FRONT, sensor("b", "rgb", z=160)]), "z = 160", "metres"),
        (text_of([FRONT, sensor("b", "rgb", z=-1.6)]), "z = -1.6", "height above the road"),
        (text_of([FRONT, sensor("b", "rgb", yaw="90")]), 'yaw = "90"', "without quotes"),
        (text_of([FRONT]) + "yaw = nan\n", "yaw = nan", "Use a number"),
        (text_of([FRONT, sensor("b", "rgb", fow=70)]), "fow = 70", "Did you mean fov?"),
        (text_of([FRONT, sensor("b", "lidar", rotation_hz=7)]), "rotation_hz", "5, 10, 20"),
        (text_of([FRONT, sensor("b", "lidar", lower_fov=30)]), "lower_fov", "negative"),
        (text_of([FRONT]) + "rate_hz = 10\n", "rate_hz", "Move it above"),
        (text_of([FRONT]) + '[[sensors]] # 2\nname = "b"\ntype = "imu"\n', "# 2", "lacks x, y, z"),
        (text_of([FRONT]) + '[[sensors]] # 2\nname = "b"\n', "# 2", "Add type"),
        (text_of([FRONT], {"cameras": ["back"]}), "cameras", "Use one of front"),
        (text_of([FRONT], {"max_rotation": 400}), "max_rotation", "from 0 to 90"),
        (text_of([FRONT, sensor("b", "sensor.camera.rgb")]), "sensor.camera", "Did you mean rgb?"),
        (text_of([FRONT], label_cameras=["lidar"]), "label_cameras", "depth, semantics, instances"),
        (text_of([FRONT], label_cameras="depth"), "label_cameras", '["depth"]'),
        (text_of([], base="garage", label_cameras=["depth"]), "label_cameras", "a name of its own"),
        (text_of([sensor("a", "rgb", **HUGE)], label_cameras=["depth", "semantics"]), "label_cameras", "smaller"),
        (text_of([], base="kitti"), "base", "nuscenes"),
        ('sensors = [\n{name="a", type="imu", x=0, y=0, z=0},\n{name="b", type="gps"},\n]', "gps", "gnss"),
        ('[sensors]\nname = "a"\n', "[sensors]", "[[sensors]]"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_rig_is_refused_with_its_line_and_the_remedy(tmp_path, text, line, remedy):
    number = next(number for number, each in enumerate(text.split("\n"), 1) if line in each)
    for ending in "\n", "\r\n":
        with pytest.raises(InputError, match=rf"rig\.toml, line {number}: .*{re.escape(remedy)}"):
            load(tmp_path, text.replace("\n", ending))


def test_a_damaged_rig_file_is_read_or_refused_and_never_crashes(tmp_path):
    rng, values = random.Random(0), ["[]", "{}", '"x"', "1e999", "-1", "true", "1979-05-27", "[[1]]", "9" * 30, "[{}]"]
    refusals = []
    for seed in range(150):
        lines = random_rig(seed).splitlines()[:40]
        at = rng.randrange(len(lines))
        lines[at] = rng.choice(["", lines[at - 1], *(f"{lines[at].split()[0].strip('[]')} = {v}" for v in values)])
        try:
            rig = load(tmp_path, "\n".join(lines))
        except InputError as error:
            refusals.append(str(error))
        else:
            assert msgspec.json.decode(msgspec.json.encode(rig), type=Rig) == rig
    assert 50 < len(refusals) < 150
    assert all("rig.toml" in message and "\n" not in message for message in refusals)


def test_label_cameras_look_through_each_colour_camera(tmp_path):
    rig = load(tmp_path, text_of([FRONT], base="bench2drive", label_cameras=["depth", "semantics", "instances"]))
    assert len(rig.cameras) == 4 * 7
    for colour, name, kind in (("rgb_back", "depth_back", "depth"), ("front", "front_instances", "instances")):
        one, other = rig.sensor(colour), rig.sensor(name)
        assert (other.kind, other.mount, other.intrinsics) == (kind, one.mount, one.intrinsics)


def test_a_twin_turns_as_one_body_and_the_loaders_camera_turns_about_itself(tmp_path):
    rig = load(tmp_path, text_of([sensor("a", "rgb", x=2, y=1, yaw=10), sensor("b", "depth")], {"cameras": ["a"]}))
    assert [each.name for each in rig.sensors] == ["a", "b", "a_augmented"]
    assert rig.shifted(Shift(0.5, 90)).sensor("a_augmented").mount[:4] == (-1, 2.5, 2, 100)
    assert presets.CAMERA.shifted(Shift(0.5, 20)).sensor("rgb_augmented").mount[:4] == (-1.5, 0.5, 2, 20)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (text_of([], base="camera"), "So can SimLingo. carla_garage cannot"),
        (text_of([sensor("imu", "imu")], base="simlingo"), "tasks off"),
        (text_of([], base="garage"), "So can SimLingo and carla_garage."),
        (text_of([], base="garage", rate_hz=10), "wrong waypoints"),
        (text_of([sensor("rgb", "rgb")], {}), "SimLingo and carla_garage cannot"),
        (text_of([], base="nuscenes"), "SimLingo and carla_garage cannot"),
    ],
)
def test_which_trainers_can_read_a_rig(tmp_path, text, words):
    assert words in trainers.note(load(tmp_path, text))


def test_the_rig_files_in_the_docs_can_be_read(tmp_path):
    page = (Path(rig_file.__file__).parents[1] / "docs/rigs.md").read_text()
    examples = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert examples
    assert all(load(tmp_path, text).sensors for text in examples)
