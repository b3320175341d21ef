"""A route's measurements, and the ego's motion in right-handed axes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from curation.export import axes
from routestore import evidence
from routestore.errors import InputError
from routestore.frames import clock
from routestore.frames.labels import Measurement
from routestore.frames.projection import Floats
from routestore.frames.reader import UNREADABLE, RouteReader
from routestore.frames.streams import MEASUREMENTS

START_US = 1_577_836_800 * 10**6  # 2020-01-01: simulated time has no date, and many tools take a stamp of 0 for none
TICK_US = round(clock.TICK_S * 1e6)
GRAVITY = 9.80665


class UnreadableRouteError(InputError):
    pass


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*UNREADABLE, evidence.EvidenceError) as error:
        raise UnreadableRouteError(f"{path} cannot be read: {error}. `routewarden audit` checks a dataset.") from error


def measurements(route: RouteReader, count: int) -> list[Measurement]:
    frames = []
    for index in range(count):
        with reading(route.path(MEASUREMENTS, index)):
            frames.append(route.measurement(index))
    return frames


class Motion(NamedTuple):
    """A row for each tick of the evidence, or else for each frame. Vectors are in the world, and yaw is unwrapped."""

    ticks: NDArray[np.int64]  # 0 is the first frame's
    position: Floats
    yaw: Floats
    velocity: Floats  # level

    def rate_of(self, values: Floats) -> Floats:
        if len(self.ticks) < 2:
            return np.zeros_like(values)
        return np.asarray(np.gradient(values, self.ticks * clock.TICK_S, axis=0), np.float64)


def of(route: RouteReader, frames: list[Measurement]) -> Motion:
    step = route.rig.ticks_per_frame
    if (route.folder / evidence.EVIDENCE_FILE).exists():
        with reading(route.folder / evidence.EVIDENCE_FILE):
            log = evidence.read(route.folder)
            if len(log.ticks) <= step * (len(frames) - 1):
                raise ValueError("the evidence is shorter than the frames")
        first = log.first_saved_tick({index: frame.pos_global for index, frame in enumerate(frames)}, step)
        ticks = np.arange(len(log.ticks)) - first
        position = [tick.position for tick in log.ticks]
        yaw = [math.radians(tick.yaw_deg) for tick in log.ticks]
        velocity = [(*tick.velocity, 0.0) for tick in log.ticks]
    else:
        ticks = step * np.arange(len(frames))
        position = [(*each.pos_global, each.ego_matrix[2][3]) for each in frames]
        yaw = [each.theta for each in frames]
        velocity = [(each.speed * math.cos(each.theta), each.speed * math.sin(each.theta), 0.0) for each in frames]
    return Motion(ticks, axes.points(position), np.unwrap(0.0 - np.array(yaw)), axes.points(velocity))


def frame_poses(frames: list[Measurement]) -> Floats:
    """From the ego's origin to the world."""
    return axes.pose([frame.ego_matrix for frame in frames])


class AxleMotion(NamedTuple):
    """Of the point under the rear axle, from the first frame to the last. Vectors are in the ego's axes."""

    ticks: NDArray[np.int64]
    poses: Floats
    velocity: Floats
    acceleration: Floats  # without gravity
    turn_rates: Floats


def at_rear_axle(route: RouteReader, frames: list[Measurement]) -> AxleMotion:
    """The evidence has no pitch or roll, so a tick between two frames has those of the earlier one."""
    motion, step = of(route, frames), route.rig.ticks_per_frame
    frame = np.clip(motion.ticks // step, 0, len(frames) - 1)
    saved = frame_poses(frames)[frame]
    turned = motion.yaw - np.arctan2(saved[:, 1, 0], saved[:, 0, 0])
    poses = np.array([axes.placed(0, 0, 0, angle) for angle in turned.tolist()]) @ saved
    poses[:, :3, 3] = motion.position
    is_saved = motion.ticks == frame * step
    poses[is_saved] = saved[is_saved]
    origins, poses = poses[:, :3, 3], poses @ axes.rear_axle(route.rig)

    turn_rates = motion.rate_of(motion.yaw)[:, None] * (0.0, 0.0, 1.0)
    velocity = motion.velocity + np.cross(turn_rates, poses[:, :3, 3] - origins)
    velocity[:, 2] = motion.rate_of(poses[:, 2, 3])
    in_world = (velocity, motion.rate_of(velocity), turn_rates)
    kept = (motion.ticks >= 0) & (motion.ticks <= step * (len(frames) - 1))
    in_ego = (np.einsum("nji,nj->ni", poses[:, :3, :3], vectors)[kept] for vectors in in_world)
    return AxleMotion(motion.ticks[kept], poses[kept], *in_ego)
