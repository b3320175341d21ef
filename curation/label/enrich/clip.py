"""Writes one synthetic clip. No name in it is one that a loader, `import` or `select` looks for."""

import math
import shutil
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from curation.label import camera, sources
from curation.label.enrich import effects, perturb
from curation.label.enrich.perturb import Perturbed, Trajectory
from curation.label.records import FORMAT, HazardLabel, LabelSheet
from curation.label.settings import EnrichSettings
from curation.sources.recording import Frame, Recording
from routestore import files
from routestore.errors import InputError
from routestore.frames import decoding
from routestore.frames.reader import RouteReader
from routestore.frames.rig import DepthCamera, RigCamera

NOTICE = (
    "Synthetic. The pictures and points show the recorded drive, with effects added. They were not rendered again: "
    "they match the recorded poses, and not the perturbed ones. Other actors move as recorded and do not react."
)
_RECORD = "synthetic_clip.json"
_NEAR_M = 15.0


class ClipRequest(NamedTuple):
    folder: Path
    sheet: LabelSheet
    label: HazardLabel
    recording: Recording
    settings: EnrichSettings
    seed: tuple[int, int]


class SyntheticClip(Struct, frozen=True, kw_only=True):
    name: str
    recording: str
    first_frame: int
    last_frame: int
    hazard_id: str
    hazard_type: str
    effects: list[str]
    max_offset_m: float
    preview: str  # the file of its key frame, or empty


class _ClipFile(Struct):
    format: int
    clip: SyntheticClip


def _window(request: ClipRequest) -> range:
    """The clip's frames, from shortly before the hazard. A long clip is cut so that its key frame stays in."""
    period_s, label = request.sheet.period_s, request.label
    max_frames, lead = max(round(request.settings.max_clip_s / period_s), 2), round(request.settings.lead_s / period_s)
    first = max(label.first_frame - lead, label.key_frame - max_frames + 1, 0)
    return range(first, min(label.last_frame + lead + 1, first + max_frames, request.sheet.length))


def _recorded(recording: Recording, frames: Sequence[Frame]) -> Trajectory:
    """The recorded trajectory, in the ego frame of the first of `frames`."""
    if len(frames) < 2 or any(frame.speed_mps is None or frame.yaw_rate_rps is None for frame in frames):
        raise ValueError("it has no speed or no yaw rate there, so no trajectory to perturb")
    speeds = np.array([frame.speed_mps for frame in frames], float)
    if recording.kind == "bag":
        return perturb.dead_reckoned(
            speeds, np.array([each.yaw_rate_rps for each in frames], float), recording.period_s
        )
    poses = [RouteReader(recording.folder).measurement(frame.index) for frame in frames]
    points, yaws = np.array([complex(*pose.pos_global) for pose in poses]), np.unwrap([pose.theta for pose in poses])
    return Trajectory((points - points[0]) * np.exp(-1j * yaws[0]), yaws - yaws[0], speeds)


def _offsets(driven: Trajectory, recorded: Trajectory) -> list[tuple[complex, float]]:
    """Each perturbed pose in the frame of the recorded one."""
    moved = (driven.points - recorded.points) * np.exp(-1j * recorded.yaws)
    return list(zip(moved.tolist(), (driven.yaws - recorded.yaws).tolist(), strict=True))


def _gap_m(driven: Trajectory, recorded: Trajectory, frames: Sequence[Frame]) -> float:
    gaps = (
        camera.gap_m(actor, frame, *offset)
        for frame, offset in zip(frames, _offsets(driven, recorded), strict=True)
        for actor in frame.actors
        if abs(complex(*actor.position[:2]) - offset[0]) < _NEAR_M and abs(actor.position[2]) < 4
    )
    return min(gaps, default=math.inf)


def _rows(recorded: Trajectory, changed: Perturbed, frames: Sequence[Frame]) -> list[dict[str, Any]]:
    def pose(trajectory: Trajectory, at: int) -> dict[str, float]:
        point = trajectory.points[at]
        values = point.real, point.imag, trajectory.yaws[at], trajectory.speeds_mps[at]
        return {
            name: round(float(value), 5) for name, value in zip(("x", "y", "yaw", "speed_mps"), values, strict=True)
        }

    return [
        {
            "source_frame": frame.index,
            "recorded": pose(recorded, at),
            "perturbed": pose(changed.trajectory, at),
            "offset": {"x": round(moved.real, 5), "y": round(moved.imag, 5), "yaw": round(turned, 5)},
            "speed_change": round(float(changed.speed_change[at]), 5),
            "steering_change_deg": round(float(steering), 5),
        }
        for at, (frame, (moved, turned), steering) in enumerate(
            zip(frames, _offsets(changed.trajectory, recorded), [*changed.steering_change_deg, 0], strict=True)
        )
    ]


def _depth_camera(route: RouteReader, front: RigCamera) -> DepthCamera | None:
    """One that sees what `front` sees."""
    view = front.mount, front.fov_deg, front.width / front.height
    alike = (each for each in route.cameras if (each.mount, each.fov_deg, each.width / each.height) == view)
    return next((each for each in alike if isinstance(each, DepthCamera)), None)


def _sensors(request: ClipRequest, window: range, draft: Path, rng: np.random.Generator) -> effects.Effects:
    recording = request.recording
    route = RouteReader(recording.folder)
    lidars = [each for each in route.rig.lidars if route.has(each.stream)] if recording.kind == "route" else []
    depth = _depth_camera(route, recording.camera) if recording.camera else None
    drawn = effects.draw(request.settings, rng, pictures=any(map(recording.picture, window)), lidar=bool(lidars))
    for number, index in enumerate(window):
        path, target = recording.picture(index), draft / f"synthetic_{number:04}.jpg"
        if path and path.suffix == ".jpg" and not (drawn.fog_visibility_m or drawn.glare):
            target.write_bytes(effects.marked(decoding.read(path)))
        elif (pixels := sources.picture(recording, index)) is not None:
            away_m = None
            if depth and drawn.fog_visibility_m:
                away_m = effects.fog_distances_m(route.depth_m(index, depth.name), depth.range_m)
            target.write_bytes(drawn.on_picture(pixels, away_m, recording.camera))
        for lidar in lidars:
            name = f"synthetic_{number:04}.laz" if lidar is lidars[0] else f"synthetic_{number:04}.{lidar.name}.laz"
            (draft / name).write_bytes(drawn.on_lidar(route.read(lidar.stream, index), rng))
    return drawn


def _write(request: ClipRequest, draft: Path) -> SyntheticClip:
    window, rng, label = _window(request), np.random.default_rng(request.seed), request.label
    frames = list(islice(request.recording.frames(), window.start, window.stop))
    recorded = _recorded(request.recording, frames)
    gap_m = _gap_m(recorded, recorded, frames)

    def is_clear(driven: Trajectory) -> bool:
        return _gap_m(driven, recorded, frames) >= min(gap_m, camera.CONTACT_M)

    changed = perturb.perturb(recorded, request.sheet.period_s, request.settings, rng, is_clear)
    drawn = _sensors(request, window, draft, rng)
    gaps = {"recorded": gap_m, "perturbed": _gap_m(changed.trajectory, recorded, frames)}
    content = {
        "format": FORMAT,
        "synthetic": True,
        "notice": NOTICE,
        "sensor_data_matches": "recorded",
        "period_s": request.sheet.period_s,
        "source_label": msgspec.structs.replace(label, track=()),
        "effects": drawn,
        "smallest_gap_m": {name: round(gap, 3) if math.isfinite(gap) else None for name, gap in gaps.items()},
        "frames": _rows(recorded, changed, frames),
    }
    preview = f"synthetic_{label.key_frame - window.start:04}.jpg"
    clip = SyntheticClip(
        name=request.folder.name,
        recording=request.sheet.name,
        first_frame=window[0],
        last_frame=window[-1],
        hazard_id=label.hazard_id,
        hazard_type=label.hazard_type,
        effects=drawn.names,
        max_offset_m=round(float(np.abs(changed.trajectory.points - recorded.points).max()), 3),
        preview=preview if (draft / preview).exists() else "",
    )
    (draft / _RECORD).write_bytes(msgspec.json.encode(content | {"clip": clip}))
    return clip


def make(request: ClipRequest) -> SyntheticClip | str:
    """The clip appears whole, by a rename. A string says why there is none."""
    if request.folder.exists():
        stored = files.read_versioned(request.folder / _RECORD, _ClipFile, FORMAT)
        return stored.clip if stored else f"{request.folder} is damaged. Delete it, and run this again."
    draft = request.folder.with_name(f".{request.folder.name}")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        clip = _write(request, draft)
    except (InputError, ValueError, FileNotFoundError, msgspec.DecodeError) as error:
        shutil.rmtree(draft)
        return f"{request.sheet.name}, frame {request.label.key_frame}: {error}"
    files.sync_file_system(draft)
    draft.rename(request.folder)
    return clip
