"""Pinhole cameras. Colour, depth and labels paint the same faces in the same order, far to near, so they agree."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from simulator.geometry import Array, Pose, rotation
from simulator.shapes import (
    ANCHOR,
    ANCHOR_X,
    ANCHOR_Y,
    ANCHOR_Z,
    COLOUR,
    CORNERS,
    FACE_COLUMNS,
    GLOW,
    LABEL,
    LAYER,
    NORMAL,
    PLANE,
    REACH,
    UPRIGHT,
)
from simulator.town import Town
from simulator.weather import Lighting
from simulator.wire import Label

NEAR_M, FAR_M = 0.4, 1000.0
CELL_M, SECTORS = 8.0, 24
"""The faces that may be in view are listed anew when the camera leaves its cell or its sector of headings."""
OTHER_LEVEL_M = 5.5
GRASS = (70, 118, 92)
GRAIN_MEAN, GRAIN_SPREAD = 30, 13
RAIN_STREAKS = 90
_EACH_CORNER = np.arange(12) % 3

cv2.setNumThreads(0)


class View(NamedTuple):
    """The faces in the picture, in the order of painting."""

    faces: Array
    polygons: list[Array]
    distance: Array
    eye: Array
    axes: Array


class Camera:
    """Each picture is BGRA, and is overwritten by the next."""

    def __init__(self, town: Town, width: int, height: int, fov_degrees: float) -> None:
        self._town, self._width, self._height = town, width, height
        self._half_fov = math.radians(fov_degrees) / 2
        self._focal = focal = width / 2 / math.tan(self._half_fov)
        # From forward, right and up to column and row (both times depth), and depth. Pixel centres are whole numbers.
        self._lens = np.array([[width / 2 - 0.5, focal, 0], [height / 2 - 0.5, 0, -focal], [1, 0, 0]])
        # A face is out of view if all its corners are on the wrong side of one of these planes.
        self._frustum = np.array([[1, 0, 1], [-1, 0, width], [0, 1, 1], [0, -1, height], [0, 0, 1]], np.float32)
        self._picture = np.empty((height, width, 4), np.uint8)
        self._pixels = self._picture.view(np.uint32)[..., 0]
        self._listed: tuple[tuple[float, ...], Array] = (), np.zeros(0)
        self._sky: tuple[Lighting | None, float, Array] = None, 0.0, np.zeros(0)
        self._random = np.random.default_rng(0)

    def _static_faces(self, pose: Pose) -> Array:
        sector = round(pose[4] / 360 * SECTORS)
        key = pose[0] // CELL_M, pose[1] // CELL_M, sector, abs(pose[3]) + abs(pose[5]) < 8
        if key != self._listed[0]:
            middle = complex(key[0] + 0.5, key[1] + 0.5) * CELL_M
            faces = self._town.faces_near(middle, CELL_M)
            reach = np.hypot(faces[:, ANCHOR_X] - middle.real, faces[:, ANCHOR_Y] - middle.imag) - CELL_M
            faces = faces[reach < faces[:, REACH]]
            spread = self._half_fov + math.pi / SECTORS + 0.12
            if key[3] and spread < math.pi / 2:
                for side in (-1, 1):
                    inward = np.exp(1j * (sector * math.tau / SECTORS + side * (spread - math.pi / 2)))
                    depth = (faces[:, 0:12:3] - middle.real) * inward.real + (
                        faces[:, 1:12:3] - middle.imag
                    ) * inward.imag
                    faces = faces[depth.max(axis=1) > -CELL_M]
            terrain = np.zeros((1, FACE_COLUMNS), np.float32)
            z = self._town.roads.ground.terrain_z
            corners = middle + FAR_M * np.array([1, 1j, -1, -1j])
            terrain[0, CORNERS] = np.column_stack([corners.real, corners.imag, [z] * 4]).ravel()
            terrain[0, NORMAL], terrain[0, ANCHOR] = (0, 0, 1), (middle.real, middle.imag, -np.inf)
            terrain[0, PLANE] = z
            terrain[0, COLOUR], terrain[0, LABEL], terrain[0, REACH] = GRASS, Label.TERRAIN, np.inf
            self._listed = key, np.vstack([terrain, faces])
        return self._listed[1]

    def _view(self, pose: Pose, moving: Array) -> View:
        eye, axes = np.array(pose[:3], np.float32), rotation(pose)
        faces = np.concatenate([self._static_faces(pose), moving])
        distance = np.hypot(faces[:, ANCHOR_X] - eye[0], faces[:, ANCHOR_Y] - eye[1])
        facing = faces[:, NORMAL] @ eye > faces[:, PLANE]
        index = np.flatnonzero(facing & (distance < faces[:, REACH]))
        faces, distance = faces.take(index, axis=0), distance[index]

        points = (faces[:, CORNERS] - eye[_EACH_CORNER]).reshape(-1, 3) @ (axes @ self._lens.T).astype(np.float32)
        # Four one-byte flags, one a corner, are read as one number.
        sides = self._frustum @ points.T
        sides[4] -= NEAR_M
        inside = (sides > 0).view(np.uint32)
        index = np.flatnonzero(inside.all(axis=0))

        # What lies on the ground comes first, by layer, then the rest by distance; and a lower level before this one.
        layer = faces[index, LAYER]
        rank = np.where(layer == UPRIGHT, 2 * FAR_M - distance[index], layer)
        index = index[np.argsort(rank - 4 * FAR_M * (faces[index, ANCHOR_Z] < eye[2] - OTHER_LEVEL_M), kind="stable")]
        points = points.reshape(-1, 4, 3).take(index, axis=0)
        polygons = list(np.rint(points[..., :2] / np.maximum(points[..., 2:], NEAR_M)).astype(np.int32))
        for cut in np.flatnonzero(inside[4, index] != 0x01010101).tolist():
            polygons[cut] = _clipped(points[cut].tolist())
        return View(faces.take(index, axis=0), polygons, distance[index], eye, axes)

    def colour(self, pose: Pose, moving: Array, light: Lighting, *, photo: bool) -> Array:
        view = self._view(pose, moving)
        faces, distance = view.faces, view.distance[:, None]
        lit = light.ambient + np.maximum(faces[:, NORMAL] @ light.sun, 0)[:, None]
        upright = faces[:, LAYER, None] == UPRIGHT
        if light.night:
            lit += light.night * np.where(upright, 0.4 * np.exp(distance / -25), 0.25)
        if light.wet:
            lit *= 1 - 0.3 * light.wet * ~upright
        # Long faces on the ground would show as bands of fog, so they all get that of a middle distance.
        clear = np.exp(np.where(upright, distance, 12) / -light.visibility_m)
        colours = light.haze + (faces[:, COLOUR] * np.maximum(lit, faces[:, GLOW, None]) - light.haze) * clear
        dim = GRAIN_MEAN * (1 - 0.6 * light.night) if photo else 0
        packed, sky = _packed(colours - dim), self._sky_rows(pose[3], light, dim)
        if pose[5] == 0 and len(faces) and faces[0, LABEL] == Label.TERRAIN:  # whole rows are quicker to fill
            horizon = max(view.polygons[0][:, 1].min(), 0)
            self._pixels[:horizon], self._pixels[horizon:] = sky[:horizon], packed[0]
            view.polygons[0] = view.polygons[0][:1]
        else:
            self._pixels[:] = sky
        self._paint(self._pixels.view(np.int32), view, packed.view(np.int32))
        if light.rain:
            starts = self._random.random((int(RAIN_STREAKS * light.rain), 1, 2)) * (self._width, self._height)
            streaks = (starts + np.array([(0, 0), (2, self._height / 30)])).astype(np.int32)
            cv2.polylines(self._picture, list(streaks), False, (*(light.haze * 0.9).tolist(), 255))
        if photo:  # the texture slides with the camera, and stands still when it does
            grain = _grain(self._width, self._height, round(dim / GRAIN_MEAN, 1))
            shift = round((pose[0] + 1.7 * pose[1]) * 9 + math.radians(pose[4]) * self._focal) % self._width
            cv2.add(self._picture, grain[shift : shift + self._pixels.size].reshape(self._picture.shape), self._picture)
        return self._picture

    def labels(self, pose: Pose, moving: Array, ids: Callable[[Array], Array] | None = None) -> Array:
        """The label is in the red channel. With `ids` for the faces, green holds an id's low byte and blue its high."""
        view = self._view(pose, moving)
        self._pixels[:] = 0xFF000000 | Label.SKY << 16
        colours = view.faces[:, LABEL].astype(np.uint32) << 16 | np.uint32(0xFF000000)
        if ids:
            colours |= ids(view.faces).astype(np.uint16).byteswap()
        self._paint(self._pixels.view(np.int32), view, colours.view(np.int32))
        return self._picture

    def depth(self, pose: Pose, moving: Array) -> Array:
        """Distance along the camera's axis, as 24 bits of 1000 m with the lowest byte in the red channel."""
        view = self._view(pose, moving)
        # On a plane, inverse depth is linear in column and row.
        normal = view.faces[:, NORMAL]
        offset = view.faces[:, PLANE] - normal @ view.eye.astype(float)
        planes = normal @ view.axes @ np.linalg.inv(self._lens) / offset[:, None] * FAR_M
        planes = np.vstack([planes, np.zeros(3)]).astype(np.float32)
        # Paint which face shows where, then work by runs of one face along a row.
        numbers, columns = self._depth_buffers
        numbers[:] = len(view.faces)
        self._paint(numbers, view, np.arange(len(view.faces)))
        changes = np.ones(numbers.shape, bool)
        np.not_equal(numbers[:, 1:], numbers[:, :-1], out=changes[:, 1:])
        starts = np.flatnonzero(changes)
        lengths, (per_column, per_row, constant) = np.diff(starts, append=numbers.size), planes[numbers.take(starts)].T
        inverse = per_column.repeat(lengths).reshape(numbers.shape)
        inverse *= columns
        inverse += (
            (per_row * (starts // self._width).astype(np.float32) + constant).repeat(lengths).reshape(numbers.shape)
        )
        np.divide(np.float32(2**24 - 1), np.maximum(inverse, 1, out=inverse), out=inverse)
        self._pixels[:] = inverse
        self._pixels |= 0xFF000000
        return np.asarray(cv2.cvtColor(self._picture, cv2.COLOR_RGBA2BGRA, self._picture))

    @cached_property
    def _depth_buffers(self) -> tuple[Array, Array]:
        return np.empty(self._pixels.shape, np.uint16), np.arange(self._width, dtype=np.float32)

    @staticmethod
    def _paint(canvas: Array, view: View, values: Array) -> None:
        fill = cv2.fillConvexPoly
        for polygon, value in zip(view.polygons, values.tolist(), strict=True):
            fill(canvas, polygon, value)

    def _sky_rows(self, pitch: float, light: Lighting, dim: float) -> Array:
        if self._sky[0] is not light or self._sky[1] != pitch:
            rows = np.arctan((self._height / 2 - np.arange(self._height)) / self._focal) + math.radians(pitch)
            colours = light.haze - dim + (light.zenith - light.haze) * np.clip(rows * 2, 0, 1)[:, None]
            self._sky = light, pitch, _packed(colours)[:, None]
        return self._sky[2]


def _packed(colours: Array) -> Array:
    """Opaque pixels, as one number each."""
    pixels = np.full((len(colours), 4), 255, np.uint8)
    pixels[:, :3] = np.minimum(np.maximum(colours, 0), 255)
    return pixels.view(np.uint32)[:, 0]


def _clipped(corners: list[list[float]]) -> Array:
    """The outline of what is beyond the near plane of a face that crosses it."""
    outline: list[float] = []
    u0, v0, depth0 = corners[-1]
    for u, v, depth in corners:
        if (depth > NEAR_M) != (depth0 > NEAR_M):
            share = (NEAR_M - depth0) / (depth - depth0)
            outline += (u0 + (u - u0) * share) / NEAR_M + 0.5, (v0 + (v - v0) * share) / NEAR_M + 0.5
        if depth > NEAR_M:
            outline += u / depth + 0.5, v / depth + 0.5
        u0, v0, depth0 = u, v, depth
    return np.array(outline or (-1, -1)).astype(np.int32).reshape(-1, 2)


@lru_cache(8)
def _grain(width: int, height: int, strength: float) -> Array:
    """Pixels of texture with detail at every scale, as in a photograph; one row too many, so that it can slide."""
    random, texture = np.random.default_rng(0), np.zeros((height + 1, width, 3), np.float32)
    for scale, weight in ((1, 0.4), (2, 0.55), (4, 0.5), (9, 0.45), (24, 0.4)):
        noise = random.standard_normal((height // scale + 1, width // scale + 1, 4), np.float32)
        texture += weight * cv2.resize(noise[..., :1] + 0.15 * noise[..., 1:], (width, height + 1))
    pixels = np.zeros(((height + 1) * width, 4), np.uint8)
    pixels[:, :3] = np.clip((GRAIN_MEAN + GRAIN_SPREAD * texture.reshape(-1, 3)) * strength, 0, 255)
    return pixels
