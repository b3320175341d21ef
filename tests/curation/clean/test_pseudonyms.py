import json
import re
import stat

import pytest
from rosbags.typesys import Stores, get_typestore

from curation.clean.privacy import keys
from curation.clean.privacy.pseudonyms import Pseudonymiser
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


def pseudonymiser(key=b"one key", positions=False):
    return Pseudonymiser(key, positions=positions)


@pytest.mark.parametrize(
    "setting", ["{}", "we saw {} at the gate.", '{{"who":"{}"}}', "id={};next", "2024-05-01 12:00:00 {}"]
)
def test_an_identifier_becomes_a_pseudonym(setting):
    for secret in (
        VIN,
        VIN.lower(),
        "WVWZZZ1JZXW000001",
        "jo.2@example.com",
        "jo%40example.com",
        *PLATES,
        *ODD_PLATES,
        *PHONES,
    ):
        scrubbed = pseudonymiser().text(setting.format(secret))
        assert re.search(r"(VIN|PLATE|PHONE|EMAIL)_[a-z]{12}", scrubbed), secret
        assert not re.search(r"\d|example", scrubbed.replace("2024-05-01 12:00:00", "")), secret


def test_ordinary_text_stays():
    for text in [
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
    ]:
        assert pseudonymiser().text(text) == text


def test_ordinary_names_stay():
    for name in [
        "/VLP16/points",
        "/os1_128/points",
        "/cam0/image_raw",
        "/run_20240501_123000/imu",
        "sensor_msgs/msg/PointCloud2",
    ]:
        assert pseudonymiser().name(name) == name


def test_pseudonyms_follow_the_key_and_not_the_spelling():
    assert (
        pseudonymiser().text("ABC-1234")
        == pseudonymiser().text("abc 1234", "license_plate")
        == pseudonymiser().kept_name("ABC1234")
    )
    assert pseudonymiser().text(f"VIN: {VIN}") == f"VIN: {pseudonymiser().text(VIN)}"
    assert pseudonymiser().text(VIN) != pseudonymiser(b"another").text(VIN)
    assert "GOFAST" not in pseudonymiser().text("licence plate: GOFAST")


def test_positions_leave_text():
    for text in [
        "$GPGGA,123519,4807.038,N,01131.000,E,1,08,0.9,545.4,M,46.9,M,,*47",
        "at 48.137154, 11.576124",
        "lat=48.13 lon=11.57",
        "48°08'13.8\"N 11°34'34.0\"E",
        "UTM 32U 691607.86 5334760.39",
        "at 691607.86 m, 5334760.39 m",
        "48.137154 s, 11.576124 e",
        "lat 0.8448 rad",
    ]:
        assert not re.search(r"48|11|6916|5334", pseudonymiser().text(text))


def test_positions_stay_in_text_on_request():
    assert pseudonymiser(positions=True).text("at 48.137154, 11.576124") == "at 48.137154, 11.576124"


def test_json_keeps_its_numbers_and_loses_its_identifiers():
    given = {
        "angles": [16.6110001, -0.00123456],
        "count": 12345678,
        "owner": {"vin": VIN, "contact": 4155550132},
        "lat": 48.1,
    }
    found = json.loads(pseudonymiser().text(json.dumps(given)))
    assert (found["angles"], found["count"], found["lat"]) == (given["angles"], 12345678, "[position]")
    assert [value[:-12] for value in found["owner"].values()] == ["VIN_", "PHONE_"]


def test_only_names_of_known_words_are_plain():
    for name in (
        "base_link",
        "/velodyne_top",
        "os1_128",
        "camera_front_optical",
        "rgb8; jpeg compressed bgr8",
        "32FC1",
        "",
    ):
        assert pseudonymiser().name(name) == name
    for name in ("erika_lidar", "Ross", "lidar_4155550132", "48.13", "B-MW 1234", "лидар", "a@b", "e_r_i_k_a_m"):
        assert re.fullmatch("name_[a-z]{12}", pseudonymiser().name(name))


def test_only_the_unknown_parts_of_a_name_become_pseudonyms():
    for name, shape in {
        "/erika/imu/data": "/*/imu/data",
        "/max_mustermann/odom": "/*/odom",
        "mustermann_msgs/msg/ErikaState": "*/msg/*",
        "driver.erikaMustermann.speed": "driver.*.speed",
        "/car/415/555/0132": "/car/415/555/*",
        "/48.137/11.576": "/*/*",
    }.items():
        assert re.sub("name_[a-z]{12}", "*", pseudonymiser().name(name)) == shape


def test_the_standard_types_and_their_fields_keep_their_names():
    for store in (Stores.ROS1_NOETIC, Stores.ROS2_HUMBLE):
        for kind, (_, fields) in get_typestore(store).fielddefs.items():
            names = {kind, *(field for field, _ in fields)} - {"max"}  # alone, it may be a person
            assert [name for name in names if pseudonymiser().name(name) != name] == []


DRIVER_NAMES = """
    /velodyne_nodelet_manager/bond /os1_cloud_node/imu /ouster/nearir_image /d435i/color/image_raw/theora
    camera_bottom_screw_frame /zedx/zed_node/left/image_rect_gray /zed2i/zed_node/atm_press /oakd/rgb/preview
    /sensing/imu/tamagawa/imu_raw /sensing/lidar/top/pointcloud_raw_ex tier4_vehicle_msgs/msg/ActuationStatusStamped
    /RADAR_BACK_LEFT /kitti/velo/pointcloud camera_gray_left kitti_2011_09_26_drive_0002_synced.bag inertial_link
    user_rail_link /imu_um7/data /diagnostics_agg /vehicle/ulc_report dbw_fca_msgs/msg/SteeringReport /ydlidar/scan
    /ti_mmwave/radar_scan_pcl /bno055/imu /move_base/cmd_vel /lio_sam/mapping/odometry /cmd_vel_unstamped
    /carla/ego_vehicle/odometry carla_msgs/msg/CarlaEgoVehicleStatus max_range angle_max /scan_unfiltered
"""


def test_the_names_of_common_drivers_stay():
    assert [name for name in DRIVER_NAMES.split() if pseudonymiser().name(name) != name] == []


def test_a_first_name_or_a_plate_is_not_taken_for_the_words_that_it_resembles():
    for name in ("/max/odom", "max_car", "/driver/carla", "Carla", "carla_drive", "sam_imu", "M-AX 1234", "b_rs_123_e"):
        assert not re.search("max|carla|sam_|123", pseudonymiser().name(name).lower()), name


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
