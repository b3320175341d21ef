"""A rough forecast of the time, bytes and inodes that the pending routes will take."""

import math
import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from daemon.deployment.host import Check
from routestore.frames.clock import TICKS_PER_FRAME
from routestore.frames.rig import SENSOR_SETS
from routestore.plan import Planned
from routewarden.config import Config
from routewarden.planning.draft import METRES_PER_FRAME
from routewarden.terminal import duration, size

_STANDIN_FRAMES_PER_S = 200 / TICKS_PER_FRAME  # for one slot
_SERVER_FRAMES_PER_S = 25 / TICKS_PER_FRAME  # for one slot, at 25 ticks a second
_WINDING = 1.25  # road length over the straight line between key points
_SAMPLE = 200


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
    frames = round(metres / METRES_PER_FRAME)
    streams = SENSOR_SETS[config.collector.sensors].streams
    needed_bytes, needed_files = frames * sum(stream.typical_bytes for stream in streams), frames * len(streams)
    seconds = (
        frames / (_STANDIN_FRAMES_PER_S if standin else _SERVER_FRAMES_PER_S) / (config.slots or len(config.gpus) or 1)
    )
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
