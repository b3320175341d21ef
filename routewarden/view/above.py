"""The view from above. The ego points up."""

from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routestore.frames import projection
from routestore.frames.decoding import Pixels
from routestore.frames.reader import UNREADABLE
from routewarden.view import drawing
from routewarden.view.moment import FAULT, FUTURE, ROUTE, SIGNALS, TARGET, Moment
from routewarden.view.story import Story

WIDTH = 416
PIXELS_PER_M = 8
_EGO_DOWN = 0.68  # of the height
_RING_M = 10
_GROUND_M = 0.25  # lidar points below this are drawn darker
_MARGIN_PX = 10
_RADAR = (190, 170, 110)


class ViewFromAbove:
    def __init__(self, story: Story, height: int) -> None:
        self._story = story
        self._origin = np.array((WIDTH / 2, height * _EGO_DOWN))
        self._background = drawing.blank(WIDTH, height)
        for ring in range(1, height // (_RING_M * PIXELS_PER_M) + 1):
            drawing.dots(self._background, [self._origin], drawing.DARK_GREY, ring * _RING_M * PIXELS_PER_M, 1)

    def _pixels(self, points: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(self._origin + np.asarray(points)[..., 1::-1] * (PIXELS_PER_M, -PIXELS_PER_M))

    def _lidar(self, picture: Pixels, frame: int) -> None:
        route = self._story.route
        for lidar in route.rig.lidars:
            with suppress(*UNREADABLE):
                points = route.points(frame, lidar.name).T
                x, y = self._pixels(points).astype(int).T
                inside = (x >= 0) & (x < WIDTH) & (y >= 0) & (y < len(picture))
                picture[y[inside], x[inside]] = drawing.DARK_GREY
                inside &= points[:, 2] > _GROUND_M
                picture[y[inside], x[inside]] = (190, 190, 190)

    def _radar(self, picture: Pixels, frame: int) -> None:
        route = self._story.route
        for radar in route.rig.radars:
            with suppress(*UNREADABLE):
                points = projection.radar_points(radar, route.radar(frame, radar.name))
                drawing.dots(picture, self._pixels(points.T), _RADAR, 1)

    def _target(self, picture: Pixels, point: ArrayLike) -> None:
        """One that is out of the picture is a ring at the edge, in its direction."""
        offset = self._pixels(point) - self._origin
        room = np.where(offset < 0, self._origin, (WIDTH, len(picture)) - self._origin) - _MARGIN_PX
        beyond = float((np.abs(offset) / room).max())
        if beyond > 1:
            drawing.dots(picture, [self._origin + offset / beyond], TARGET, 6, 2)
        else:
            drawing.dots(picture, [self._origin + offset], TARGET, 6)

    def draw(self, moment: Moment) -> Pixels:
        picture, story = self._background.copy(), self._story
        if (label := moment.label) is None:
            return picture
        if story.planned:
            drawing.lines(picture, [self._pixels(moment.from_world(story.planned))], (44, 66, 52), 2 * PIXELS_PER_M)
        self._lidar(picture, moment.frame)
        self._radar(picture, moment.frame)
        driven = [each.pos_global for each in story.labels[: moment.frame + 1] if each]
        drawing.lines(picture, [self._pixels(moment.from_world(driven))], drawing.GREY)
        drawing.lines(picture, [self._pixels(label.route)], ROUTE, 2)
        for shape in moment.shapes:
            outline = self._pixels(shape.outline)
            drawing.lines(picture, [outline], shape.colour, 1 + shape.bold, closed=True)
            if shape.box.kind not in SIGNALS:
                drawing.lines(picture, [[outline.mean(axis=0), outline[:2].mean(axis=0)]], shape.colour)
        drawing.dots(picture, self._pixels(moment.future), FUTURE, 3)
        self._target(picture, label.target_point)
        places = [fault.place for fault in story.faults if fault.place]
        drawing.dots(picture, self._pixels(moment.from_world(places)), FAULT, 3 * PIXELS_PER_M, 2)
        drawing.text(picture, f"rings every {_RING_M} m", (8, len(picture) - 9), drawing.GREY, scale=0.45)
        return picture
