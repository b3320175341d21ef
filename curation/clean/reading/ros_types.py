"""Decodes ROS 1 and ROS 2 messages, by the definition in the bag or else a standard one."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import zstandard
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from curation.clean.columns import Decoder, Field
from curation.clean.reading.channels import MAX_CHUNK_BYTES, BagError, Channel, Payload
from curation.clean.reading.reader import ZSTD_MAGIC
from routestore.errors import InputError

_IDL_HEADING = re.compile(r"^={80}\nIDL: .*\n", re.MULTILINE)
_BYTES = {"uint8", "int8", "byte", "char", "octet"}
_ALIASES = {"byte": "int16", "char": "uint8", "octet": "uint8", "float128": "float64", "wstring": "string"}
_TIMES = ("builtin_interfaces/msg/Time", "builtin_interfaces/msg/Duration")
# Bags from before ROS 2 Iron embed no definitions, and these are not part of ROS itself.
_DRIVERS = {
    "velodyne_msgs/msg/VelodynePacket": "builtin_interfaces/Time stamp\nuint8[1206] data",
    "velodyne_msgs/msg/VelodyneScan": "std_msgs/Header header\nVelodynePacket[] packets",
    "can_msgs/msg/Frame": "std_msgs/Header header\nuint32 id\nbool is_rtr\nbool is_extended\nbool is_error\n"
    "uint8 dlc\nuint8[8] data",
}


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
            raise InputError(f"{path} is no message definition: {str(error)[:200]}. Correct or remove it.") from error
    for name, text in _DRIVERS.items():
        if name not in store.fielddefs:
            store.register(get_types_from_msg(text, name))
    return store


def _item(node: Nodetype, detail: Any) -> tuple[Nodetype, Any]:
    return tuple(detail[0]) if node in (Nodetype.ARRAY, Nodetype.SEQUENCE) else (node, detail)


@lru_cache(maxsize=512)
def _embedded(name: str, definition: bytes, definitions: str) -> Typestore:
    """A store for each type, so that one bad or conflicting definition costs one topic."""
    store, text = get_typestore(Stores.EMPTY), definition.decode(errors="replace")
    if _IDL_HEADING.match(text) or re.search(r"^\s*module \w+\s*\{", text, re.MULTILINE):
        parts = [get_types_from_idl(part) for part in _IDL_HEADING.split(text) if part]
        types = {key: value for part in parts for key, value in part.items()}
    else:
        types = get_types_from_msg(text, name)
    waiting = list(types)
    while waiting:  # some writers leave out the standard types that a definition uses
        for _, field in types[waiting.pop()][1]:
            node, inner = _item(*field)
            if node == Nodetype.NAME and inner not in types:
                types[inner] = standard_types(definitions).fielddefs[inner]
                waiting.append(inner)
    store.register(types)
    return store


def _nanoseconds(time: Any) -> int:
    return int(time.sec * 10**9 + time.nanosec)


def _fields(store: Typestore, name: str) -> list[Field]:
    found = []
    for field, description in store.get_msgdef(name).fields:
        node, inner = _item(*description)
        many = node != description[0]
        if node == Nodetype.NAME and inner in _TIMES:
            found.append(Field(field, pa.int64(), many, convert=_nanoseconds))
        elif node == Nodetype.NAME:
            found.append(Field(field, None, many, inner=lambda inner=inner: _fields(store, inner)))  # type: ignore[misc]
        elif many and inner[0] in _BYTES:
            found.append(Field(field, pa.large_binary(), convert=bytes))
        elif field != "structure_needs_at_least_one_member":
            fixed = description[0] == Nodetype.ARRAY and inner[0] != "string"
            kind = pa.type_for_alias(_ALIASES.get(inner[0], inner[0]))
            found.append(Field(field, kind, many, int(description[1][1]) if fixed else 0))
    return found


def decoder(channel: Channel, definitions: str) -> Decoder:
    name, embedded = channel.type, bool(channel.definition.strip())
    try:
        store = _embedded(name, channel.definition, definitions) if embedded else standard_types(definitions)
        fields = _fields(store, name)
    except Exception as error:
        if embedded:
            raise BagError("its definition in the bag cannot be used") from error
        raise BagError("the bag does not embed its definition. Give its .msg file in clean.definitions") from error

    def from_cdr(data: Payload) -> Any:
        if data[0] and data[:4] == ZSTD_MAGIC:  # rosbag2 can compress each message. CDR itself starts with 0
            data = zstandard.decompress(data, MAX_CHUNK_BYTES)
        return store.deserialize_cdr(memoryview(data), name)

    def from_ros1(data: Payload) -> Any:
        return store.deserialize_ros1(memoryview(data), name)

    return Decoder(from_ros1 if channel.encoding == "ros1" else from_cdr, fields)
