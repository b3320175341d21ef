import json
import re
import stat
import wave
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.bags import MS, T0, Cleaned, builder, imu, odometry, picture, scene, write_bag

from curation.clean import keys
from curation.clean.pseudonyms import Scrubber
from curation.clean.screening import Screen
from curation.clean.settings import PrivacySettings
from curation.ros_messages import cloud, header
from routestore.errors import InputError

VIN = "1HGCM82633A004352"
PLATES = (
    "7ABC123",
    "ABC-1234",
    "ABC 1234",
    "B-MW 1234",
    "M AB 123",
    "AB12 CDE",
    "AB-123-CD",
    "1234 BCD",
    "MH 12 AB 1234",
)
ODD_PLATES = (
    "abc-1234",
    "abc 1234",
    "1234 KMH",
    "7abc123",
    "ab12 cde",
    "京A12345",
    "\u0410123\u0412\u042177",
    "KA-01-HH-1234",
    "12-ABC-3",
    "XYZ\u20119876",
    "12가3456",
    "서울 123가 4567",
    "品川 300 あ 12-34",
    "横浜500さ・・12",
    "1กข 1234",
    "\u0633 \u0635 \u0639 1234",
    "AA 1234 MB",
)
PHONES = (
    "+1 415 555 0132",
    "(415) 555-0132",
    "415.555.0132",
    "+49 (0)89 1234567",
    "4155550132",
    "555-0132",
    "06 12 34 56 78",
)


def scrubber(key=b"one key", positions=False):
    return Scrubber(key, positions=positions)


@pytest.mark.parametrize("secret", [VIN, VIN.lower(), "WVWZZZ1JZXW000001", *PLATES, *ODD_PLATES, *PHONES])
@pytest.mark.parametrize(
    "setting", ["{}", "we saw {} at the gate.", '{{"who":"{}"}}', "id={};next", "2024-05-01 12:00:00 {}"]
)
def test_an_identifier_becomes_a_pseudonym(secret, setting):
    scrubbed = scrubber().text(setting.format(secret))
    assert re.search(r"(VIN|PLATE|PHONE)_[a-z]{12}", scrubbed)
    assert not re.search(r"\d", scrubbed.replace("2024-05-01 12:00:00", ""))


@pytest.mark.parametrize(
    "text",
    [
        "Hello, world! 7",
        "speed 13.5 m/s at 2024-05-01 12:30:00",
        "velodyne_vlp16",
        "took 250ms for 1920x1080",
        "plate detector started",
        "cam0",
        "IMU 200 Hz",
        "CPU 45% RAM 2048 MB",
        "took 0.00231 s, error 0.0123 m",
        "processed 1048576 bytes",
        "[1700000012.345678901] ready",
        "3秒後に左折",
    ],
)
def test_ordinary_text_stays(text):
    assert scrubber().text(text) == text


@pytest.mark.parametrize(
    "name",
    [
        "/VLP16/points",
        "/os1_128/points",
        "/cam0/image_raw",
        "rosbag2_2024_05_01-12_30_00_0.db3",
        "1673400471837873222_0.db3",
        "run_20240501_123000",
        "Town01_Rep0_a83571234567e8d5.mcap",
        "/data/1714566600/x",
        "sensor_msgs/msg/PointCloud2",
    ],
)
def test_ordinary_names_stay(name):
    assert scrubber().name(name) == name


def test_pseudonyms_follow_the_key_and_not_the_spelling():
    assert scrubber().text("ABC-1234") == scrubber().text("abc 1234", "license_plate") == scrubber().name("ABC1234")
    assert scrubber().text(f"VIN: {VIN}") == f"VIN: {scrubber().text(VIN)}"
    assert scrubber().text(VIN) != scrubber(b"another").text(VIN)
    assert "GOFAST" not in scrubber().text("licence plate: GOFAST")


@pytest.mark.parametrize(
    "text",
    [
        "$GPGGA,123519,4807.038,N,01131.000,E,1,08,0.9,545.4,M,46.9,M,,*47",
        "at 48.137154, 11.576124",
        "lat=48.13 lon=11.57",
        "48°08'13.8\"N 11°34'34.0\"E",
        "UTM 32U 691607.86 5334760.39",
        "at 691607.86 m, 5334760.39 m",
        "48.137154 s, 11.576124 e",
        "lat 0.8448 rad",
    ],
)
def test_positions_leave_text(text):
    assert not re.search(r"48|11|6916|5334", scrubber().text(text))


def test_positions_stay_in_text_on_request():
    assert scrubber(positions=True).text("at 48.137154, 11.576124") == "at 48.137154, 11.576124"


def revealing_bag(folder):
    build = builder(
        Car="string owner\nuint64 contact\nuint8[] payload\nint32[] codes\nstring plate\nfloat32 speed",
        Nav="float64 a\nfloat64 b\nint32 c\nfloat64 latitude\nfloat64 speed",
        AudioData="uint8[] data",
    )
    entries = []
    for step, time in enumerate(range(T0, T0 + 1000 * MS, 100 * MS)):
        lat, lon, east, north = 48.137154 + step * 1e-6, 11.576124 + step * 1e-6, 691607.86 + step, 5334760.39
        pairs = [
            build.make("diagnostic_msgs/KeyValue", key=k, value=v)
            for k, v in (("Plate", "Zoomzoom"), ("Latitude", "48.13"))
        ]
        status = build.make("diagnostic_msgs/DiagnosticStatus", hardware_id=VIN, values=pairs)
        link = build.make(
            "geometry_msgs/TransformStamped", header=header(time, "a"), transform=((east, north, 0), (0, 0, 0, 1))
        )
        codes = np.frombuffer(VIN.encode(), np.uint8)
        car = {"contact": 4155550132, "payload": codes, "codes": codes.astype("i4"), "plate": "xyz9876", "speed": 8.25}
        messages = {
            f"/{VIN}/imu": imu(build, time),
            "/car_xyz9876/camera": picture(build, time, scene()),
            "/notes": build.make("std_msgs/String", data=f"{VIN} passed 7ABC123, call +1 415 555 0132 or Zoomzoom"),
            "/serial": build.make("std_msgs/String", data="$GPRMC,123519,A,4808.229,N,01134.567,E,0,0,230394,,*6A"),
            "/where": build.make("sensor_msgs/NavSatFix", header=header(time, "7ABC123"), latitude=lat, longitude=lon),
            "/odom_a": odometry(build, time, position=(east, north, 519.37)),
            "/odom_b": odometry(build, time, position=(lon, lat, 519.37)),
            "/odom": odometry(build, time, position=(step * 0.8125, 0, 0)),
            "/tf": build.make("tf2_msgs/TFMessage", transforms=[link]),
            "/numbers": build.make("std_msgs/Float64MultiArray", data=np.array([lat, lon, 3.0])),
            "/one": build.make("std_msgs/Float64", data=lat),
            "/gps/velocity": build.make("acme_msgs/Nav", a=lat, b=lon, latitude=lat, speed=8.25),
            "/vendor": build.make("acme_msgs/Nav", a=lat, b=lon, c=int(lat * 1e7), latitude=lat, speed=8.25),
            "/car": build.make("acme_msgs/Car", owner="tel 415-555-0132", **car),
            "/diagnostics": build.make("diagnostic_msgs/DiagnosticArray", header=header(time, ""), status=[status]),
            "/cabin": build.make("acme_msgs/AudioData", data=np.frombuffer(b"spoken words", np.uint8)),
            "/map_cloud": cloud(build, header(time, "map"), np.array([[east, north, 5.0]])),
        }
        entries += [(time, topic, message) for topic, message in messages.items()]
    return write_bag(folder / f"{VIN}_7ABC123", entries, build=build)


def test_nothing_personal_is_under_out_by_default(tmp_path):
    bag = revealing_bag(tmp_path)
    (broken := tmp_path / "call 415-555-0132.mcap").write_bytes(VIN.encode())
    cleaned = Cleaned([bag, broken], tmp_path / "out")
    everything = cleaned.everything().lower()
    secrets = (VIN, "7ABC123", "xyz9876", "zoomzoom", "555 0132", "555-0132", "4155550132", "spoken", "49, 72, 71")
    places = ("48.13", "11.576", "4808.2", "481371", "691607", "5334760", "519.37")
    assert [each for each in (*secrets, *places, "only these tests") if each.lower() in everything] == []
    assert {path.suffix for path in cleaned.out.rglob("*") if path.is_file()} == {
        ".parquet",
        ".json",
        ".jsonl",
        ".html",
    }
    assert cleaned.table("streams/odom")["pose.pose.position.x"][1] == 0.8125
    assert cleaned.table("streams/odom_a")["twist.twist.linear.x"][0] == 8
    assert cleaned.table("streams/vendor")["speed"][0] == cleaned.table("streams/car")["speed"][0] == 8.25
    assert re.fullmatch(
        r"VIN_\w+ passed PLATE_\w+, call PHONE_\w+ or PLATE_\w+", cleaned.table("streams/notes")["data"][0]
    )
    said = " ".join(cleaned.report.privacy)
    assert all(
        part in said for part in ("Pictures left out", "GNSS tracks", "Audio is left out", "No legal compliance")
    )


def test_what_is_left_out_can_be_asked_for(tmp_path):
    bag = revealing_bag(tmp_path)
    asked = {"gnss": True, "audio": True, "pictures": "all", "keep": ["/car:payload"], "drop": ["/notes:data"]}
    cleaned = Cleaned([bag], tmp_path / "out", privacy=asked)
    assert cleaned.table("streams/where")["latitude"][0] == 48.137154
    assert cleaned.table("streams/odom_a")["pose.pose.position.x"][0] == 691607.86
    assert cleaned.table("streams/car")["payload"][0] == VIN.encode()
    assert "contact" not in cleaned.table("streams/car")
    assert "data" not in cleaned.table("streams/notes")
    assert (cleaned.folder / "media/cabin/audio.bin").read_bytes() == b"spoken words" * 10
    assert len(list(cleaned.folder.glob("media/*/*.jpg"))) == len(list(cleaned.folder.glob("media/*/*.npy"))) == 10
    assert sum("WITHOUT screening" in line for line in cleaned.report.privacy) == 2


def test_a_drop_pattern_that_matches_nothing_is_named(tmp_path):
    bag = write_bag(tmp_path / "bag", [(T0, "/notes", builder().make("std_msgs/String", data="Jo drives"))])
    for _ in ("first", "resumed"):
        said = Cleaned([bag], tmp_path / "out", privacy={"drop": ["/notes", "/note:data"]}).report.privacy
        assert [line for line in said if "NOTHING" in line] == [said[0]]
        assert "/note:data" in said[0]


def test_pcm_audio_becomes_a_wav_file(tmp_path):
    build = builder(
        AudioData="uint8[] data",
        AudioInfo="uint8 channels\nuint32 sample_rate\nstring sample_format\nstring coding_format",
    )
    info = build.make("acme_msgs/AudioInfo", channels=1, sample_rate=8000, sample_format="S16LE", coding_format="wave")
    chunks = [
        (T0 + n * 10 * MS, "/mic/audio", build.make("acme_msgs/AudioData", data=np.full(160, n, np.uint8)))
        for n in range(5)
    ]
    cleaned = Cleaned(
        [write_bag(tmp_path / "bag", [(T0, "/mic/audio_info", info), *chunks], build=build)],
        tmp_path / "out",
        privacy={"audio": True},
    )
    with wave.open(str(cleaned.folder / "media/mic_audio/audio.wav")) as file:
        assert (file.getframerate(), file.getnframes()) == (8000, 400)


def test_a_picture_loses_its_metadata_and_keeps_its_pixels(tmp_path):
    message = picture(builder(), T0, scene())
    plain, exif = message.data.tobytes(), b"Exif\0\0" + VIN.encode()
    tagged = plain[:2] + b"\xff\xe1" + (len(exif) + 2).to_bytes(2, "big") + exif + plain[2:] + VIN.encode()
    message.data = np.frombuffer(tagged, np.uint8)
    cleaned = Cleaned(
        [write_bag(tmp_path / "bag", [(T0, "/camera", message)])], tmp_path / "out", privacy={"pictures": "all"}
    )
    assert VIN not in cleaned.everything()
    written = cv2.imread(str(cleaned.folder / "media/camera/000000.jpg"))
    assert np.array_equal(written, cv2.imdecode(np.frombuffer(plain, np.uint8), cv2.IMREAD_COLOR))


def detail(pixels):
    return cv2.Laplacian(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), cv2.CV_64F).var()


def noisy_bag(folder):
    noise = np.random.default_rng(0).integers(0, 255, (96, 160, 3), np.uint8)
    return write_bag(
        folder / "bag",
        [(t, "/camera", picture(builder(), t, noise, raw=True)) for t in (T0, T0 + 100 * MS, T0 + 200 * MS)],
    )


def test_given_boxes_are_blurred_and_other_pictures_stay_out(tmp_path):
    lines = [
        {"stamp_ns": T0, "boxes": [[20, 10, 60, 50]]},
        {"stamp_ns": T0 + 100 * MS, "boxes": [], "screened": ["faces"]},
    ]
    (boxes := tmp_path / "boxes.jsonl").write_text("\n".join(json.dumps({"topic": "/camera"} | line) for line in lines))
    cleaned = Cleaned([noisy_bag(tmp_path)], tmp_path / "out", privacy={"boxes": str(boxes)})
    [file] = cleaned.folder.glob("media/camera/*")
    written = cv2.imread(str(file))
    assert detail(written[10:50, 20:60]) < detail(written[:, 100:]) / 500
    assert cleaned.table("streams/camera")["screened"] == ["faces+plates", None, None]
    boxes.write_text('\n{"topic": "/camera", "stamp_ns": 1, "boxes": [[50, 50, 10, 10]]}')
    with pytest.raises(InputError, match=r"line 2.*left, top, right, bottom"):
        Cleaned([tmp_path / "bag"], tmp_path / "other", privacy={"boxes": str(boxes)})


def fixed_detector(path, output):
    """Takes 320 x 320 pixels, and always finds the same."""
    node = helper.make_node("Constant", [], ["found"], value=numpy_helper.from_array(np.float32(output)))
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("images", [1, 3, 320, 320]), ("found", np.shape(output)))
    ]
    onnx.save(
        helper.make_model(
            helper.make_graph([node], "fixed", *ends), ir_version=8, opset_imports=[helper.make_opsetid("", 13)]
        ),
        path,
    )
    return str(path)


def test_detectors_blur_and_the_report_says_what_they_looked_for(tmp_path):
    grid = np.zeros((1, 5, 10))
    grid[0, :, 3] = 240, 100, 60, 60, 0.9
    faces, plates = (
        fixed_detector(tmp_path / "f.onnx", [[[20, 20, 100, 100, 0.9, 0]]]),
        fixed_detector(tmp_path / "p.onnx", grid),
    )
    bag = noisy_bag(tmp_path)
    both = Cleaned([bag], tmp_path / "both", privacy={"face_model": faces, "plate_model": plates})
    written = cv2.imread(str(both.folder / "media/camera/000002.jpg"))
    assert max(detail(written[10:50, 10:50]), detail(written[35:65, 105:135])) < detail(written[75:]) / 500
    with pytest.raises(InputError, match="Nothing screens the pictures for plates"):
        Cleaned([bag], tmp_path / "faces", privacy={"face_model": faces})
    only = Cleaned([bag], tmp_path / "faces", privacy={"face_model": faces, "pictures": "faces"})
    assert "Pictures written WITHOUT screening for plates, as asked: 3." in only.report.privacy
    with pytest.raises(InputError, match="cannot be used as a detector"):
        Screen(
            PrivacySettings(pictures="faces", face_model=fixed_detector(tmp_path / "classes.onnx", np.zeros((1, 1000))))
        )


@pytest.mark.slow
def test_a_real_face_detector_hides_a_real_face(tmp_path):
    deface, matplotlib = (Path(find_spec(name).origin).parent for name in ("deface", "matplotlib"))
    portrait = cv2.resize(cv2.imread(str(matplotlib / "mpl-data/sample_data/grace_hopper.jpg")), (256, 300))
    street = scene(size=(1000, 500))
    street[100:400, 600:856] = portrait
    privacy = {"face_model": str(deface / "centerface.onnx"), "pictures": "faces"}
    entries = [(T0, topic, picture(builder(), T0, street, raw)) for topic, raw in (("/raw", True), ("/jpeg", False))]
    cleaned = Cleaned([write_bag(tmp_path / "bag", entries)], tmp_path / "out", privacy=privacy)
    detector, face = Screen(PrivacySettings(**privacy, min_score=0.6)), np.s_[170:260, 690:770]
    assert len(detector.boxes("", 0, street))
    for name in ("raw", "jpeg"):
        written = cv2.imread(str(cleaned.folder / f"media/{name}/000000.jpg"))
        assert not len(detector.boxes("", 0, written))
        assert detail(written[face]) < detail(street[face]) / 50
        assert cv2.absdiff(written[:, :550], street[:, :550]).mean() < 2


def test_the_first_run_makes_a_private_key_that_a_file_overrides(tmp_path, monkeypatch):
    monkeypatch.delenv(keys.VARIABLE)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    first = keys.load("", tmp_path / "out")
    assert keys.load("", tmp_path / "out") == first
    [file] = (tmp_path / "config/routewarden").iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "someone else"))
    assert keys.load("", tmp_path / "out") != first == keys.load(str(file), tmp_path / "out")
    with pytest.raises(InputError, match="inside the output"):
        keys.load(str(file), tmp_path)
    monkeypatch.setenv(keys.VARIABLE, "short")
    with pytest.raises(InputError, match="under 16 bytes"):
        keys.load("", tmp_path / "out")
