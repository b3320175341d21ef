"""Reads names word by word: whether they are safe to write, and what the name of a frame says about it."""

import re
from collections.abc import Iterator
from functools import lru_cache
from importlib.resources import files

_WORDS_FILE = files(__package__).joinpath("words.txt")
_LISTED_WORDS = re.sub("#.*", "", _WORDS_FILE.read_text()).split()
_MIN_PLURAL_LETTERS = 4  # with an s, a shorter word is too often a name, such as Ross
KNOWN_WORDS = frozenset([*_LISTED_WORDS, *(f"{word}s" for word in _LISTED_WORDS if len(word) >= _MIN_PLURAL_LETTERS)])
_DATE = re.compile(r"(?<!\d)20\d\d([_-]?)[01]\d\1[0-3]\d(?:[T_-][0-2]\d([_-]?)[0-5]\d\2[0-5]\d)?(?!\d)")
_LIDAR_WORDS = """
    lidar lidars laser velodyne vlp vls hdl ouster os livox rslidar robosense hesai pandar luminar innoviz cepton ibeo
    lms hokuyo rplidar
"""
_BODY_WORDS = f"base body chassis ego vehicle sensor camera cam radar imu {_LIDAR_WORDS}"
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
    if part in KNOWN_WORDS:
        return 0
    part = _DATE.sub("_", part, count=1)
    if len(part) > _MAX_PART_LENGTH or not re.fullmatch(r"[A-Za-z0-9_; -]*", part):
        return None
    others = [word for word in words_of(part).split() if word not in KNOWN_WORDS]
    return len(others) + sum(map(str.isdigit, part)) if all(len(word) == 1 for word in others) else None


def parts_of(name: str) -> Iterator[tuple[str, bool]]:
    """The parts of a name and the separators between them, each with whether it is safe to write.

    A part with one unknown word is unsafe as a whole, since `max_mustermann` must not become `max_...`.
    """
    remaining = _MAX_LOOSE + 1
    for place, part in enumerate(_SEPARATOR.split(name)):
        loose = 0 if place % 2 else _loose_characters(part)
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
    return has_word(name, _LIDAR_WORDS)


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
