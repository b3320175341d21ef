"""Cuts the recoveries out of a student's drive. Each becomes a whole route: frames, evidence and record.

SimLingo's and carla_garage's loaders take a frame's waypoints from the frames after it, so no frame that the student
drove may be sampled. They also never sample a route's first ten frames, which would be the best of a recovery. So at
their rate a recovery begins with a lead-in: the ten frames before the takeover.
"""

import math
import shutil
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from collector.world import weather
from routestore import evidence
from routestore.evidence import Collision, Evidence, EvidenceWriter, ScenarioEvent, Tick
from routestore.frames.clock import FRAME_S
from routestore.frames.rig import Rig
from routestore.layout import RECOVERIES, recovery_name
from routestore.records import Drive, Recovery, RouteRecord, ScenarioOutcome, Takeover
from routestore.routes import Route, WeatherKey
from scoring.motion import SKIPPED_FRAMES
from scoring.rules import STANDING_MPS
from scoring.verdict import min_frames

_KEY_POINT_SPACING_M = 20
_MAX_M_PER_TICK = 5


def cut(folder: Path, record: RouteRecord) -> RouteRecord:
    """Moves the frames into `recoveries/`, and deletes the others. Returns the record of what is left of the drive."""
    rig, log = record.rig, evidence.read(folder)
    assert rig
    stations = _stations(log)
    takeovers = []
    for number, takeover in enumerate(record.drive.takeovers or (), 1):
        frames, lead_in = _frames(takeover, rig, log)
        ticks = range(frames.start * rig.ticks_per_frame, takeover.last_tick + 1)
        # The scorer sees a route as completed once the ego is past its last point, so that one lies just behind it.
        path = range(stations[ticks.start], stations[ticks[-1]]) if frames else range(0)
        if len(frames) >= min_frames(rig) and len(path) >= 2:
            name = recovery_name(record.name, number)
            takeover = replace(takeover, route=name)  # noqa: PLW2901
            _copy_frames(folder, folder / RECOVERIES / name, frames, rig)
            scenarios = _write_evidence(folder / RECOVERIES / name, log, ticks, path, record.drive.scenarios)
            route = _route(record.route, log, path)
            drive = Drive(
                frames=len(frames),
                weather=record.drive.weather
                and record.drive.weather | (route.weather[0].values if route.weather else {}),
                vehicles=record.drive.vehicles,
                scenarios=tuple(_within(outcome, frames) for outcome in scenarios),
                recovery=Recovery(of=record.name, lead_in_frames=lead_in, takeover=takeover),
            )
            replace(record, name=name, route=route, drive=drive).write(folder / RECOVERIES / name)
        takeovers.append(takeover)
    for path_left in folder.iterdir():
        if path_left.name not in (RECOVERIES, evidence.EVIDENCE_FILE):
            shutil.rmtree(path_left) if path_left.is_dir() else path_left.unlink()
    return replace(record, drive=replace(record.drive, frames=0, takeovers=tuple(takeovers)))


def _frames(takeover: Takeover, rig: Rig, log: Evidence) -> tuple[range, int]:
    """The drive's frames that go into the recovery, and how many of them are its lead-in."""
    first_own = math.ceil(takeover.first_tick / rig.ticks_per_frame)
    lead_in = min(first_own, SKIPPED_FRAMES) if rig.frame_s == FRAME_S else 0
    while lead_in and _follows_a_stop(log, (first_own - lead_in) * rig.ticks_per_frame):
        lead_in -= 1
    return range(first_own - lead_in, takeover.last_tick // rig.ticks_per_frame + 1), lead_in


def _follows_a_stop(log: Evidence, tick: int) -> bool:
    """Whether the ego is leaving a stop sign. A route that began there would seem to run it."""
    at_sign = list(takewhile(lambda each: each.lane_ahead, log.ticks[tick:]))
    return bool(at_sign) and all(math.hypot(*each.velocity) >= STANDING_MPS for each in at_sign)


def _stations(log: Evidence) -> list[int]:
    """For each tick, the nearest point of the path. A route may cross itself, so it is searched from the last one."""
    points, station, found = np.array([complex(*pose[:2]) for pose in log.header.path]), 0, []
    for tick in log.ticks:
        station += int(np.abs(points[station : station + _MAX_M_PER_TICK] - complex(*tick.position[:2])).argmin())
        found.append(station)
    return found


def _copy_frames(source: Path, target: Path, frames: range, rig: Rig) -> None:
    """By copying, since a lead-in can reach into the recovery before it."""
    for stream in rig.streams:
        (target / stream.name).mkdir(parents=True)
        for index, frame in enumerate(frames):
            shutil.copyfile(source / stream.file(frame), target / stream.file(index))


def _write_evidence(
    folder: Path, log: Evidence, ticks: range, path: range, outcomes: Sequence[ScenarioOutcome]
) -> list[ScenarioOutcome]:
    """Returns the scenarios that confronted the ego during these ticks, in the order that the evidence numbers them."""
    kept = log.ticks[ticks.start : ticks.stop]
    first, last = kept[0].frame, kept[-1].frame
    # The drive's last collisions can be reported for ticks after its end.
    collisions = [
        hit for hit in log.collisions if first <= hit.frame and (hit.frame <= last or kept[-1] is log.ticks[-1])
    ]
    events = [event for event in log.scenario_events if event.frame <= last]

    def numbers_with(step: str) -> list[int]:
        return sorted({event.number for event in events if event.what == step and event.frame >= first})

    played = [number for number in numbers_with("confronted") if outcomes[number].played]
    listed = list(dict.fromkeys([*played, *numbers_with("timed_out")]))
    writer = EvidenceWriter(folder, replace(log.header, path=log.header.path[path.start : path.stop]))
    renumbered: list[ScenarioEvent] = [
        replace(event, number=listed.index(event.number)) for event in events if event.number in listed
    ]
    lines: list[Tick | Collision | ScenarioEvent] = [*kept, *collisions, *renumbered]
    for line in lines:
        writer.add(line)
    writer.finish(log.wall_s * len(kept) / len(log.ticks))
    return [outcomes[number] for number in played]


def _within(outcome: ScenarioOutcome, frames: range) -> ScenarioOutcome:
    def clipped(frame: int | None) -> int | None:
        return None if frame is None else min(max(frame - frames.start, 0), len(frames) - 1)

    return replace(outcome, first_frame=clipped(outcome.first_frame), last_frame=clipped(outcome.last_frame))


def _route(whole: Route, log: Evidence, path: range) -> Route:
    poses = log.header.path
    points = tuple(poses[station][:3] for station in (*path[:-1:_KEY_POINT_SPACING_M], path[-1]))
    keys = whole.weather
    if len(keys) > 1:
        ends = ((0.0, path[0]), (100.0, path[-1]))
        keys = tuple(
            WeatherKey(percent, weather.at(keys, 100 * station / (len(poses) - 1))) for percent, station in ends
        )
    return Route(whole.town, keys, points, source=whole.source)
