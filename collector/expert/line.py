"""The line that the expert drives: the course, moved sideways where something stands on it."""

import carla
import numpy as np

from collector.expert.interface import Cause, Task
from collector.expert.limits import COMFORTABLE_BRAKING_MPS2, Limit
from collector.plane import Box, Boxes, Floats, Points, ease, flat, tangents, touching
from collector.roads import LEFT, RIGHT, next_lane
from collector.scene import Body, Scene
from collector.sensors import TICK_S

SIDEWAYS_MPS2 = 2.4
_PAST_LIGHTS_MPS = 14.0
_CLEARANCE = 0.5 + 0.25j  # along and across; less than this to an obstacle calls for a detour
_WIDE_BERTH_M = 0.2  # more than that, when making one
_MOST_NUDGE_M = 1.0
_SHORTEST_RAMP_M, _RAMP_S = 9.0, 2.2
_ROOM_TO_PASS_M = 7.0
_QUEUE_GAP_M = 14.0
_CHUNK = 16  # stations of scenery that are checked at a time
_ABANDONED_S = 25.0


class Line:
    """Indexed by the course's stations. `bodies` is the heading of a car whose middle is on each point."""

    def __init__(self, task: Task) -> None:
        self._task, self._course = task, task.course
        self._half_size = flat(task.ego.bounding_box.extent)
        self._scenery: list[Box] = []
        self._checked = 0  # the station up to which the scenery is known
        self._parked_ids: set[int] = set()
        self._standing_since: dict[int, int] = {}
        self._refused: tuple[int, int] | None = None  # the station and the tick of the last search that found no way
        self._move(np.zeros(len(self._course.points)))

    def _move(self, offsets: Floats) -> None:
        self._offsets = offsets
        self.moved = bool(offsets.any())
        self.points, self.bodies = self._poses(offsets)
        headings = tangents(self.points)
        turns = np.abs(np.angle(headings[2:] / headings[:-2])) / 2
        self.curvatures: Floats = np.convolve(np.pad(turns, 1), np.ones(3) / 3, "same")
        squares = SIDEWAYS_MPS2 / np.maximum(self.curvatures, 1e-4)
        for light in self._task.signals.lights:
            at = min(max(round(light.station) - 20, 0), len(squares) - 1)
            squares[at : at + 20] = np.minimum(squares[at : at + 20], _PAST_LIGHTS_MPS**2)
        # The speed from which every later bend can still be reached with gentle braking.
        braked = 2 * 0.8 * COMFORTABLE_BRAKING_MPS2 * np.arange(len(squares))
        self.speeds: Floats = np.sqrt(np.minimum.accumulate((squares + braked)[::-1])[::-1] - braked)

    def _poses(self, offsets: Floats) -> tuple[Points, Points]:
        points = self._course.points + 1j * self._course.headings * offsets
        headings = tangents(points)
        return points, np.concatenate((headings[:1], headings[:-1]))  # a car points the way its rear axle moves

    def room_to_pass(self, body: Body) -> float:
        """How much farther back to wait than behind a car that will drive on."""
        return _ROOM_TO_PASS_M if body.id in self._parked_ids else 0.0

    def keep_clear(self, scene: Scene, stations: slice) -> list[Limit]:
        """Moves the line round the first obstacle that is there to stay. Scenery that still blocks is a limit."""
        stations = slice(stations.start, min(stations.stop, self._course.end + 3))
        self._survey(scene, stations)
        here = scene.ego.box.centre
        scenery = [box for box in self._scenery if abs(box.centre - here) < stations.stop - stations.start + 40]
        obstacles = scenery + self._parked(scene)
        if not obstacles or stations.stop <= stations.start:
            return []
        hit, poses = self._touching(obstacles, self.points, self.bodies, stations, _CLEARANCE)
        if not hit:
            return []
        if self._detour(scene, [obstacles[at] for at in dict.fromkeys(hit)], poses, obstacles):
            self._checked = stations.start
            return []
        hit, poses = self._touching(scenery, self.points, self.bodies, stations, 0.3 + 0.05j)
        if not hit:
            return []
        cause = Cause("static", None, "static.scenery", abs(scenery[hit[0]].centre - here))
        return [Limit(poses[0] - 2.0, 0.0, 1.0, cause)]

    def _survey(self, scene: Scene, stations: slice) -> None:
        """Looks at the scenery beside the line, a little at a time as it comes into view."""
        scenery = self._task.scenery
        while self._checked < stations.stop:
            chunk = slice(self._checked, self._checked + _CHUNK + 1)
            points, z = self.points[chunk], self._course.z[chunk]
            found = scenery.parked(points, z, 7.0)
            found += scenery.struck(points, self.bodies[chunk], z, self._half_size + 1j * _CLEARANCE.imag)
            near = (box for box in self._scenery if abs(box.centre - scene.ego.box.centre) < 300)
            self._scenery = list(dict.fromkeys((*near, *found)))
            self._checked += _CHUNK
            if self._checked > stations.start + 2 * _CHUNK:
                break

    def _parked(self, scene: Scene) -> list[Box]:
        """Props, vehicles with the hand brake on, and those who queue behind either."""
        standing = [body for body in scene.others if body.speed < 0.1 and body.kind != "walker"]
        self._standing_since = {body.id: self._standing_since.get(body.id, scene.tick) for body in standing}
        parked = [body for body in standing if body.kind == "static" or body.actor.get_control().hand_brake]
        for body in parked:  # grows as it is read
            parked += (other for other in standing if other not in parked and self._queues_behind(other, body))
        self._parked_ids = {body.id for body in parked}
        return [body.box for body in parked]

    @staticmethod
    def _queues_behind(body: Body, leader: Body) -> bool:
        local = (leader.box.centre - body.box.centre) / body.box.heading
        return body.kind == "vehicle" and 0 < local.real < _QUEUE_GAP_M and abs(local.imag) < 1.5

    def _touching(
        self, obstacles: list[Box], points: Points, bodies: Points, stations: slice, clearance: complex
    ) -> tuple[list[int], list[int]]:
        """Pairs of an obstacle and a station at which the ego would come too close to it, the nearest first."""
        hit, poses = touching(Boxes.of(obstacles), points[stations], bodies[stations], self._half_size + clearance)
        order = np.argsort(poses, kind="stable")
        return hit[order].tolist(), (poses[order] + stations.start).tolist()

    def _detour(self, scene: Scene, hit: list[Box], poses: list[int], obstacles: list[Box]) -> bool:
        first = last = poses[0]
        if self._refused and self._refused[0] == first and (scene.tick - self._refused[1]) * TICK_S < 1:
            return False
        ramp_m = max(2 * _SHORTEST_RAMP_M, _RAMP_S * scene.speed_limit)
        for pose in poses:  # obstacles too close together to come back in between are passed as one
            last = pose if pose - last < ramp_m else last
        stations = np.arange(len(self.points))
        room_m = first - scene.station - 1
        for offset in self._offsets_to_try(hit, first, last):
            swerve_m = abs(offset - self._offsets[first])
            length_m = ramp_m * min(max(swerve_m / 3.5, 0.3), 1.0) ** 0.5
            out_m = min(length_m, room_m + 2)
            if out_m < _SHORTEST_RAMP_M * (swerve_m / 3.5) ** 0.5:
                continue
            out_from = max(first + 1 - out_m - min(3.0, room_m + 2 - out_m), scene.station)
            share = ease((stations - out_from) / out_m) * ease((last + length_m - stations) / length_m)
            offsets = self._offsets + (offset - self._offsets) * share
            changed = slice(int(out_from), last + 1)
            if not self._touching(obstacles, *self._poses(offsets), changed, _CLEARANCE)[0]:
                self._move(offsets)
                return True
        self._refused = first, scene.tick
        return False

    def _offsets_to_try(self, hit: list[Box], first: int, last: int) -> list[float]:
        """A nudge within the lane, if that is enough; then the middle of each free lane beside it."""
        course = self._course
        sides: list[float] = []
        for box in hit:
            at = first + int(np.abs(course.points[first : last + 1] - box.centre).argmin())
            size = box.half_size
            corners = box.centre + box.heading * np.array([size, -size, size.conjugate(), -size.conjugate()])
            if abs(box.centre - course.points[at]) < abs(size) + 6:
                sides += ((corners - course.points[at]) / course.headings[at]).imag.tolist()
        width_m = self._half_size.imag + _CLEARANCE.imag + _WIDE_BERTH_M
        nudges = [min(sides) - width_m, max(sides) + width_m] if sides else []
        offsets = sorted((nudge for nudge in nudges if abs(nudge) <= _MOST_NUDGE_M), key=abs)
        waypoints: list[carla.Waypoint] = [spot.waypoint for spot in course.spots[max(first - 8, 0) : last + 8 : 2]]
        for side in (LEFT, RIGHT):
            lanes = [next_lane(waypoint, side) for waypoint in waypoints]
            if all(lane is not None and lane.lane_width > 2.6 for lane in lanes):
                middle = len(lanes) // 2
                offsets.append(side * (waypoints[middle].lane_width + lanes[middle].lane_width) / 2)  # type: ignore[union-attr]
        return offsets
