"""Finds the decoder for a channel. Protobuf and JSON messages get the same shape as those of ROS."""

import base64
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import msgspec
import pyarrow as pa

from curation.clean.columns import MAX_DEPTH, Decoder, Field
from curation.clean.reading import ros_types
from curation.clean.reading.channels import BagError, Channel, Payload

OTHER_KEYS = "json"  # the column for what a JSON message's schema does not describe
# By FieldDescriptor.cpp_type. 8 is an enum.
_PROTOBUF_TYPES = dict(enumerate(("int32", "int64", "uint32", "uint64", "float64", "float32", "bool", "int32"), 1))
_PROTOBUF_TIMES = ("google.protobuf.Timestamp", "google.protobuf.Duration")
_JSON_TYPES = {"number": pa.float64(), "integer": pa.int64(), "boolean": pa.bool_(), "string": pa.string()}


def _protobuf_time(time: Any) -> int | None:
    """None for one that 64 bits cannot hold, as when milliseconds were given for seconds."""
    time_ns = int(time.seconds * 10**9 + time.nanos)
    return time_ns if abs(time_ns) < 2**63 else None


def _protobuf_fields(descriptor: Any, outer: tuple[Any, ...] = ()) -> list[Field]:
    found, outer = [], (*outer, descriptor)
    for field in descriptor.fields:
        name, many, inner = field.name, field.is_repeated, field.message_type
        if inner is None:
            kind = "large_binary" if field.type == field.TYPE_BYTES else _PROTOBUF_TYPES.get(field.cpp_type, "string")
            found.append(Field(name, pa.type_for_alias(kind), many))
        elif inner.full_name in _PROTOBUF_TIMES:
            found.append(Field(name, pa.int64(), many, convert=_protobuf_time))
        elif inner.GetOptions().map_entry:
            found.append(Field(name, pa.string(), convert=lambda pairs: str(dict(sorted(pairs.items())))))
        elif inner in outer:  # a type that holds itself has no fixed columns
            found.append(Field(name, pa.string(), many, convert=str))
        else:
            found.append(Field(name, None, many, inner=partial(_protobuf_fields, inner, outer)))
    return found


def _protobuf(channel: Channel) -> Decoder:
    from mcap.records import Schema
    from mcap_protobuf.decoder import DecoderFactory

    schema = Schema(id=1, data=channel.definition, encoding="protobuf", name=channel.type)
    parse: Any = DecoderFactory().decoder_for("protobuf", schema)
    return Decoder(lambda data: parse(bytes(data)), _protobuf_fields(parse(b"").DESCRIPTOR))


def _json_fields(schema: Any, depth: int = 0) -> list[Field]:
    found = []
    for name, about in schema.get("properties", {}).items() if depth < MAX_DEPTH else ():
        many = isinstance(about, dict) and about.get("type") == "array"
        item = about.get("items") if many else about
        if not isinstance(item, dict) or "." in name or name.startswith("__") or name == OTHER_KEYS:
            continue
        kinds = item.get("type") if isinstance(item.get("type"), list) else [item.get("type")]
        kind = next((each for each in kinds if each != "null"), None)  # type: ignore[union-attr]
        if item.get("properties", {}).keys() == {"sec", "nsec"}:
            found.append(Field(name, pa.timestamp("ns"), many))
        elif inner := _json_fields(item, depth + 1):
            found.append(Field(name, None, many, inner=inner.copy))
        elif item.get("contentEncoding") == "base64":
            found.append(Field(name, pa.large_binary(), many))
        elif kind in _JSON_TYPES:
            found.append(Field(name, _JSON_TYPES[kind], many))
    return found


def _json_value(value: Any, field: Field, rest: dict[str, Any], path: str) -> Any:
    """Raises ValueError, TypeError or LookupError if the value is not what the schema says."""
    if field.inner:
        return _json_object(msgspec.convert(value, dict), field.inner(), rest, f"{path}.")
    if field.type == pa.large_binary():
        return base64.b64decode(value)
    if pa.types.is_timestamp(field.type):
        value = value["sec"] * 10**9 + value["nsec"]
    elif field.type != pa.int64():
        return msgspec.convert(value, {pa.float64(): float, pa.bool_(): bool, pa.string(): str}[field.type])
    if isinstance(value, bool) or not -(2**63) <= value < 2**63 or value != int(value):
        raise ValueError("no integer of 64 bits")
    return int(value)


def _json_object(values: dict[str, Any], fields: Sequence[Field], rest: dict[str, Any], prefix: str = "") -> Any:
    """What the schema does not describe goes to `rest`, by its path. What the message lacks is None."""
    found = {}
    for field in fields:
        value, path = values.pop(field.name, None), prefix + field.name
        found[field.name] = [] if field.many else _json_object({}, field.inner(), rest) if field.inner else None
        try:
            if value is not None and field.many:
                items = enumerate(msgspec.convert(value, list))
                found[field.name] = [_json_value(item, field, rest, f"{path}.{index}") for index, item in items]
            elif value is not None:
                found[field.name] = _json_value(value, field, rest, path)
        except (ValueError, TypeError, LookupError):
            rest[path] = value
    rest.update({prefix + key: value for key, value in values.items()})
    return SimpleNamespace(**found)


def _json(channel: Channel) -> Decoder:
    fields = _json_fields(msgspec.json.decode(channel.definition.strip() or b"{}"))

    def decode(data: Payload) -> Any:
        value, rest = msgspec.json.decode(data), dict[str, Any]()
        described = isinstance(value, dict)
        message = _json_object(value if described else {}, fields, rest)
        left = (rest or None) if described else value
        setattr(message, OTHER_KEYS, None if left is None else msgspec.json.encode(left).decode())
        return message

    return Decoder(decode, [*fields, Field(OTHER_KEYS, pa.string())])


_DECODERS: dict[str, Callable[[Channel], Decoder]] = {"protobuf": _protobuf, "json": _json}


def decoder_for(channel: Channel, definitions: str) -> Decoder:
    if channel.encoding in ("cdr", "ros1"):
        return ros_types.decoder(channel, definitions)
    if channel.encoding not in _DECODERS:
        raise BagError("its messages are not CDR, ROS 1, protobuf or JSON")
    try:
        return _DECODERS[channel.encoding](channel)
    except Exception as error:  # protobuf's errors have no other base in common
        raise BagError("its schema in the bag cannot be used") from error
