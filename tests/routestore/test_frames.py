import gzip
import json
import math
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from support.synthetic import measurement

from routestore.frames import decoding, folders, names, presets, streams

CAR = {"class": "car", "position": [9, 3, 0], "extent": [2, 1, 0.8], "yaw": 0.1, "speed": 3.0, "brake": 0.0}


def zipped(value):
    return gzip.compress(json.dumps(value).encode())


def test_an_optional_label_of_another_type_counts_as_absent():
    found = decoding.measurement(zipped(measurement(0, 5.0, 9) | {"vehicle_affecting_id": [3], "speed_limit": 8}))
    assert (found.vehicle_affecting_id, found.speed_limit, found.speed) == (None, 8, 5)
    [car] = decoding.boxes(zipped([CAR | {"id": "seven", "num_points": 12, "steer": math.nan, "color_rgb": "red"}]))
    assert (car.id, car.num_points, car.color_rgb) == (None, 12, None)


def test_a_required_label_of_another_type_is_refused():
    with pytest.raises(ValueError, match=r"\$\.speed"):
        decoding.measurement(zipped(measurement(0, 5.0, 9) | {"speed": "fast", "vehicle_affecting_id": [3]}))
    with pytest.raises(ValueError, match=r"\$\.position"):
        decoding.boxes(zipped([CAR | {"position": [math.nan, 0, 0], "id": "seven"}]))


def test_usable_boxes_leave_out_only_the_entries_without_a_valid_place():
    entries = [{"class": "weather"}, CAR | {"position": [math.nan, 0, 0]}, CAR | {"class": "static_car", "yaw": None}]
    found = decoding.usable_boxes(zipped(entries))
    assert {number: (box.kind, box.yaw) for number, box in found.items()} == {2: ("static_car", 0)}


@pytest.mark.parametrize(
    ("name", "town"),
    [
        ("Town03_Opt_Rep0_a", "Town03"),
        ("route_town10hd_3", "Town10HD"),
        ("Town12_Rep1_7", "Town12"),
        ("downtown", None),
    ],
)
def test_the_town_of_a_folder_name(name, town):
    assert names.town_in(name) == town


def test_the_presets_for_the_loaders_have_the_required_streams_and_are_known_by_their_folders():
    for rig in (presets.CAMERA, presets.SIMLINGO, presets.GARAGE):
        assert set(streams.REQUIRED) <= set(rig.streams)
        assert presets.for_folders([stream.name for stream in rig.streams]) == rig


def test_frames_are_paired_beyond_four_digits():
    rig = msgspec.structs.replace(presets.CAMERA, sensors=(presets.FRONT_CAMERA,))
    listing = {stream.name: [streams.file_name(n, stream.suffix) for n in range(10_003)] for stream in rig.streams}
    assert folders.pair_frames(listing, rig) == (10_003, [])
    listing["rgb"].pop()
    assert [(each.kind, each.file) for each in folders.pair_frames(listing, rig)[1]] == [
        ("missing_frame", "rgb/10002.jpg")
    ]


def test_no_other_package_spells_out_the_name_of_a_stream_or_a_frame():
    root = Path(streams.__file__).parents[2]
    packages = ("routewarden", "daemon", "collector", "scoring", "routestore", "curation")
    spelled = re.compile(r'"(measurements|rgb_augmented|bev_semantics)["/]|/\{\w+:04\}\.')
    sources = [path for name in packages for path in (root / name).rglob("*.py") if path.parent.name != "frames"]
    assert sources
    assert [str(path.relative_to(root)) for path in sources if spelled.search(path.read_text())] == []


def test_the_command_line_and_the_daemon_start_without_the_decoders():
    heavy = "{'numpy', 'cv2', 'laspy', 'simplejpeg', 'carla'}"
    code = f"import sys, routewarden.cli, routewarden.config, daemon.loop; print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split() == []
