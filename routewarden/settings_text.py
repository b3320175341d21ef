"""Reads settings as users give them: in a TOML file, as KEY=VALUE, or from Python. Refuses what does not fit."""

import difflib
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli
from msgspec import inspect

from routestore import files, formats
from routestore.errors import InputError
from routestore.settings import SettingsTable

FORMAT = 1
MAX_MIB = 4
COMMANDS = ("on_event", "server.command", "collector.command")
FIRST_WORKDIR = "workdir, unless it is set"

Flat = dict[str, Any]  # by dotted key
S = TypeVar("S", bound=SettingsTable)


def _members(struct: inspect.Type, prefix: str) -> Iterator[tuple[str, inspect.Metadata]]:
    assert isinstance(struct, inspect.StructType)
    for member in struct.fields:
        if isinstance(member.type, inspect.Metadata):
            yield prefix + member.name, member.type
        else:
            yield from _members(member.type, f"{prefix}{member.name}.")


@cache
def fields(kind: type[SettingsTable]) -> dict[str, inspect.Metadata]:
    """Every setting's type and description, by dotted key."""
    return dict(_members(inspect.type_info(kind), ""))


def _flatten(tables: Mapping[str, Any], defaults: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tables.items():
        default = getattr(defaults, key, None)
        if isinstance(value, dict) and isinstance(default, msgspec.Struct):
            yield from _flatten(value, default, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def flat(settings: SettingsTable) -> Flat:
    return dict(_flatten(msgspec.json.decode(msgspec.json.encode(settings)), settings))


def build(kind: type[S], values: Flat) -> S:
    tables: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        table = tables
        for section in sections:
            table = table.setdefault(section, {})
        table[name] = value
    try:
        return msgspec.convert(tables, kind)
    except msgspec.ValidationError as error:  # each is fine alone, and a table's own check refuses them together
        raise InputError(f"The settings do not go together: {error}.") from None


def _absolute(value: Any, pattern: str, base: Path) -> Any:
    if isinstance(value, list):
        return [_absolute(part, pattern, base) for part in value]
    if re.search(pattern, value):  # links stay: a virtual environment's python is one
        return os.path.abspath(base / os.path.expanduser(value))
    return value


def _type_of(kind: type[SettingsTable], key: str) -> Any:
    found: Any = kind
    for name in key.split("."):
        found = next(field.type for field in msgspec.structs.fields(found) if field.name == name)
    return found


def _choices(type_: inspect.Type, error_text: str) -> Sequence[object]:
    """The values or keys that are allowed at the place that msgspec complains of, such as `$[0].sky`."""
    names = re.findall(r"\.(\w+)", error_text.partition(" - at `")[2])
    while True:
        match type_:
            case inspect.Metadata(type=inner) | inspect.CollectionType(item_type=inner):
                type_ = inner
            case inspect.StructType(fields=members) if names:
                name = names.pop(0)
                type_ = next(member.type for member in members if member.encode_name == name)
            case inspect.StructType(fields=members) if "unknown field" in error_text:
                return [member.encode_name for member in members]
            case inspect.LiteralType(values=values):
                return [value for value in values if value != ""]
            case inspect.UnionType(types=options):
                return [value for option in options for value in _choices(option, "")]
            case _:
                return ()


def checked(kind: type[SettingsTable], values: Flat, origin: str, base: Path) -> Flat:
    """Refuses unknown and mistyped settings, and makes paths absolute, counting from `base`."""
    known, defaults, found = fields(kind), flat(kind()), {}
    for key, given in values.items():
        if key not in known:
            close = difflib.get_close_matches(key, known, 1, 0.7) or [k for k in known if k.endswith(f".{key}")]
            remedy = f"Did you mean {close[0]}?" if close else "`routewarden settings` lists them all."
            raise InputError(f"{origin}: there is no setting {key[:80]} for this command. {remedy}")
        words = key in COMMANDS and isinstance(given, list) and all(isinstance(word, str) for word in given)
        value = shlex.join(given) if words else given
        if key in defaults and value == defaults[key] and type(value) is type(defaults[key]):
            found[key] = value
            continue
        try:
            msgspec.convert(value, _type_of(kind, key))
            if "\\u0000" in msgspec.json.encode(value).decode():
                raise ValueError("It holds a NUL character")
        except (ValueError, RecursionError) as error:
            allowed = _choices(known[key], str(error))
            choose = "Give a number, or" if _takes_numbers(known[key]) else "Choose from"
            choices = f" {choose} {', '.join(map(repr, allowed))}." if allowed else ""
            reason = f"{str(error).replace('`$', f'`{key}')}."
            if "matching regex" in reason:
                reason = (known[key].extra or {}).get("remedy", reason)
            raise InputError(
                f"{origin}: {key} = {repr(value)[:80]} will not do. {reason}{choices} "
                f"The default is {msgspec.json.encode(defaults.get(key)).decode()[:200]}."
            ) from None
        pattern = (known[key].extra or {}).get("path_if")
        names = (known[key].extra or {}).get("or_one_of")
        if pattern and names and value not in names and not re.search(pattern, value):
            raise InputError(
                f"{origin}: {key} = {repr(value)[:80]} will not do. Choose from {', '.join(map(repr, names))}, "
                f"or give the path of a file, such as ./{value[:40]}.toml."
            )
        found[key] = _absolute(value, pattern, base) if pattern else value
    if any(found.get(key) for key in (*COMMANDS, "collector.agent", "eval.evaluator")):
        found[FIRST_WORKDIR] = str(base)
    return found


def read(kind: type[SettingsTable], path: Path, others: Collection[str]) -> Flat:
    """One file may serve all commands: `others` are the top-level names that are not for `kind`."""
    return parse(kind, files.user_text(path, MAX_MIB), path, others)


def parse(kind: type[SettingsTable], text: str, path: Path, others: Collection[str]) -> Flat:
    """Like `read`, for the text of that file."""
    if deep := re.search(r"^[\s\[]{0,80}(?:[\w\"' -]{1,80}\.){16}", text, re.MULTILINE):
        raise InputError(f"{path}: the key {deep[0].strip()[:40]}... is nested too deeply to be a setting.")
    try:
        tables = tomli.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Mend it there; text needs straight quotes.") from error
    found = tables.pop("format", FORMAT)
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{path}: format must be a whole number, such as {FORMAT}. Mend it there.")
    formats.refuse_newer(path, found, FORMAT)
    own = {name: value for name, value in tables.items() if name not in others}
    return checked(kind, dict(_flatten(own, kind())), str(path), path.absolute().parent)


def _listed(field: inspect.Metadata, text: str, value: Any) -> list[Any]:
    """A shell makes a list of words awkward to quote as TOML, so `a,b` will do where no item can hold a comma."""
    if not (field.extra or {}).get("words"):
        return [value]
    words = re.findall(r"[^\s,\[\]\"']+", text)
    item = getattr(field.type, "item_type", None)
    return words if isinstance(item, inspect.StrType) else [int(word) if word.isdecimal() else word for word in words]


def _takes_numbers(field: inspect.Metadata) -> bool:
    return any(isinstance(option, inspect.IntType | inspect.FloatType) for option in getattr(field.type, "types", ()))


def assigned(kind: type[SettingsTable], assignments: Sequence[str]) -> Flat:
    values, defaults = {}, flat(kind())
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment}: write KEY=VALUE, such as seed=1.")
        try:
            value = tomli.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            value = text
        takes_text_only = isinstance(defaults.get(key), str) and not _takes_numbers(fields(kind)[key])
        if takes_text_only and not isinstance(value, str | list):
            value = text  # such as 2.1 for a version
        elif isinstance(defaults.get(key), list) and not isinstance(value, list):
            value = _listed(fields(kind)[key], text, value)
        values[key] = value
    return checked(kind, values, "--set", Path.cwd())


def from_python(kind: type[SettingsTable], values: Mapping[str, Any], origin: str = "settings") -> Flat:
    return checked(kind, msgspec.to_builtins(dict(values), enc_hook=os.fspath), origin, Path.cwd())
