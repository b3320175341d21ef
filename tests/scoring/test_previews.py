"""With the collector's previews the gate decodes little, and finds what it finds without them."""

import random
import shutil
from contextlib import closing
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.damage import DAMAGES
from support.synthetic import contents, laz, sweep, write_route

from collector.capture import encoding, lidar
from routestore.frames import decoding, folders
from routestore.frames.rig import DepthCamera, InstanceCamera, RgbCamera, SemanticCamera
from routestore.previews import DECODE_EVERY, PREVIEWS_FILE, PreviewReader, PreviewWriter
from scoring import checks, pictures
from scoring.settings import ScoringSettings
from scoring.verdict import judge

FRAMES = 30
OF_READINGS = {"black_frames", "white_frames", "blank_frames", "noise_frames", "frozen_frames", "picture_size"}
OF_READINGS |= {"unshifted_camera", "misplaced_lidar"}
OF_FILES = {*OF_READINGS, "undecodable"}


def record(route):
    """Writes the route's pictures and clouds anew, as the collector would if a server sent them."""
    with closing(PreviewWriter(route)) as previews:
        for path in sorted([*route.glob("rgb*/*.jpg"), *route.glob("lidar/*.laz")]):
            if path.suffix == ".jpg":
                encoded = encoding.jpeg(cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2BGRA), 95)
            else:
                encoded = lidar.encode(decoding.lidar(path.read_bytes()))
            path.write_bytes(encoded.content)
            previews.add(path.parent.name, *encoded)


def first_pass(route):
    """The faults that show with the previews, before a full decoding confirms them, and whether the sample agreed."""
    with (route / PREVIEWS_FILE).open("rb") as file:
        previews = PreviewReader(file)
        frames = checks.DecodedFrames(route, folders.list_streams(route), FRAMES, None, previews)
    return frames.faults, previews.all_agreed


def all_decoded(route):
    return checks.DecodedFrames(route, folders.list_streams(route), FRAMES).faults


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    route = write_route(tmp_path_factory.mktemp("previews") / "Town01_Rep0_0", FRAMES, ours=False)
    record(route)
    return route


@pytest.fixture
def route(original, tmp_path):
    return shutil.copytree(original, tmp_path / original.name)


@pytest.fixture
def decoded(monkeypatch):
    """The JPEGs that have been decoded."""
    calls, decode = [], decoding.jpeg
    monkeypatch.setattr(decoding, "jpeg", lambda data: calls.append(data) or decode(data))
    return calls


def test_a_sound_route_has_only_a_sample_decoded_and_keeps_no_previews(route, decoded):
    judged = judge(route, ScoringSettings(), use_previews=True)
    assert judged.verdict.outcome == "accepted"
    assert len(decoded) == 2 * len(range(0, FRAMES, DECODE_EVERY))
    assert judged.digests.keys() == set(map(str, contents(route)))
    assert PREVIEWS_FILE not in judged.digests
    assert judge(route, ScoringSettings(), use_previews=True) == judged


def test_previews_that_come_with_an_imported_route_are_not_trusted(route, decoded):
    judge(route, ScoringSettings())
    assert len(decoded) == 2 * FRAMES


@pytest.mark.parametrize("name", [name for name, (_, kinds) in DAMAGES.items() if kinds & OF_READINGS])
def test_a_fault_of_the_server_shows_in_the_previews(route, name):
    apply, kinds = DAMAGES[name]
    apply(route, random.Random(name))
    record(route)
    faults, agreed = first_pass(route)
    assert agreed
    assert kinds & {finding.kind for finding, _ in faults}
    assert faults == all_decoded(route)


@pytest.mark.parametrize("name", [name for name, (_, kinds) in DAMAGES.items() if kinds & OF_FILES])
def test_damage_after_the_recording_is_found(route, name):
    apply, kinds = DAMAGES[name]
    apply(route, random.Random(name))
    assert kinds & {finding.kind for finding in judge(route, ScoringSettings(), use_previews=True).verdict.findings}


def test_a_cloud_that_misses_a_car_shows_in_the_previews(route):
    (route / "lidar").mkdir()
    for index in range(FRAMES):
        (route / f"lidar/{index:04}.laz").write_bytes(laz(np.roll(sweep()[::2], index, axis=0)))
    record(route)
    faults, agreed = first_pass(route)
    assert agreed
    assert [finding.kind for finding, _ in faults] == ["lidar_misses_vehicles"]


@pytest.mark.parametrize(
    ("spoil", "kind"),
    [(lambda pixels: pixels * 0, "black_frames"), (lambda pixels: pixels[::2], "picture_size"), (None, "undecodable")],
)
def test_an_encoder_that_spoils_its_pictures_is_caught_by_the_sample(route, monkeypatch, spoil, kind):
    encode, calls = cv2.imencode, iter(range(2 * FRAMES))

    def faulty(suffix, pixels, options):
        if next(calls) >= FRAMES:  # only the first camera
            return encode(suffix, pixels, options)
        return encode(suffix, spoil(pixels), options) if spoil else (True, encode(suffix, pixels, options)[1][:-9])

    monkeypatch.setattr(cv2, "imencode", faulty)
    record(route)
    assert judge(route, ScoringSettings(), use_previews=True).verdict.reason == kind


def test_a_picture_that_only_its_encoding_makes_blank_is_found_outside_the_sample(route):
    pixels = np.full((*cv2.imread(str(route / "rgb/0005.jpg")).shape[:2], 4), 126, np.uint8)
    pixels[:, :64] = 130
    content, preview = encoding.jpeg(pixels, 20)
    assert pictures.empty_picture_fault(preview.grey) is None
    (route / "rgb/0005.jpg").write_bytes(content)
    with closing(PreviewWriter(route)) as previews:
        previews.add("rgb", content, preview)
    assert judge(route, ScoringSettings(), use_previews=True).verdict.reason == "blank_frames"


def test_a_failure_of_the_encoder_is_an_error():
    with pytest.raises(ValueError, match="failed to encode"):
        encoding.jpeg(np.zeros((8, 70_000, 4), np.uint8), 95)  # too wide for a JPEG


@pytest.mark.parametrize("seed", range(6))
def test_damaged_previews_change_no_verdict(route, seed):
    rng, data = random.Random(seed), bytearray((route / PREVIEWS_FILE).read_bytes())
    for _ in range(10 * seed):
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    (route / PREVIEWS_FILE).write_bytes(data[: rng.randrange(len(data))] + bytes(100 * (seed % 2)))
    assert judge(route, ScoringSettings(), use_previews=True).verdict.outcome == "accepted"


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(8, 70), st.integers(8, 70), st.sampled_from(["rgb", "semantics", "instances", 8, 16]))
def test_a_picture_of_any_size_and_type_agrees_with_its_preview(width, height, kind):
    view = {"name": "camera", "x": 0, "y": 0, "z": 2, "width": width, "height": height, "fov_deg": 90}
    types = {"rgb": RgbCamera, "semantics": SemanticCamera, "instances": InstanceCamera}
    camera = types[kind](**view) if kind in types else DepthCamera(bits=kind, range_m=900, **view)
    pixels = np.random.default_rng([width, height]).integers(0, (200, 150, 100, 256), (height, width, 4), np.uint8)
    content, preview = encoding.picture(SimpleNamespace(raw_data=pixels, width=width, height=height), camera, 95)
    data = bytes(content)
    assert preview.agrees_with(
        checks.decode_picture(data) if kind == "rgb" else checks.decode_label_image(camera, data)
    )


@pytest.mark.parametrize(("count", "reach_m"), [(0, 1), (1, 85), (500, 85), (500, 4000)])
def test_a_cloud_agrees_with_its_preview_and_with_no_other(count, reach_m):
    rng = np.random.default_rng(count)
    cloud = rng.uniform(-reach_m, reach_m, (3, count)).astype(np.float32)
    ring, age_ticks = rng.integers(0, 256, count), rng.integers(0, 4, count)
    content, preview = lidar.encode(cloud, np.c_[ring, ring << 8 | age_ticks << 16].astype(np.int32))
    assert preview.agrees_with(checks.decode_sweep(content))
    assert not count or not preview.agrees_with(checks.decode_sweep(lidar.laz(cloud)))
    assert not count or not lidar.encode(cloud + 0.5).preview.agrees_with(checks.decode_sweep(lidar.laz(cloud)))
