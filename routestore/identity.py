"""What shaped a dataset. It is fixed when the first server answers, so that unlike routes are never mixed."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from routestore import files
from routestore.errors import InputError
from routestore.layout import REAL_RUN, STANDIN_RUN, Layout
from routestore.records import read_record

FORMAT = 1
_SHAPING = ("sensors", "jpeg_quality", "render_every_tick")


class Identity(msgspec.Struct, frozen=True):
    run: str  # the <run> folder
    fingerprint: dict[str, str]  # each thing that shapes the data, to its value
    format: int = FORMAT


def _path(layout: Layout) -> Path:
    return layout.root / "state" / "dataset.json"


def fingerprint_of(collector: Mapping[str, Any], external: bool, server_version: str = "") -> dict[str, str]:
    """`collector` is that table of the settings."""
    found = {"the CARLA version": server_version.partition("-")[0]} if server_version else {}
    if external:
        return found | {"collector": "an external one"}
    found |= {f"collector.{key}": str(collector[key]).lower() for key in _SHAPING if key in collector}
    expert = Path(collector.get("expert", "")).name or "the built-in one"
    return found | {"collector": "routewarden's own", "collector.expert": expert}


def load(layout: Layout) -> Identity | None:
    """If the file is lost, a published route's record stands in for it."""
    if stored := files.read_versioned(_path(layout), Identity, FORMAT):
        return stored
    for run, route in _samples(layout).items():
        if run in (STANDIN_RUN, REAL_RUN) and (record := read_record(route)):
            table, external = record.collector_settings, record.collector == "external"
            return Identity(run, fingerprint_of(table, external, record.server.version))
    return None


def _samples(layout: Layout) -> dict[str, Path]:
    """One published route of each <run>."""
    firsts = ((run.name, next(run.glob("*/*/Town*"), None)) for run in layout.data.glob("*"))
    return {run: route for run, route in firsts if route}


def check_server(layout: Layout, standin: bool) -> None:
    """Refuses to put the stand-in's drawings beside a real server's pictures, or the reverse."""
    for run, route in _samples(layout).items():
        record = read_record(route)
        if (run.startswith(STANDIN_RUN) or bool(record and record.server.standin)) != standin:
            held, offered = ("a real server", "the stand-in") if standin else ("the stand-in", "a real server")
            raise InputError(
                f"{layout.data / run} holds routes from {held}, and this server is {offered}. "
                "One dataset never mixes them: collect into another folder."
            )


def check(layout: Layout, fingerprint: Mapping[str, str]) -> None:
    """Settings may change freely until a route is published. Keys that `fingerprint` lacks are not compared."""
    stored = load(layout)
    if stored is None or stored.run not in _samples(layout):
        return
    for key, value in fingerprint.items():
        if stored.fingerprint.get(key, value) != value:
            raise InputError(
                f"{layout.root} was collected with {key} = {stored.fingerprint[key]}, and now it is {value}. "
                "That would change the data: go back to the first, or collect into another folder."
            )


def settle(layout: Layout, standin: bool, fingerprint: dict[str, str]) -> Identity:
    check_server(layout, standin)
    check(layout, fingerprint)
    identity = Identity(STANDIN_RUN if standin else REAL_RUN, fingerprint)
    stored, data = files.read_versioned(_path(layout), Identity, FORMAT), msgspec.json.encode(identity)
    if stored != identity and layout.task is None:
        files.replace(_path(layout), data)
    elif stored is None:  # of an array's tasks, the first to link its copy wins
        files.replace(layout.state / "dataset.json", data)
        with suppress(FileExistsError):
            os.link(layout.state / "dataset.json", _path(layout))
    return identity
