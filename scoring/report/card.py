"""The dataset card: a page of Markdown that can be published with the data.

It holds no path, command or secret, because a setting is shown only if it is a number, a switch or `auto`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xxhash
from msgspec.structs import asdict

from routestore import files
from routestore.display.text import count, printable
from routestore.frames import presets
from routestore.frames.reader import RouteReader
from routestore.frames.rig import AnySensor, Rig, RigCamera
from routestore.records import RouteRecord, read_record
from scoring.report import tracks
from scoring.report.drives import UNKNOWN, DriveRow

SAMPLED_ROUTES = 50
MAX_RIGS = 4
_TABLES = ("collector", "traffic", "hazards")  # those that shape the data
_MOUNT = ("name", "x", "y", "z", "roll", "pitch", "yaw")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#!:@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Names of towns, scenarios and sensors are users' text, and must not act as markup."""

    def cell(value: object) -> str:
        return f"{value:,}" if isinstance(value, int) else _MARKUP.sub(r"\\\g<0>", printable(str(value)))

    lines = [heads, ["---"] * len(heads), *(list(map(cell, row)) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _mix(head: str, rows: Sequence[DriveRow], keys: Callable[[DriveRow], Iterable[str]]) -> str:
    routes, frames = Counter[str](), Counter[str]()
    for row in rows:
        for key in set(keys(row)):
            routes[key] += 1
            frames[key] += row.frames
    order = sorted(routes, key=lambda key: (-frames[key], key))
    return _table((head, "Routes", "Frames"), ((key, routes[key], frames[key]) for key in order))


def _size(rows: Sequence[DriveRow], sampled: Sequence[DriveRow]) -> str:
    frames, seconds = sum(row.frames for row in rows), sum(row.frames * row.frame_s for row in rows)
    time = f"{seconds / 60:.1f} minutes" if seconds < 3600 else f"{seconds / 3600:,.1f} hours"
    size = sum(map(tracks.size_bytes, sampled)) * frames / (sum(row.frames for row in sampled) or 1)
    space = f"{size / 1e6:,.0f} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"
    return f"{count(len(rows), 'route')} with {count(frames, 'frame')}: {time} of driving, in about {space}."


def _sensor(sensor: AnySensor) -> tuple[str, ...]:
    if isinstance(sensor, RigCamera):
        details = f"{sensor.width}x{sensor.height}, {sensor.fov_deg:g}°"
        if sensor.twin_of:
            return sensor.name, sensor.kind, "shifted on each drive", "", f"{details}, twin of {sensor.twin_of}"
    else:
        details = ", ".join(f"{key} {value}".lower() for key, value in asdict(sensor).items() if key not in _MOUNT)
    place, angles = (sensor.x, sensor.y, sensor.z), (sensor.roll, sensor.pitch, sensor.yaw)
    return sensor.name, sensor.kind, *(", ".join(f"{value:g}" for value in each) for each in (place, angles)), details


def _rig(rig: Rig) -> str:
    preset = f" The preset is `{rig.name}`." if rig.name in presets.PRESETS else ""
    heads = ("Sensor", "Type", "x, y, z (m)", "Roll, pitch, yaw (°)", "Details")
    return f"Frames are saved at {rig.rate_hz} Hz.{preset}\n\n{_table(heads, map(_sensor, rig.sensors))}"


def _numbers(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}.{key}")
        elif isinstance(value, int | float) or value == "auto":
            yield f"{prefix}.{key}", str(value).lower()


def _versions(record: RouteRecord | None) -> Iterator[tuple[str, str]]:
    if record is None or record.collector == "external":
        yield "Driver", "another tool's"
    else:
        yield "Driver", "a custom expert" if record.collector_settings.get("expert") else "routewarden's own expert"
    if record:
        yield "Server", ("the stand-in, as CARLA " if record.server.standin else "CARLA ") + record.server.version
        yield "CARLA client", record.server.client_version
        yield "Format of route.json", str(record.format)
        if record.rig and record.rig.vehicle:
            yield "Ego vehicle", record.rig.vehicle.blueprint
        if rules := record.fingerprint.get("scoring.leaderboard"):
            yield "Scored as in leaderboard", rules


def _settings(record: RouteRecord) -> Iterator[tuple[str, str]]:
    if record.collector == "routewarden":
        yield from (pair for name in _TABLES for pair in _numbers({name: record.settings.get(name)}, ""))


def _values(head: str, pairs: Iterable[tuple[str, str]]) -> str:
    values = defaultdict(set)
    for key, value in pairs:
        values[key.removeprefix(".")].add(value)
    return _table((head, "Value"), ((key, ", ".join(sorted(each))) for key, each in values.items()))


def _scenarios(row: DriveRow) -> list[str]:
    types = [each.type if each.played else f"{each.type} (set off, not confirmed)" for each in row.scenarios]
    return types or ["none on record"]


def _render(rows: Sequence[DriveRow]) -> str:
    """`rows` are the accepted drives."""
    parts = [
        "# Dataset card",
        f"Driving data for imitation learning. routewarden {version('routewarden')} wrote this card.",
    ]
    if not rows:
        return "\n\n".join([*parts, "No route has been accepted yet."]) + "\n"
    if standin := sum(row.standin for row in rows):
        parts.append(
            f"**{standin:,} of {count(len(rows), 'route')} came from routewarden's stand-in, not from CARLA.** "
            "Its pictures are drawings. Use them to test a pipeline, not to train a driver."
        )
    sampled = tracks.spread(rows, SAMPLED_ROUTES)
    records = [read_record(Path(row.folder)) for row in sampled]
    rigs = Counter(_rig(RouteReader(Path(row.folder)).rig) for row in sampled)
    parts += ["## Size", _size(rows, sampled), _mix("Split", rows, lambda row: [row.split])]
    parts += ["## Rig", "Positions are in CARLA's ego frame: x forward, y right and z up."]
    parts += (text for text, _ in rigs.most_common(MAX_RIGS))
    parts += ["## Towns", _mix("Town", rows, lambda row: [row.town])]
    parts += ["## Scenarios", "Each counts the routes on which it happened.", _mix("Scenario", rows, _scenarios)]
    if any(row.weather != UNKNOWN for row in rows):
        parts += ["## Weather", _mix("At the start", rows, lambda row: [f"{row.weather}, {row.daytime}"])]
    parts += ["## Versions", _values("Part", (pair for record in records for pair in _versions(record)))]
    if settings := [pair for record in records if record for pair in _settings(record)]:
        parts += ["## Settings", "Those that are numbers, switches or `auto`.", _values("Setting", settings)]
    if len(sampled) < len(rows):
        parts.append(f"Disk space, rig, versions and settings are from {len(sampled)} routes, spread over the dataset.")
    return "\n\n".join(parts) + "\n"


def _signed(text: bytes) -> bytes:
    return b"%s\n<!-- routewarden %s -->\n" % (text, xxhash.xxh3_64_hexdigest(text).encode())


def is_edited(path: Path) -> bool:
    """Whether the file holds anything but a card as it was written. Users add their licence and authors to it."""
    stored = files.content(path)
    return stored not in (b"", _signed(stored.rpartition(b"\n<!--")[0]))


def write(path: Path, rows: Sequence[DriveRow]) -> None:
    """Leaves an edited card as it is."""
    if not is_edited(path):
        files.replace(path, _signed(_render(rows).encode()))
