"""A spinning lidar, cast at the ground and at the same parts that the cameras draw."""

import math
import struct

import numpy as np

from simulator.geometry import HALF_X, HALF_Y, HALF_Z, YAW, Array, Pose, Z, flat, footprints, rotation
from simulator.rays import GROUND_RANGES_M, NearbyScenery, cast
from simulator.shapes import bulk
from simulator.town import Town

TINY, INSIDE_M = np.float32(1e-12), np.float32(0.01)


class Lidar:
    """Each scan goes on from where the last one ended, and covers what the head turns through in one step."""

    def __init__(self, town: Town, attributes: dict[str, str], *, is_upright: bool = True) -> None:
        """One that is mounted upright is cast in a quicker way, which holds only for the tilt of a road."""
        self._town, self._is_upright = town, is_upright
        self._number = {name: float(value) for name, value in attributes.items() if not name.endswith("_name")}
        self._channels, self._range = int(self._number["channels"]), self._number["range"]
        elevation = np.radians(np.linspace(self._number["upper_fov"], self._number["lower_fov"], self._channels))
        self._slope = np.tan(elevation).astype(np.float32)
        self._angle = 0.0
        self._random = np.random.default_rng(int(self._number["noise_seed"]))
        self._scenery = NearbyScenery(town, self._range)

    def scan(self, pose: Pose, dt: float, moving: Array) -> bytes:
        """The payload of one measurement. Points are in the sensor's frame."""
        number = self._number
        columns = max(1, round(number["points_per_second"] * dt / self._channels))
        fov = math.radians(number["horizontal_fov"])
        arc = fov * number["rotation_frequency"] * dt
        azimuth = (self._angle + np.arange(columns) * (arc / columns)) % fov - fov / 2
        self._angle = (self._angle + arc) % fov

        parts = np.vstack([self._scenery.parts(pose), bulk(moving)])
        level = self._upright(pose, azimuth, parts) if self._is_upright else self._tilted(pose, azimuth, parts)
        distance = level * np.hypot(1, self._slope)[:, None]
        intensity = np.exp(np.float32(-number["atmosphere_attenuation_rate"]) * np.minimum(distance, self._range))
        limit, at_zero = number["dropoff_intensity_limit"], number["dropoff_zero_intensity"]
        chance = np.where(intensity > limit, 1, 1 - at_zero + at_zero * intensity / max(limit, 1e-6))
        draw = self._random.random(level.shape, np.float32)
        keep = (distance < self._range) & (draw < chance * (1 - number["dropoff_general_rate"]))
        counts, kept = np.count_nonzero(keep, axis=1), np.flatnonzero(keep)
        column, level = kept - np.arange(0, keep.size, columns).repeat(counts), level.take(kept)
        if number["noise_stddev"]:
            level += self._random.normal(0, number["noise_stddev"], len(level))
        points = np.empty((len(kept), 4), np.float32)
        points[:, 0] = level * np.cos(azimuth).astype(np.float32).take(column)
        points[:, 1] = level * np.sin(azimuth).astype(np.float32).take(column)
        points[:, 2], points[:, 3] = level * self._slope.repeat(counts), intensity.take(kept)
        return struct.pack(f"<fI{self._channels}I", self._angle, self._channels, *counts) + points.tobytes()

    def _upright(self, pose: Pose, azimuth: Array, parts: Array) -> Array:
        """The range in the sensor's own plane, by channel and column."""
        # A tilt of the sensor shears the world: in each direction, heights fall by a share of the range.
        heading = azimuth + math.radians(pose[4])
        axes = rotation(pose)
        tilt = (axes[2, 0] * np.cos(azimuth) + axes[2, 1] * np.sin(azimuth)).astype(np.float32)
        slope = self._slope + tilt[:, None]
        slope[slope == 0] = 1e-7
        level = self._to_ground(pose, heading, slope)
        self._to_parts(level, pose, heading, slope, parts)
        return np.ascontiguousarray(level.T)

    def _tilted(self, pose: Pose, azimuth: Array, parts: Array) -> Array:
        length = np.hypot(1, self._slope)[:, None]
        local = np.stack(np.broadcast_arrays(np.cos(azimuth), np.sin(azimuth), self._slope[:, None]), axis=-1)
        directions = (local / length[..., None]).reshape(-1, 3) @ rotation(pose).T
        distance, _ = cast(self._town, np.array(pose[:3]), directions, parts)
        return np.asarray(distance.reshape(self._channels, -1) / length, np.float32)

    def _to_ground(self, pose: Pose, heading: Array, slope: Array) -> Array:
        """The level range to the ground, by column and channel."""
        ground = self._town.roads.ground
        if ground.is_level:
            level = np.float32(ground.terrain_z - pose[2]) / slope
            return np.where(level > 0, level, np.float32(np.inf))
        # Follow the ground outwards in each direction, as straight pieces between a few ranges.
        points = complex(pose[0], pose[1]) + np.exp(1j * heading)[:, None] * GROUND_RANGES_M
        heights = (ground.under(points, pose[2] + GROUND_RANGES_M * 0.03 - 1.5)[0] - pose[2]).astype(np.float32)
        ranges = GROUND_RANGES_M.astype(np.float32)
        horizon = np.maximum.accumulate(heights / ranges, axis=1)
        piece = (horizon.T[:, :, None] < slope).sum(axis=0, dtype=np.int8)
        end = np.clip(piece, 1, len(ranges) - 1)
        near, far = ranges[end - 1], ranges[end]
        above_near = slope * near - np.take_along_axis(heights, end - 1, axis=1)
        above_far = slope * far - np.take_along_axis(heights, end, axis=1)
        level = near + (far - near) * above_near / np.maximum(above_near - above_far, 1e-6)
        return np.where((piece < len(ranges)) & (level > 0), level, np.float32(np.inf))

    def _to_parts(self, level: Array, pose: Pose, heading: Array, slope: Array, parts: Array) -> None:
        """Shorten `level` wherever a part is in the way."""
        # Pair each part with the columns between its leftmost and its rightmost corner.
        eye = complex(pose[0], pose[1])
        towards = flat(parts) - eye + 1e-9
        spread = np.angle((footprints(parts) - eye) / towards[:, None])
        low, high = spread.min(axis=1), spread.max(axis=1)
        span = np.where(high - low > math.pi, math.tau - 1e-6, high - low)
        low = (np.angle(towards) + low) % math.tau
        order = np.argsort(heading % math.tau)
        turns = heading[order] % math.tau
        turns = np.concatenate([turns, turns + math.tau])
        first = turns.searchsorted(low)
        counts = turns.searchsorted(low + span) - first
        column = order.take(_runs(first, counts), mode="wrap")

        # Where each pair's ray enters and leaves the footprint.
        local = towards * np.exp(-1j * parts[:, YAW])
        middle_z = parts[:, Z] - pose[2]
        rows = [local.real, local.imag, parts[:, HALF_X] + 0.002, parts[:, HALF_Y] + 0.002, parts[:, YAW]]
        rows += [middle_z + parts[:, HALF_Z], middle_z - parts[:, HALF_Z]]
        x, y, half_x, half_y, yaw, top, bottom = np.array(rows, np.float32).repeat(counts, axis=1)
        angle = heading.astype(np.float32).take(column) - yaw
        per_x, per_y = 1 / (np.cos(angle) + TINY), 1 / (np.sin(angle) + TINY)
        x, y, half_x, half_y = x * per_x, y * per_y, half_x * np.abs(per_x), half_y * np.abs(per_y)
        enter, leave = np.maximum(np.maximum(x - half_x, y - half_y), INSIDE_M), np.minimum(x + half_x, y + half_y)
        hit = (enter < leave) & (enter < self._range) & ((enter > INSIDE_M) | (top < 0) | (bottom > 0))
        leave = np.maximum(leave, INSIDE_M)

        # Each pair covers a run of channels: those between the slopes to its lowest and its highest edge.
        tilt = slope[column, 0] - self._slope[0]
        steepest = np.maximum(top / enter, top / leave) - tilt
        flattest = np.minimum(bottom / enter, bottom / leave) - tilt
        first = (-self._slope).searchsorted(-steepest)
        counts = ((-self._slope).searchsorted(-flattest) - first) * hit
        ray = _runs(column * self._channels + first, counts)
        # A ray that passes over or under the near side meets the top or the bottom.
        lid = np.where(top < 0, top, np.maximum(bottom, 0)).repeat(counts) / slope.take(ray)
        np.minimum.at(level.reshape(-1), ray, np.maximum(enter.repeat(counts), lid))


def _runs(starts: Array, counts: Array) -> Array:
    """For each start, that many numbers counting up from it, all in one array."""
    return np.asarray(np.arange(counts.sum()) + (starts + counts - counts.cumsum()).repeat(counts))
