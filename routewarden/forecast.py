"""A rough forecast of the time, bytes and inodes that the pending routes will take."""

import math
import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from daemon.deployment.host import Check
from routestore.frames import presets
from routestore.frames.rig import AnySensor, DepthCamera, Rig, RigCamera, RigLidar
from routestore.plan import Planned
from routewarden.config import Config
from routewarden.fingerprint import rig_of
from routewarden.planning.draft import MEAN_SPEED_MPS
from routewarden.terminal import duration, size

_STANDIN_TICKS_PER_S, _SERVER_TICKS_PER_S = 200, 25  # for one slot, with the default rig
_WINDING = 1.25  # road length over the straight line between key points
_SAMPLE = 200

# The sizes of files from a real server.
_LABEL_BYTES, _BIRDS_EYE_BYTES, _SMALL_FILE_BYTES = 10_000, 5_000, 4_096
_BYTES_PER_PIXEL = {"rgb": 0.39, "semantics": 0.04, "instances": 0.12, "depth": 0.16}
_WIDE_DEPTH_BYTES_PER_PIXEL = 0.7  # an estimate, for 16 bits
_BYTES_PER_RAY, _INTENSITY_BYTES_PER_RAY, _KEPT_SHARE = 3.3, 1.2, 0.55


def _file_bytes(sensor: AnySensor) -> float:
    if isinstance(sensor, RigCamera):
        is_wide = isinstance(sensor, DepthCamera) and sensor.bits == 16
        return (
            sensor.width * sensor.height * (_WIDE_DEPTH_BYTES_PER_PIXEL if is_wide else _BYTES_PER_PIXEL[sensor.kind])
        )
    if isinstance(sensor, RigLidar):
        rays = sensor.points_per_second / sensor.rotation_hz * (_KEPT_SHARE if sensor.drop_off else 1)
        return rays * (_BYTES_PER_RAY + (0 if sensor.xyz_only else _INTENSITY_BYTES_PER_RAY))
    return _SMALL_FILE_BYTES


def frame_bytes(rig: Rig) -> int:
    return round(_LABEL_BYTES + _BIRDS_EYE_BYTES * len(rig.birds_eye_streams) + sum(map(_file_bytes, rig.sensors)))


def _ticks_per_s(rig: Rig, standin: bool) -> float:
    """The stand-in's time goes with the pixels. A GPU's is taken to go with the cameras, since each is a pass."""
    usual = presets.CAMERA.cameras
    if standin:
        pixels, usual_pixels = (sum(each.width * each.height for each in cameras) for cameras in (rig.cameras, usual))
        return _STANDIN_TICKS_PER_S / max(1, pixels / usual_pixels)
    return _SERVER_TICKS_PER_S / max(1, len(rig.cameras) / len(usual))


def _length_m(planned: Planned) -> float:
    route = planned.route
    return (
        route.generated.length_m
        if route.generated
        else _WINDING * sum(math.dist(*leg) for leg in pairwise(route.points))
    )


def forecast(root: Path, config: Config, routes: Sequence[Planned], more: int, standin: bool) -> Check:
    """For `routes`, and `more` that are yet to be generated."""
    sample = routes[:: len(routes) // _SAMPLE + 1]
    metres = sum(map(_length_m, sample)) * len(routes) / max(len(sample), 1) + more * config.plan.length_m
    rig = rig_of(config)
    frames = round(metres / MEAN_SPEED_MPS * rig.rate_hz)
    needed_bytes, needed_files = frames * frame_bytes(rig), frames * len(rig.streams)
    seconds = frames * rig.ticks_per_frame / _ticks_per_s(rig, standin) / (config.slots or len(config.gpus) or 1)
    disk = os.statvfs(next(folder for folder in (root, *root.parents) if folder.exists()))
    free_bytes = disk.f_bavail * disk.f_frsize
    free = f"{size(free_bytes)} and {disk.f_favail:,}" if disk.f_files else size(free_bytes)
    text = (
        f"Expect about {frames:,} frames in {duration(seconds)}, taking up to {size(needed_bytes)} and "
        f"{needed_files:,} inodes; {free} are free."
    )
    if needed_bytes + (config.disk.min_free_mib << 20) > free_bytes or (disk.f_files and needed_files > disk.f_favail):
        return Check("disk", f"{text} The run will pause when the disk is nearly full: make room.", "warning")
    return Check("disk", text)
