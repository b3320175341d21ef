"""A whole sweep from the parts that the ticks send, the hits on a box, and the LAZ file."""

import io
import time
from collections.abc import Sequence

import carla
import laspy
import lazrs
import numpy as np
from laspy.vlrs.known import LasZipVlr
from numpy.typing import NDArray

from collector.capture.encoding import Encoded
from collector.capture.sensors import SensorError, transform_of
from routestore.frames.decoding import FULL_INTENSITY, Cloud
from routestore.frames.rig import Mount
from routestore.previews import SweepPreview

SCALE_M = 0.01
_MARGIN_M = 0.05  # hits lie on a box's faces, so it is grown by this much, and lifted off the road by as much
_RECORD_WORDS = 5  # point format 0 is x, y, z and two more words: the intensity, and the ring and the age
_SLICE_POINTS = 6000


def merge(
    pieces: Sequence[tuple[carla.LidarMeasurement, carla.Transform]], ego: carla.Transform, mount: Mount
) -> Cloud:
    """Joins the pieces of a sweep in the frame of `ego`. Each comes with the ego's pose on its own tick.

    A reading's own `transform` is of no use: on a large map it counts from an origin that moves with the ego.
    """
    world_to_ego = np.linalg.inv(ego.get_matrix())
    sensor_to_ego = np.array(transform_of(mount).get_matrix())
    parts = []
    for piece, pose in pieces:
        to_ego = (world_to_ego @ np.array(pose.get_matrix()) @ sensor_to_ego).astype(np.float32)
        points = np.frombuffer(piece.raw_data, np.float32).reshape(-1, 4)
        parts.append(np.einsum("ij,jn->in", to_ego[:3, :3], np.ascontiguousarray(points.T[:3])) + to_ego[:3, 3:])
    cloud: Cloud = np.concatenate(parts, axis=1)
    if not np.isfinite(cloud).all():
        raise SensorError("The lidar sweep holds a point that is not finite.")
    return cloud


def point_details(pieces: Sequence[carla.LidarMeasurement]) -> NDArray[np.int32]:
    """The last two words of each point's record, for `laz`. The newest piece comes first.

    The ring is stored as LAS's user data, and the age in ticks as its point source.
    """
    words = []
    for age, piece in enumerate(pieces):
        intensity = np.frombuffer(piece.raw_data, np.float32)[3::4]
        counts = [piece.get_point_count(channel) for channel in range(piece.channels)]
        if sum(counts) != len(intensity):
            raise SensorError("The lidar's counts of points by channel do not add up to its points.")
        ring = np.arange(len(counts)).repeat(counts)
        words.append([np.rint(np.clip(intensity, 0, 1) * FULL_INTENSITY), ring << 8 | age << 16])
    return np.concatenate(words, axis=1).T.astype(np.int32)


def hits(cloud: Cloud, box_to_ego: NDArray[np.float64], extent: tuple[float, float, float]) -> int:
    """How many points lie on a box, given by the transform of its centre and its half sizes."""
    grown = np.add(extent, _MARGIN_M)
    (x, y), (reach_x, reach_y) = box_to_ego[:2, 3].tolist(), (np.abs(box_to_ego[:2, :3]) @ grown + SCALE_M).tolist()
    xs, ys = cloud[:2]
    near = np.flatnonzero((xs > x - reach_x) & (xs < x + reach_x) & (ys > y - reach_y) & (ys < y + reach_y))
    if not near.size:
        return 0
    local = box_to_ego[:3, :3].T @ (cloud.take(near, axis=1) - box_to_ego[:3, 3:])
    inside = (np.abs(local) < grown[:, None]).all(axis=0)
    return int(np.count_nonzero(inside & (local[2] > _MARGIN_M - extent[2])))


def laz(cloud: Cloud, details: NDArray[np.int32] | None = None) -> bytes:
    """laspy's own writer would scan every slice for the header's statistics, at half the cost of compressing it."""
    lowest = cloud.min(axis=1) if cloud.size else np.zeros(3, np.float32)
    steps = np.rint((cloud - lowest[:, None]) / np.float32(SCALE_M))
    points = np.zeros((cloud.shape[1], _RECORD_WORDS), "<i4")
    points[:, :3] = steps.T
    if details is not None:
        points[:, 3:] = details

    compression = lazrs.LazVlr.new_for_compression(0, 0)
    header = laspy.LasHeader(point_format=0)
    header.point_count, header.are_points_compressed = len(points), True
    header.scales, header.offsets = np.full(3, SCALE_M), lowest.astype(float)
    header.mins, header.maxs = header.offsets, header.offsets + steps.max(axis=1, initial=0).astype(float) * SCALE_M
    header.vlrs.append(LasZipVlr(compression.record_data()))
    file = io.BytesIO()
    header.write_to(file)
    compressor = lazrs.LasZipCompressor(file, compression)
    for start in range(0, len(points), _SLICE_POINTS):
        time.sleep(0)  # the compressor holds the GIL, which the tick thread must get between slices
        compressor.compress_many(points[start : start + _SLICE_POINTS].view(np.uint8).ravel())
    compressor.done()
    return file.getvalue()


def encode(cloud: Cloud, details: NDArray[np.int32] | None = None) -> Encoded:
    """The preview holds 16 bits a coordinate, so its steps are coarser than the file's in a cloud of over 327 m."""
    step_m = max(SCALE_M, float(np.abs(cloud).max(initial=0)) / np.iinfo(np.int16).max)
    words = np.zeros(0, np.int32) if details is None else details[:, 1]
    ring, age_ticks = int((words >> 8 & 0xFF).max(initial=0)), int((words >> 16).max(initial=0))
    preview = SweepPreview(np.rint(cloud / np.float32(step_m)).astype(np.int16), step_m, ring, age_ticks)
    return Encoded(laz(cloud, details), preview)
