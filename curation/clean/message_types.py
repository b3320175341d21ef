"""Finds the definition of a topic's type, and tells what kind of sensor is behind it."""

import re
from functools import lru_cache
from pathlib import Path

from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from curation.clean.containers import BagError, Channel
from curation.clean.results import Kind
from routestore.errors import InputError

_KINDS: dict[str, Kind] = {
    "sensor_msgs/msg/Image": "camera",
    "sensor_msgs/msg/CompressedImage": "camera",
    "sensor_msgs/msg/PointCloud2": "lidar",
    "sensor_msgs/msg/LaserScan": "lidar",
    "sensor_msgs/msg/Imu": "imu",
    "sensor_msgs/msg/NavSatFix": "gnss",
    "gps_msgs/msg/GPSFix": "gnss",
    "gps_common/msg/GPSFix": "gnss",
    "nav_msgs/msg/Odometry": "odometry",
}
_IDL_HEADING = re.compile(r"^={80}\nIDL: .*\n", re.MULTILINE)


def kind_of(channel: Channel) -> Kind:
    return _KINDS.get(
        channel.type, "audio" if re.search("audio(?!info)", channel.type.split("/")[-1].lower()) else "signal"
    )


@lru_cache(maxsize=4)
def standard_types(definitions: str) -> Typestore:
    """Those of ROS 2 Humble, the last release whose bags embed none, and those in the folder `definitions`."""
    store = get_typestore(Stores.ROS2_HUMBLE)
    if definitions and not Path(definitions).is_dir():
        raise InputError(f"clean.definitions: {definitions} is no folder. Name one that holds PACKAGE/msg/TYPE.msg.")
    for path in sorted(Path(definitions).glob("**/msg/*.msg")) if definitions else ():
        name = f"{path.parents[1].name}/msg/{path.stem}"
        try:
            if name not in store.fielddefs:
                store.register(get_types_from_msg(path.read_text("utf-8-sig"), name))
        except Exception as error:
            raise InputError(f"{path} is no message definition: {str(error)[:200]}. Mend or remove it.") from error
    return store


@lru_cache(maxsize=512)
def _embedded(name: str, definition: str) -> Typestore:
    """A store for each type, so that one bad or conflicting definition costs one topic."""
    store = get_typestore(Stores.EMPTY)
    if _IDL_HEADING.match(definition) or re.search(r"^\s*module \w+\s*\{", definition, re.MULTILINE):
        parts = [get_types_from_idl(part) for part in _IDL_HEADING.split(definition) if part]
        store.register({key: value for part in parts for key, value in part.items()})
    else:
        store.register(get_types_from_msg(definition, name))
    return store


def store_for(channel: Channel, definitions: str) -> Typestore:
    if channel.encoding not in ("cdr", "ros1"):
        raise BagError("its messages are serialised neither as CDR nor for ROS 1")
    embedded = bool(channel.definition.strip())
    standard = None if embedded else standard_types(definitions)
    try:
        store = standard or _embedded(channel.type, channel.definition)
        store.get_msgdef(channel.type)
    except Exception as error:
        cause = "its definition in the bag cannot be used" if embedded else "the bag does not embed its definition"
        remedy = "" if embedded else " Give its .msg file in clean.definitions."
        raise BagError(
            f"unknown type {channel.type}: {cause}. Its messages are counted and not written.{remedy}"
        ) from error
    return store
