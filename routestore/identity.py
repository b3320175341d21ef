"""A dataset's fingerprint: the settings that shape its data. It keeps different kinds of route from being mixed."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from routestore import files, manifest
from routestore.errors import InputError
from routestore.evidence import EVIDENCE_FILE
from routestore.layout import REAL_RUN, STANDIN_RUN, Layout
from routestore.records import RECORD_FILE, read_record

FORMAT = 1
CODE = "collector.code_digest"
SERVER_ARGS = "server.args"
VEHICLE = "collector.vehicle"
AGENT, NO_AGENT = "collector.agent", "none"
DISTURBANCES = "collector.disturbances"
EVALUATOR, OWN_SCORER = "eval.evaluator", "routewarden"  # only an evaluation has this key
SAMPLES_PER_RUN = 3
_OWN_COLLECTOR, _USUAL_VEHICLE = "routewarden's own", "the usual one"
_OF_OLDER_ROUTES = {VEHICLE: _USUAL_VEHICLE, AGENT: NO_AGENT, DISTURBANCES: "false"}  # which could have no other
_DATA_SETTINGS = ("sensors", "jpeg_quality", "render_every_tick")


class Identity(msgspec.Struct, frozen=True):
    run: str  # the <run> folder
    fingerprint: dict[str, str]  # each thing that shapes the data, to its value
    format: int = FORMAT


def _path(layout: Layout) -> Path:
    return layout.root / "state" / "dataset.json"


def of_server(version: str) -> dict[str, str]:
    return {"the CARLA version": version.partition("-")[0]} if version else {}


def fingerprint_of(collector: Mapping[str, Any], external: bool, server_version: str = "") -> dict[str, str]:
    """The part of the fingerprint that a record of format 1 also holds. `collector` is that table of the settings."""
    found = of_server(server_version)
    if external:
        return found | {"collector": "an external one"}
    found |= {f"collector.{key}": str(collector[key]).lower() for key in _DATA_SETTINGS if key in collector}
    expert = Path(str(collector.get("expert", ""))).name or "the built-in one"
    vehicle = str(collector.get("vehicle") or _USUAL_VEHICLE)
    return found | {"collector": _OWN_COLLECTOR, "collector.expert": expert, VEHICLE: vehicle}


def of_route(route: Path) -> dict[str, str]:
    """The fingerprint in a route's record. Another tool's route has none, and counts as an external collector's."""
    if record := read_record(route):
        external = record.collector == "external"
        found = record.fingerprint or fingerprint_of(record.collector_settings, external, record.server.version)
        return found if external else _OF_OLDER_ROUTES | found
    lost_its_record = os.path.lexists(route / EVIDENCE_FILE)
    return {} if lost_its_record else fingerprint_of({}, external=True)


def samples(data: Path) -> dict[str, list[Path]]:
    """A few published routes of each <run>, since any single one may be damaged."""
    firsts = ((run.name, list(islice(run.glob("*/*/Town*"), SAMPLES_PER_RUN))) for run in data.glob("*"))
    return {run: routes for run, routes in firsts if routes}


def _recorded(routes: list[Path]) -> dict[str, str]:
    """The fingerprint of the first of these routes whose record is unchanged."""
    return next((of_route(route) for route in routes if manifest.is_unchanged(route, RECORD_FILE)), {})


def of_evaluation(layout: Layout) -> dict[str, str]:
    """The fingerprint of an evaluation's scored drives. Empty if it has none."""
    return _recorded(layout.evaluated()[:SAMPLES_PER_RUN])


def _check_evaluation(layout: Layout, fingerprint: Mapping[str, str]) -> None:
    if EVALUATOR not in fingerprint:
        raise InputError(f"{layout.root} holds an evaluation, and takes no training data. Choose another folder.")
    held = of_evaluation(layout)
    if key := next((key for key, value in fingerprint.items() if held.get(key, value) != value), None):
        raise InputError(
            f"{layout.root} was evaluated with {key} = {held[key]}, and now it is {fingerprint[key]}. "
            "One result never mixes the two: go back to the first, or evaluate into another folder."
        )


def load(layout: Layout) -> Identity | None:
    """If the file is lost or damaged, a published route's record is used in its place."""
    stored = files.read_versioned(_path(layout), Identity, FORMAT)
    if stored and stored.run in (STANDIN_RUN, REAL_RUN):
        return stored
    for run, routes in samples(layout.data).items():
        if run in (STANDIN_RUN, REAL_RUN):
            return Identity(run, _recorded(routes))
    return None


def check_server(layout: Layout, standin: bool) -> None:
    """Refuses to put the stand-in's drawings beside a real server's pictures, or the reverse."""
    scored = next(filter(None, map(read_record, layout.evaluated())), None)
    if scored and scored.server.standin != standin:
        raise InputError(f"{layout.root} would mix the stand-in and a real server. Evaluate into another folder.")
    for run, routes in samples(layout.data).items():
        record = read_record(routes[0])
        if (run.startswith(STANDIN_RUN) or bool(record and record.server.standin)) != standin:
            held, offered = ("a real server", "the stand-in") if standin else ("the stand-in", "a real server")
            raise InputError(
                f"{layout.data / run} holds routes from {held}, and this server is {offered}. "
                "One dataset never mixes them: collect into another folder."
            )


def _stored_fingerprint(layout: Layout, earlier: Callable[[], Mapping[str, str]]) -> dict[str, str]:
    """The fingerprint of the routes that were collected here, or else of those that came from elsewhere."""
    stored, by_run = load(layout), samples(layout.data)
    if stored and stored.run in by_run:
        held = stored.fingerprint | _recorded(by_run[stored.run])
        return held if SERVER_ARGS in held else {**earlier(), **held}
    for routes in by_run.values():
        is_foreign = not any(os.path.lexists(route / RECORD_FILE) for route in routes)
        return of_route(routes[0]) if is_foreign else _recorded(routes)
    return {}


def check(layout: Layout, fingerprint: Mapping[str, str], earlier: Callable[[], Mapping[str, str]] = dict) -> None:
    """Settings may change freely until a route is published. Keys that either side lacks are not compared.

    `earlier` gives the fingerprint of the dataset's stored settings, for what version 0.2.0 did not record.
    """
    if layout.is_evaluation:
        _check_evaluation(layout, fingerprint)
        return
    held = _stored_fingerprint(layout, earlier)
    for key, value in fingerprint.items():
        if held.get(key, value) == value:
            continue
        if key == CODE:
            raise InputError(
                f"{layout.root} was collected with another expert or external collector, or other scenario types: the "
                f"checksum of that code was {held[key]}, and now it is {value}. Go back to the first, or collect into "
                f"another folder. If the change does not alter the data, add --set {CODE}={held[key]}:{value}."
            )
        raise InputError(
            f"{layout.root} was collected with {key} = {held[key]}, and now it is {value}. "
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
