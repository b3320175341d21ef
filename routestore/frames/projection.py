"""From a rig's calibration to matrices and pixels, in CARLA's axes: x forward, y right and z up.

Points are arrays of three rows. The top left pixel covers the columns and rows from 0 to 1.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from routestore.frames.labels import BoxLabel
from routestore.frames.rig import Mount, RigCamera, RigRadar

Floats = NDArray[np.float64]
AnyFloats = NDArray[np.float32] | Floats

NEAR_M = 0.1  # what is nearer to a camera than this is not in its picture
CORNER_SIGNS = np.array(list(product((-1.0, 1.0), repeat=3))).T
BOX_EDGES = tuple((one, one | bit) for one in range(8) for bit in (1, 2, 4) if not one & bit)  # of `box_corners`
_EDGE_STARTS, _EDGE_ENDS = np.array(BOX_EDGES).T


def to_ego(mount: Mount) -> Floats:
    """The 4x4 matrix from a sensor's frame to the ego's. It equals that of a `carla.Transform`."""
    (cy, sy), (cp, sp), (cr, sr) = ((math.cos(angle), math.sin(angle)) for angle in map(math.radians, mount[3:]))
    return np.array(
        [
            [cp * cy, cy * sp * sr - sy * cr, -cy * sp * cr - sy * sr, mount.x],
            [cp * sy, sy * sp * sr + cy * cr, -sy * sp * cr + cy * sr, mount.y],
            [sp, -cp * sr, cp * cr, mount.z],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


def transformed(matrix: Floats, points: AnyFloats) -> Floats:
    return np.asarray(matrix[:3, :3] @ points + matrix[:3, 3:], np.float64)


def camera_matrix(camera: RigCamera) -> Floats:
    """The 3x4 matrix from the ego frame to column and row, both times depth, and depth."""
    forward, right, up, _ = np.linalg.inv(to_ego(camera.mount))
    return np.asarray(np.array(camera.intrinsics) @ np.array([right, -up, forward]), np.float64)


def project(camera: RigCamera, points: AnyFloats) -> Floats:
    """Rows of column, row and depth along the camera's axis, for points in the ego frame. Mind `in_picture`."""
    pixels = transformed(camera_matrix(camera), points)
    pixels[:2] /= np.maximum(pixels[2], 1e-9)
    return pixels


def in_picture(camera: RigCamera, pixels: Floats) -> NDArray[np.bool_]:
    """Which results of `project` are in front of the camera and within its picture."""
    column, row, depth = pixels
    return np.asarray((depth > NEAR_M) & (column >= 0) & (column < camera.width) & (row >= 0) & (row < camera.height))


def box_centre(box: BoxLabel) -> tuple[float, float, float]:
    """In the ego frame. For a route that did not store it: a walker's origin is its middle, and others' the ground."""
    if box.centre:
        return box.centre
    x, y, z = box.position
    return x, y, z if box.kind == "walker" else z + box.extent[2]


def box_to_ego(box: BoxLabel, ego_matrix: Sequence[Sequence[float]] | None = None) -> Floats:
    """The 4x4 matrix from a box's centre. Without the frame's `ego_matrix`, the box is taken to be level with it."""
    matrix = to_ego(Mount(*box_centre(box), math.degrees(box.yaw)))
    if ego_matrix is not None and box.matrix:
        matrix[:3, :3] = np.array(ego_matrix)[:3, :3].T @ np.array(box.matrix)[:3, :3]
    return matrix


def box_corners(box: BoxLabel, ego_matrix: Sequence[Sequence[float]] | None = None) -> Floats:
    """Eight points in the ego frame. The last four are at its front."""
    return transformed(box_to_ego(box, ego_matrix), CORNER_SIGNS * np.array(box.extent)[:, None])


def radar_directions(detections: AnyFloats) -> AnyFloats:
    """The rows of a radar's file as unit vectors in the radar's own frame."""
    _, azimuth, altitude, _ = detections.T
    level = np.cos(altitude)
    return np.array([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(altitude)])


def radar_points(radar: RigRadar, detections: AnyFloats) -> Floats:
    """The rows of a radar's file as points in the ego frame."""
    return transformed(to_ego(radar.mount), radar_directions(detections) * detections[:, 3])


def segments(matrix: Floats, starts: Floats, ends: Floats) -> Floats:
    """Lines in the ego frame, as pairs of pixels of a `camera_matrix`. What is behind the camera is cut off."""
    pairs = np.stack((transformed(matrix, starts).T, transformed(matrix, ends).T), axis=1)
    pairs = pairs[pairs[:, :, 2].max(axis=1) > NEAR_M]
    for end in (0, 1):
        cut = pairs[:, end, 2] < NEAR_M
        behind, ahead = pairs[cut, end], pairs[cut, 1 - end]
        pairs[cut, end] = behind + (ahead - behind) * (NEAR_M - behind[:, 2:]) / (ahead[:, 2:] - behind[:, 2:])
    return np.asarray(pairs[:, :, :2] / pairs[:, :, 2:], np.float64)


def box_segments(matrix: Floats, corners: Floats) -> Floats:
    """The edges of a box, as `segments` gives them."""
    return segments(matrix, corners[:, _EDGE_STARTS], corners[:, _EDGE_ENDS])
