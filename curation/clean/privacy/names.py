"""Reads the names of frames, topics and files word by word."""

import re
from functools import lru_cache

# A name that a bag or its owner chose is written only if it is made of these words, which say nothing about anyone.
_VOCABULARY = """
    front rear back left right top bottom center centre middle mid side upper lower roof corner main aux near far long
    short wide narrow tele up down inner outer fl fr rl rr lf rf base link footprint frame body chassis axle wheel
    steering joint hinge suspension bumper mount plate rack kit ego hero vehicle car truck van robot lead target object
    map odom odometry world earth utm ecef enu ned local global origin init combined filtered ground truth reference
    sensor sensors camera cam optical stereo mono color colour rgb depth ir infra thermal fisheye semantic rect aligned
    lidar laser scan scanner cloud points radar sonar ultrasonic imu gyro accel mag gps gnss ins antenna can mic shifted
    velodyne vlp vls hdl ouster os hesai pandar xt qt livox robosense rslidar luminar sick zed realsense xsens novatel
    image video raw compressed jpeg jpg png tiff hevc bgr rgba bgra bayer rggb bggr gbrg grbg yuv yuy yuyv uyvy nv uc sc
    fc av vp nvenc libx plumb bob rational polynomial equidistant kannala brandt pinhole wave mp le be
    bag rosbag ros mcap db sqlite active zstd lz bz cdr json protobuf profile channel type name schema schemaless chunk
    chunked unchunked summary index empty no with without plus and drive run trip route log logs record recording
    session test data sample example demo part split copy backup new old day night morning evening dusk dawn rain snow
    fog highway city urban rural parking town sim calibration
"""
KNOWN_WORDS = frozenset(_VOCABULARY.split())
_DATE = re.compile(r"(?<!\d)20\d\d([_-]?)[01]\d\1[0-3]\d(?:[T_-][0-2]\d([_-]?)[0-5]\d\2[0-5]\d)?(?!\d)")
_BODY_WORDS = "base body chassis ego vehicle sensor camera cam lidar laser velodyne livox rslidar hesai radar imu"
_MAX_LOOSE = 5  # digits and single letters, as in `os1_128` or `lidar_a`


@lru_cache(maxsize=4096)
def words_of(name: str) -> str:
    """`gpsFix/Lat_deg` becomes `gps fix lat deg`."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


@lru_cache(maxsize=4096)
def has_word(name: str, words: str) -> bool:
    """`words` are separated by spaces."""
    return not set(words_of(name).split()).isdisjoint(words.split())


def is_plain(name: str, known: frozenset[str] = KNOWN_WORDS) -> bool:
    """Whether it consists of known words, a date, and at most a few digits or single letters."""
    name = _DATE.sub("_", name, count=1)
    if not re.fullmatch(r"[A-Za-z0-9_./; -]{0,100}", name) or re.search(r"\d\.\d", name):
        return False
    others = [word for word in words_of(name).split() if word not in known]
    return all(len(word) == 1 for word in others) and len(others) + sum(map(str.isdigit, name)) <= _MAX_LOOSE


def is_earth_frame(frame: str) -> bool:
    return has_word(frame, "earth ecef utm wgs mgrs lla llh geo geodetic geocentric epsg itrf etrs")


def is_world_frame(frame: str) -> bool:
    """Whether the frame stands still while the vehicle moves. `enu` does, and `imu_enu` does not."""
    alone = has_word(frame, "enu ned origin global") and not has_word(frame, _BODY_WORDS)
    return alone or has_word(frame, "map odom odometry world init") or is_earth_frame(frame)


def is_body_frame(frame: str) -> bool:
    return has_word(frame, _BODY_WORDS) and not is_world_frame(frame)


def is_about_earth(name: str) -> bool:
    """For a topic, a type or a frame."""
    words = "gnss gps navsat sat nmea rtk fix ublox ubx novatel septentrio geographic lat lon latitude longitude"
    return has_word(name, words) or is_earth_frame(name)
