"""Loads the settings in force: DIR/config.toml, then `--config`, then `--set`."""

import difflib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import tomli
from msgspec import inspect

from collector.settings import CollectorSettings, HazardSettings, TrafficSettings
from daemon.settings import DaemonSettings
from routestore import files
from routestore.errors import InputError
from routestore.layout import Layout
from routestore.settings import PlanSettings
from scoring.settings import ScoringSettings
from simulator.settings import StandinSettings

FORMAT = 1
MAX_BYTES = 4 << 20
_PATHS = ("workdir", "server.carla_root", "server.maps", "collector.checkout")
_WORD_LISTS = ("plan.towns", "gpus")  # which a shell makes awkward to quote as TOML
_COMMANDS = ("on_event", "server.command", "collector.command")
_FIRST_WORKDIR = "workdir, unless it is set"

Flat = dict[str, Any]  # by dotted key


class Config(DaemonSettings, frozen=True, kw_only=True):
    plan: PlanSettings = PlanSettings()
    collector: CollectorSettings = CollectorSettings()
    traffic: TrafficSettings = TrafficSettings()
    hazards: HazardSettings = HazardSettings()
    scoring: ScoringSettings = ScoringSettings()
    standin: StandinSettings = StandinSettings()


@dataclass(frozen=True)
class Request:
    """What a command line adds to a dataset's own settings."""

    config: Path | None = None
    routes: Sequence[Path] = ()
    count: int | None = None
    assignments: Sequence[str] = ()  # KEY=VALUE
    values: Mapping[str, Any] = field(default_factory=dict)  # by dotted key, from Python


def _flatten(tables: Mapping[str, Any], defaults: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tables.items():
        default = getattr(defaults, key, None)
        if isinstance(value, dict) and isinstance(default, msgspec.Struct):
            yield from _flatten(value, default, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def flat(config: Config) -> Flat:
    return dict(_flatten(msgspec.json.decode(msgspec.json.encode(config)), config))


def fields(kind: inspect.Type | None = None, prefix: str = "") -> Iterator[tuple[str, inspect.Metadata]]:
    """Every setting's type and description."""
    struct = kind or inspect.type_info(Config)
    assert isinstance(struct, inspect.StructType)
    for member in struct.fields:
        if isinstance(member.type, inspect.Metadata):
            yield prefix + member.name, member.type
        else:
            yield from fields(member.type, f"{prefix}{member.name}.")


def _build(values: Flat) -> Config:
    tables: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        table = tables
        for section in sections:
            table = table.setdefault(section, {})
        table[name] = value
    return msgspec.convert(tables, Config)


def _absolute(base: Path, path: str) -> str:
    return os.path.abspath(base / os.path.expanduser(path))  # links stay: a virtual environment's python is one


def _checked(values: Flat, origin: str, base: Path) -> Flat:
    """Refuses unknown and mistyped settings, and ties relative paths to `base`."""
    defaults, checked = flat(Config()), {}
    for key, given in values.items():
        if key not in defaults:
            close = difflib.get_close_matches(key, defaults, 1, 0.7) or [k for k in defaults if k.endswith(f".{key}")]
            remedy = f"Did you mean {close[0]}?" if close else "`routewarden settings` lists them all."
            raise InputError(f"{origin}: there is no setting {key[:80]}. {remedy}")
        words = key in _COMMANDS and isinstance(given, list) and all(isinstance(word, str) for word in given)
        value = shlex.join(given) if words else given
        try:
            _build({key: value})
            if "\\u0000" in msgspec.json.encode(value).decode():
                raise ValueError("It holds a NUL character")
        except (ValueError, RecursionError) as error:
            kind = dict(fields())[key].type
            allowed = kind.values if isinstance(kind, inspect.LiteralType) else ()
            choices = f" Choose from {', '.join(map(repr, allowed))}." if allowed else ""
            raise InputError(
                f"{origin}: {key} = {repr(value)[:80]} will not do. {str(error).partition(' - at ')[0]}.{choices} "
                f"The default is {msgspec.json.encode(defaults[key]).decode()}."
            ) from None
        if (value and (key in _PATHS or (key == "collector.python" and "/" in value))) or (
            key == "collector.expert" and ".py:" in value
        ):
            value = _absolute(base, value)
        elif key == "plan.routes":
            value = [_absolute(base, path) for path in value]
        checked[key] = value
    if any(checked.get(key) for key in _COMMANDS):
        checked[_FIRST_WORKDIR] = str(base)
    return checked


def _read(path: Path) -> Flat:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB, so it is no settings file.")
        text = data.decode("utf-8-sig")
        if deep := re.search(r"^[\s\[]{0,80}(?:[\w\"' -]{1,80}\.){16}", text, re.MULTILINE):
            raise InputError(f"{path}: the key {deep[0].strip()[:40]}... is nested too deeply to be a setting.")
        tables = tomli.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8, as TOML must be (byte {error.start}). Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Mend it there; text needs straight quotes.") from error
    if tables.pop("format", FORMAT) != FORMAT:
        raise InputError(f"{path} has a format other than {FORMAT}, from a newer routewarden. Upgrade to read it.")
    return _checked(dict(_flatten(tables, Config())), str(path), path.absolute().parent)


def _assigned(assignments: Sequence[str]) -> Flat:
    values, defaults = {}, flat(Config())
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment}: write KEY=VALUE, such as traffic.vehicles=30.")
        try:
            value = tomli.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            value = text
        if isinstance(defaults.get(key), str) and not isinstance(value, str | list):
            value = text  # such as 2.1 for a version
        elif isinstance(defaults.get(key), list) and not isinstance(value, list):
            parts = re.findall(r"[^\s,\[\]\"']+", text) if key in _WORD_LISTS else [value]
            value = [int(part) if key == "gpus" and part.isdecimal() else part for part in parts]
        values[key] = value
    return _checked(values, "--set", Path.cwd())


def load(layout: Layout | None, request: Request) -> tuple[Config, list[str]]:
    """Returns the settings, and the route files that this request names, which are to be read anew."""
    values = _read(layout.config) if layout and layout.config.is_file() else {}
    layers = [_read(request.config) if request.config else {}, _assigned(request.assignments)]
    layers.append(_checked({"plan.routes": [str(path) for path in request.routes]}, "--routes", Path.cwd()))
    layers.append(_checked(msgspec.to_builtins(dict(request.values), enc_hook=os.fspath), "settings", Path.cwd()))
    if request.count is not None:
        layers.append(_checked({"plan.count": request.count}, "--count", Path.cwd()))
    named = [path for layer in layers for path in layer.get("plan.routes", ())]
    routes = list(dict.fromkeys([*values.get("plan.routes", ()), *named]))
    workdir = next((layer[_FIRST_WORKDIR] for layer in (values, *layers) if _FIRST_WORKDIR in layer), "")
    for layer in layers:
        values |= layer
    values.pop(_FIRST_WORKDIR, None)
    values["workdir"] = values.get("workdir") or workdir
    return _build(values | {"plan.routes": routes}), list(dict.fromkeys(named))


def save(layout: Layout, config: Config) -> None:
    """Writes every setting, so that a later release's defaults change nothing. The user's comments stay."""
    stored, wanted = _read(layout.config) if layout.config.is_file() else {}, flat(config)
    if all(stored.get(key) == value for key, value in wanted.items()):
        return
    import tomlkit  # slow to import, and most runs change nothing

    document = tomlkit.parse(layout.config.read_text("utf-8-sig") if layout.config.is_file() else "")
    document.setdefault("format", FORMAT)
    for key, value in wanted.items():
        *sections, name = key.split(".")
        table: MutableMapping[str, Any] = document
        for section in sections:
            table = table.setdefault(section, {})
        if key not in stored or stored[key] != value:
            table[name] = value
    files.replace(layout.config, tomlkit.dumps(document).encode())
