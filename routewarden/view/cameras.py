"""The cameras' pictures in a grid, with the labels projected into each through the stored calibration."""

import math

import cv2
import numpy as np
from msgspec.structs import replace

from routestore.frames import decoding, projection
from routestore.frames.decoding import Pixels
from routestore.frames.projection import Floats
from routestore.frames.reader import UNREADABLE, RouteReader
from routestore.frames.rig import AnyCamera, DepthCamera, RgbCamera
from routewarden.view import drawing
from routewarden.view.moment import FAULT, FUTURE, ROUTE, SIGNALS, TARGET, Moment
from routewarden.view.story import Story

WIDTH = 1024
MAX_HEIGHT = 544
_EMPTY_HEIGHT = 32
_DEPTH_SHOWN_M = 80.0


def _shown(route: RouteReader) -> list[AnyCamera]:
    """The colour cameras, or else those of any type. Those that look ahead come first, each from left to right."""

    def place(camera: AnyCamera) -> tuple[bool, float]:
        yaw = math.remainder(camera.yaw, 360)
        return (False, yaw) if abs(yaw) <= 90 else (True, -(yaw % 360))

    cameras = [each for each in route.rig.cameras if not each.twin_of]
    return sorted([each for each in cameras if each.kind == "rgb"] or cameras, key=place)


def _on_ground(points: Floats) -> Floats:
    """Rows of x and y, as three rows."""
    return np.vstack((points[:, :2].T, np.zeros(len(points))))


class CameraGrid:
    def __init__(self, story: Story) -> None:
        self._route = story.route
        self._cameras = cameras = _shown(story.route)
        aspect = max((camera.height / camera.width for camera in cameras), default=0.5)

        def tile_width(columns: int) -> int:
            return int(min(WIDTH / columns, MAX_HEIGHT / math.ceil(len(cameras) / columns) / aspect))

        self._columns = max(range(1, len(cameras) + 1), key=tile_width, default=1)
        self._tile_width = tile_width(self._columns) if cameras else WIDTH
        self._tile_height = max(1, int(self._tile_width * aspect))
        used = self._tile_height * math.ceil(len(cameras) / self._columns) or _EMPTY_HEIGHT
        self.height = used + used % 2  # H.264 needs even sides

    def _picture(self, camera: AnyCamera, frame: int) -> Pixels:
        data = self._route.read(camera.stream, frame)
        if isinstance(camera, RgbCamera):
            return decoding.colour(data, self._tile_width)
        if isinstance(camera, DepthCamera):
            levels = cv2.convertScaleAbs(decoding.depth_m(data, camera), alpha=255 / _DEPTH_SHOWN_M)
        else:
            levels = (decoding.png(data) if camera.kind == "semantics" else decoding.instances(data).tags) * 9
        return np.asarray(cv2.cvtColor(levels, cv2.COLOR_GRAY2RGB), np.uint8)

    def _tile(self, camera: AnyCamera, moment: Moment) -> Pixels:
        size = self._tile_width, max(1, min(round(self._tile_width * camera.height / camera.width), self._tile_height))
        try:
            tile = np.asarray(cv2.resize(self._picture(camera, moment.frame), size), np.uint8)
        except UNREADABLE:
            tile = drawing.blank(*size)
            drawing.text(tile, "This picture cannot be read.", (10, size[1] / 2), FAULT)
        if moment.label:
            _draw_labels(tile, replace(camera, width=size[0], height=size[1]), moment)
        drawing.text(tile, camera.name, (6, 16), scale=0.45, on=drawing.BACKGROUND)
        return tile

    def draw(self, moment: Moment) -> Pixels:
        picture = drawing.blank(WIDTH, self.height, drawing.BACKGROUND)
        if not self._cameras:
            drawing.text(picture, "This rig has no camera.", (12, 22), drawing.GREY)
        margin = (WIDTH - self._columns * self._tile_width) // 2
        for number, camera in enumerate(self._cameras):
            row, column = divmod(number, self._columns)
            top, left, tile = row * self._tile_height, margin + column * self._tile_width, self._tile(camera, moment)
            picture[top : top + len(tile), left : left + self._tile_width - 1] = tile[:, :-1]
        return picture


def _draw_labels(tile: Pixels, camera: AnyCamera, moment: Moment) -> None:
    assert moment.label
    matrix = projection.camera_matrix(camera)

    def dots(points: Floats, colour: drawing.Colour, radius: int) -> None:
        pixels = projection.project(camera, points)
        drawing.dots(tile, pixels[:2, projection.in_picture(camera, pixels)].T, colour, radius)

    route = _on_ground(np.array(moment.label.route))
    drawing.lines(tile, projection.segments(matrix, route[:, :-1], route[:, 1:]), ROUTE, 2)
    dots(moment.future.T, FUTURE, 4)
    dots(_on_ground(np.array([moment.label.target_point])), TARGET, 6)
    for shape in moment.shapes:
        if shape.box.kind in SIGNALS:
            if shape.bold:
                ground = _on_ground(shape.outline)
                drawing.lines(tile, projection.segments(matrix, ground, np.roll(ground, 1, axis=1)), shape.colour, 2)
        elif shape.box.kind != "ego_car":
            drawing.lines(tile, projection.box_segments(matrix, shape.corners), shape.colour, 1 + shape.bold)
