"""Reads names word by word: whether they are safe to write, and what the name of a frame says about it."""

import re
from collections.abc import Iterator
from functools import lru_cache
from importlib.resources import files

_WORDS_FILE = files(__package__).joinpath("words.txt")
_LISTED_WORDS = re.sub("#.*", "", _WORDS_FILE.read_text()).split()
_MIN_STEM_LETTERS = 4  # the forms of a shorter word are too often names, such as Ross
_STEMS = [word for word in _LISTED_WORDS if len(word) >= _MIN_STEM_LETTERS]
_KNOWN_WORDS = {*_LISTED_WORDS, *(form.format(word) for word in _STEMS for form in ("{}s", "{}less", "un{}"))}
_PHRASES = re.compile("|".join(rf"\b{word.replace('_', ' ')}\b" for word in _LISTED_WORDS if "_" in word))
_DATE = re.compile(r"(?<!\d)20\d\d([_-]?)[01]\d\1[0-3]\d(?:[T_-][0-2]\d([_-]?)[0-5]\d\2[0-5]\d)?(?!\d)")
_LIDAR_WORDS = """
    laser velodyne velo vlp vls hdl ouster os livox robosense hesai pandar luminar innoviz cepton ibeo lms hokuyo aeva
    innovusion seyond blickfeld quanergy
"""
_MAX_LOOSE = 5  # digits and single letters in a part, as in `os1_128` or `lidar_a`. A name may have one more
_MAX_PART_LENGTH = 100
_SEPARATOR = re.compile(r"([/:]|(?<!\d)\.|\.(?!\d))")  # but no decimal point


@lru_cache(maxsize=4096)
def words_of(name: str) -> str:
    """`gpsFix/Lat_deg` becomes `gps fix lat deg`."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


@lru_cache(maxsize=4096)
def has_word(name: str, words: str) -> bool:
    """`words` are separated by spaces."""
    return not set(words_of(name).split()).isdisjoint(words.split())


def _loose_characters(part: str) -> int | None:
    """How many digits and single letters it has beside a date. None unless all the rest is known words."""
    part = _DATE.sub("_", part, count=1)
    if len(part) > _MAX_PART_LENGTH or not re.fullmatch(r"[A-Za-z0-9_; -]*", part):
        return None
    words, digits = _PHRASES.sub("", words_of(part)).split(), sum(map(str.isdigit, part))
    if any(len(word) > 1 and word not in _KNOWN_WORDS for word in words):
        return None
    short = 2 if digits > 2 else 1  # many words of two letters also fit a plate, as in `M-AX 1234`
    return digits + sum(len(word) <= short for word in words)


def parts_of(name: str) -> Iterator[tuple[str, bool]]:
    """The parts of a name and the separators between them, each with whether it is safe to write.

    A part with one unknown word is unsafe as a whole, since `max_mustermann` must not become `max_...`.
    """
    remaining = _MAX_LOOSE + 1
    for place, part in enumerate(_SEPARATOR.split(name)):
        simulator = place == 2 and name.startswith("/carla/")  # anywhere else, Carla may be a person
        loose = 0 if place % 2 or simulator else _loose_characters(part)
        if loose is None or loose > min(remaining, _MAX_LOOSE):
            yield part, False
        else:
            remaining -= loose
            yield part, True


def is_plain(name: str) -> bool:
    return all(safe for _, safe in parts_of(name))


def is_camera(name: str) -> bool:
    return has_word(name, "camera cam optical depth stereo rgbd tof zed realsense kinect")


def is_lidar(name: str) -> bool:
    return bool(re.search(r"lidars?\b", words_of(name))) or has_word(name, _LIDAR_WORDS)


def _names_vehicle_part(frame: str) -> bool:
    return has_word(frame, "base body chassis ego vehicle sensor camera cam radar imu") or is_lidar(frame)


def is_earth_frame(frame: str) -> bool:
    return has_word(frame, "earth ecef utm wgs mgrs lla llh geo geodetic geocentric epsg itrf etrs")


def is_world_frame(frame: str) -> bool:
    """Whether the frame stands still while the vehicle moves. `enu` does, and `imu_enu` does not."""
    alone = has_word(frame, "enu ned origin global") and not _names_vehicle_part(frame)
    return alone or has_word(frame, "map odom odometry world init") or is_earth_frame(frame)


def is_body_frame(frame: str) -> bool:
    return _names_vehicle_part(frame) and not is_world_frame(frame)


def is_about_earth(name: str) -> bool:
    """For a topic, a type or a frame."""
    words = "gnss gps navsat sat nmea rtk fix ublox ubx novatel septentrio geographic lat lon latitude longitude"
    return has_word(name, words) or is_earth_frame(name)
