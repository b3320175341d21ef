"""Lays a route out for the generators, without changing it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from isal import igzip

from routestore import plan
from routestore.frames import decoding
from routestore.frames.labels import Measurement
from routestore.frames.presets import FRONT_CAMERA
from routestore.frames.reader import RouteReader
from routestore.frames.streams import BOXES, MEASUREMENTS, RGB
from routestore.language_files import COMMENTARY, KINDS, QUESTIONS, LabelKind
from routestore.records import RESULTS_FILE, RouteRecord, read_record
from routewarden.language import comment_reasons, older_routes, scenario_names, translation
from routewarden.language.scenario_names import NotLabelledError, RouteFiles
from routewarden.language.translation import Frame

_FRAME_S = 0.25


class Sources(NamedTuple):
    """Of what some routes do not say themselves."""

    route_files: RouteFiles
    maps: Callable[[], Mapping[str, Path]]


class PreparedRoute(NamedTuple):
    folder: Path
    scenarios: list[str]  # by frame
    withheld: dict[int, str]  # the frames whose comment would be false, with the cause
    translated: dict[LabelKind, dict[str, bytes]]  # files by their path within the route; none for a route of PDM-Lite

    def write(self, kind: LabelKind, target: Path) -> None:
        for name in (RGB.name, RESULTS_FILE):
            (target / name).symlink_to(self.folder / name)
        for stream in (BOXES, MEASUREMENTS):
            if self.translated:
                (target / stream.name).mkdir()
            else:
                (target / stream.name).symlink_to(self.folder / stream.name)
        for name, content in self.translated.get(kind, {}).items():
            (target / name).write_bytes(content)


def _check_rig(route: RouteReader) -> None:
    """The generators have one camera and one rate in their code."""
    wanted = (FRONT_CAMERA.mount, FRONT_CAMERA.width, FRONT_CAMERA.height, FRONT_CAMERA.fov_deg)
    cameras = (each for each in route.rig.colour_cameras if each.name == RGB.name)
    if route.frame_s != _FRAME_S or wanted not in [(it.mount, it.width, it.height, it.fov_deg) for it in cameras]:
        raise NotLabelledError(
            "It lacks SimLingo's front camera at 4 Hz. Collect with collector.sensors = simlingo, camera or garage"
        )


def _packed(label: Measurement | list[translation.Entry]) -> bytes:
    return igzip.compress(msgspec.json.encode(label), 1)


def _ours(route: RouteReader, count: int, record: RouteRecord, sources: Sources) -> PreparedRoute:
    frames = [Frame.read(route, index) for index in range(count)]
    if frames[0].road.junction_id is None:
        maps, town = sources.maps(), record.route.town
        frames = older_routes.with_lane_fields(frames, town, maps.get(plan.town_on_server(town, maps) or town))
    names = scenario_names.recorded(record, np.array([complex(*frame.measurement.pos_global) for frame in frames]))
    prepared = PreparedRoute(route.folder, translation.named_by_detour(frames, names), {}, {each: {} for each in KINDS})
    awaiting = comment_reasons.with_awaited_detours(comment_reasons.with_reached_speeds(frames), prepared.scenarios)
    for index, (frame, scenario) in enumerate(zip(frames, prepared.scenarios, strict=True)):
        plain = translation.measurement(frame, scenario), translation.boxes(frame)
        reasoned = comment_reasons.reasoned(awaiting[index : index + comment_reasons.NEXT_FRAMES], scenario, plain[1])
        if reasoned.withheld:
            prepared.withheld[index] = reasoned.withheld
        for kind, (measurement, boxes) in ((QUESTIONS, plain), (COMMENTARY, reasoned[:2])):
            prepared.translated[kind][MEASUREMENTS.file(index)] = _packed(measurement)
            prepared.translated[kind][BOXES.file(index)] = _packed(boxes)
    return prepared


def _theirs(route: RouteReader, count: int, record: RouteRecord | None, sources: Sources) -> PreparedRoute:
    first = decoding.entries(route.read(BOXES, 0)) if route.has(BOXES) else []
    if not any(entry.get("class") == "ego_info" and "affects_ego_40" in entry for entry in first):
        raise NotLabelledError("Its boxes lack SimLingo's fields. Only its PDM-Lite and our own collector write them")
    for index in range(1, count):  # a damaged file would end the generators' process, and so the whole command
        decoding.unzip(route.read(BOXES, index))
    track = np.array([complex(*route.ego_state(index).pos_global) for index in range(count)])
    if record:
        return PreparedRoute(route.folder, scenario_names.recorded(record, track), {}, {})
    return PreparedRoute(route.folder, sources.route_files.scenarios_of(route.folder.name, track), {}, {})


def prepare(folder: Path, frames: int, sources: Sources) -> PreparedRoute:
    """Raises NotLabelledError, or what `RouteReader` raises for a damaged file."""
    route, record = RouteReader(folder), read_record(folder)
    _check_rig(route)
    if record and record.collector == "routewarden":
        return _ours(route, frames, record, sources)
    return _theirs(route, frames, record, sources)
