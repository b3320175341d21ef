"""One frame's labels, as shapes in the ego frame. Each panel draws the same shapes from its own viewpoint."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routestore.frames import projection
from routestore.frames.labels import BoxLabel
from routestore.frames.reader import UNREADABLE
from routewarden.view import drawing
from routewarden.view.drawing import Colour
from routewarden.view.story import Story

FUTURE_S = 2.5
WAYPOINT_S = 0.5
FAULT_SHOWN_S = 2.0

ROUTE, TARGET, FUTURE = drawing.GREEN, drawing.YELLOW, drawing.CYAN
VEHICLE, WALKER, PROP = drawing.BLUE, drawing.PINK, drawing.GREY
REACTED_TO, STAGED, FAULT = drawing.ORANGE, drawing.VIOLET, drawing.RED
LEGEND = (
    ("route", ROUTE),
    ("target point", TARGET),
    (f"next {FUTURE_S} s", FUTURE),
    ("vehicle", VEHICLE),
    ("walker", WALKER),
    ("prop", PROP),
    ("scenario", STAGED),
    ("slowing for", REACTED_TO),
    ("fault", FAULT),
)
SIGNALS = ("traffic_light", "stop_sign")

_BODIES = {"ego_car": drawing.WHITE, "car": VEHICLE, "walker": WALKER, "static": PROP, "static_car": PROP}
_LIGHTS: dict[str | int | None, Colour] = {"Red": drawing.RED, "Yellow": drawing.YELLOW, "Green": drawing.GREEN}


class Shape(NamedTuple):
    box: BoxLabel
    corners: NDArray[np.float64]  # as `projection.box_corners` gives them
    colour: Colour
    bold: bool

    @property
    def outline(self) -> NDArray[np.float64]:
        """Rows of x and y round its base. The first two are at its front."""
        return self.corners[:2, (4, 6, 2, 0)].T


class Moment:
    def __init__(self, story: Story, frame: int) -> None:
        self.frame, self.label = frame, story.labels[frame]
        frame_s = story.route.frame_s
        self.faults = [each for each in story.faults if 0 <= (frame - each.frame) * frame_s <= FAULT_SHOWN_S]
        self.shapes: list[Shape] = []
        self.future = np.zeros((0, 3))
        if self.label is None:
            return
        times_s = np.arange(1, round(FUTURE_S / WAYPOINT_S) + 1) * WAYPOINT_S
        later = [frame + round(seconds / frame_s) for seconds in times_s.tolist()]
        poses = [each.ego_matrix for index in later if index < len(story.labels) and (each := story.labels[index])]
        if poses:
            pose = np.array(self.label.ego_matrix)
            self.future = (np.array(poses)[:, :3, 3] - pose[:3, 3]) @ pose[:3, :3]
        label = self.label
        reacted_to = {label.speed_reduced_by_obj_id, label.vehicle_affecting_id, label.walker_affecting_id} - {None}
        staged = {actor for each in story.scenarios for actor in each.actors}
        hit = story.hit_ids if any(each.kind.startswith("collisions") for each in self.faults) else set()
        with suppress(*UNREADABLE):
            for box in story.route.boxes(frame).values():
                corners = projection.box_corners(box, label.ego_matrix)
                if box.kind in SIGNALS:
                    colour = _LIGHTS.get(box.state, drawing.WHITE)
                    self.shapes.append(Shape(box, corners, colour, bool(box.affects_ego)))
                elif box.kind in _BODIES:
                    roles = ((hit, FAULT), (reacted_to, REACTED_TO), (staged, STAGED))
                    special = next((colour for ids, colour in roles if box.id in ids), None)
                    red, green, blue = colour = special or _BODIES[box.kind]
                    if box.visibility == 0:
                        colour = red // 2, green // 2, blue // 2
                    self.shapes.append(Shape(box, corners, colour, bool(special)))
        self.shapes.sort(key=lambda shape: shape.bold)

    def from_world(self, places: ArrayLike) -> NDArray[np.float64]:
        """Rows of x and y in the world, to the same in the ego frame."""
        assert self.label
        turned = (np.reshape(places, (-1, 2)) - self.label.pos_global) @ (1, 1j) * np.exp(-1j * self.label.theta)
        return np.column_stack((turned.real, turned.imag))

    def reaction(self) -> str:
        """What the expert slows for, in words. Empty if nothing."""
        if (label := self.label) is None:
            return ""
        flags = {
            "a light": label.light_hazard,
            "a stop sign": label.stop_sign_hazard,
            "a vehicle": label.vehicle_hazard,
            "a walker": label.walker_hazard,
        }
        words = ", ".join(name for name, flag in flags.items() if flag)
        if not label.speed_reduced_by_obj_type:
            return words
        distance_m = label.speed_reduced_by_obj_distance
        first = label.speed_reduced_by_obj_type + ("" if distance_m is None else f" at {distance_m:.0f} m")
        return f"{words}: {first}" if words else first
