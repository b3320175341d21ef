"""The strip below the cameras: the frame in words, and the speeds of the whole drive."""

import numpy as np

from routestore.frames.decoding import Pixels
from routewarden.view import drawing
from routewarden.view.moment import FAULT, LEGEND, REACTED_TO, STAGED, Moment
from routewarden.view.story import Story
from scoring.report.figures import COMMANDS

HEIGHT = 192
_TEXT_WIDTH = 530
_PLOT_LEFT, _PLOT_TOP, _PLOT_BOTTOM, _MARGIN = 580, 32, 146, 12
_LINE_PX = 24
_SPEED, _TARGET_SPEED, _LIMIT = drawing.WHITE, drawing.GREEN, drawing.GREY


class Dashboard:
    def __init__(self, story: Story, width: int) -> None:
        self._story = story
        self._background = picture = drawing.blank(width, HEIGHT, drawing.BACKGROUND)
        self._xs = np.linspace(_PLOT_LEFT, width - _MARGIN, len(story.labels))
        name = story.route.folder.resolve().name + (" (stand-in, not CARLA)" if story.standin else "")
        drawing.text(picture, name, (_MARGIN, 22), drawing.GREY, max_width=_TEXT_WIDTH)
        x = _MARGIN
        for words, colour in LEGEND:
            x = drawing.text(picture, words, (x, HEIGHT - 12), colour, scale=0.45) + 18
        self._plot(picture)

    def _plot(self, picture: Pixels) -> None:
        story = self._story
        picture[_PLOT_TOP:_PLOT_BOTTOM, _PLOT_LEFT:-_MARGIN] = drawing.PANEL
        for first, last in (each.span for each in story.scenarios if each.span):
            left, right = self._xs.take((first, last), mode="clip").astype(int)
            picture[_PLOT_TOP:_PLOT_BOTTOM, left : right + 2] = (62, 46, 88)
        frames = [index for index, each in enumerate(story.labels) if each]
        speeds = np.array(
            [(each.speed_limit or 0, each.target_speed, abs(each.speed)) for each in story.labels if each]
        )
        top_mps = 5 * (speeds[:, 1:].max() // 5 + 1)
        ys = _PLOT_BOTTOM - (speeds / top_mps).clip(0, 1) * (_PLOT_BOTTOM - _PLOT_TOP)
        x = _PLOT_LEFT
        for column, (words, colour) in enumerate((("limit", _LIMIT), ("target", _TARGET_SPEED), ("speed", _SPEED))):
            drawing.lines(picture, [np.column_stack((self._xs[frames], ys[:, column]))], colour)
            x = drawing.text(picture, words, (x, 22), colour, scale=0.45) + 14
        drawing.text(picture, "m/s", (x, 22), drawing.GREY, scale=0.45)
        for value, y in ((top_mps, _PLOT_TOP + 10), (0, _PLOT_BOTTOM)):
            drawing.text(picture, f"{value:.0f}", (_PLOT_LEFT - 26, y), drawing.GREY, scale=0.45)
        for fault in story.faults:
            self._mark(picture, fault.frame, FAULT, 3)

    def _mark(self, picture: Pixels, frame: int, colour: drawing.Colour, width: int) -> None:
        drawing.lines(picture, [[(self._xs[frame], _PLOT_TOP), (self._xs[frame], _PLOT_BOTTOM + 4)]], colour, width)

    def _lines(self, moment: Moment) -> list[tuple[str, drawing.Colour]]:
        when = f"{moment.frame * self._story.route.frame_s:.2f} s, frame {moment.frame}"
        if (label := moment.label) is None:
            return [(when, drawing.WHITE), ("The labels of this frame cannot be read.", FAULT)]
        limit = "" if label.speed_limit is None else f", limit {label.speed_limit:.1f}"
        pedal = "brake" if label.control_brake or label.brake else f"throttle {label.throttle:.2f}"
        reaction = moment.reaction()
        scenarios = ", ".join(each.type for each in self._story.scenarios_at(moment.frame))
        return [
            (f"{when}: {COMMANDS[label.command]}{', in a junction' if label.junction else ''}", drawing.WHITE),
            (f"{label.speed:.1f} m/s, target {label.target_speed:.1f}{limit}", drawing.WHITE),
            (f"steer {label.steer:+.2f}, {pedal}", drawing.WHITE),
            (reaction and f"Slowing for {reaction}", REACTED_TO),
            (scenarios and f"Scenario: {scenarios}", STAGED),
        ]

    def draw(self, moment: Moment) -> Pixels:
        picture = self._background.copy()
        for number, (words, colour) in enumerate(self._lines(moment), 1):
            drawing.text(picture, words, (_MARGIN, 26 + number * _LINE_PX), colour, scale=0.55, max_width=_TEXT_WIDTH)
        self._mark(picture, moment.frame, drawing.YELLOW, 1)
        return picture
