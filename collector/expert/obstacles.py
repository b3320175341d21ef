"""What will not move out of the way: scenery, props and parked vehicles."""

from collector.expert.interface import Task
from collector.expert.line import Line
from collector.geometry import Box
from collector.world.scene import Body, Scene

_CHUNK = 16  # stations whose scenery is looked at in one go
_BESIDE_M = 7.0  # parked cars are listed as far as the lane that a detour may take
_FORGET_M = 250.0
_QUEUE_GAP_M = 14.0


class Survey:
    """The scenery along a line. It is looked at a little at a time, as it comes into view."""

    def __init__(self, task: Task, half_size: complex) -> None:
        self._task, self._half_size = task, half_size
        self._line: Line | None = None
        self._known_to = 0
        self._boxes: list[Box] = []

    def along(self, line: Line, stations: slice) -> list[Box]:
        if line is not self._line:
            self._line, self._known_to = line, stations.start
        while self._known_to < stations.stop:
            chunk = slice(self._known_to, self._known_to + _CHUNK + 1)
            points, z, scenery = line.points[chunk], self._task.course.z[chunk], self._task.scenery
            found = scenery.parked(points, z, _BESIDE_M) + scenery.struck(
                points, line.bodies[chunk], z, self._half_size
            )
            kept = (box for box in self._boxes if abs(box.centre - points.item(0)) < _FORGET_M)
            self._boxes = list(dict.fromkeys((*kept, *found)))
            self._known_to += _CHUNK
            if self._known_to > stations.start + 2 * _CHUNK:
                break
        return self._boxes


def _queues_behind(body: Body, leader: Body) -> bool:
    local = (leader.box.centre - body.box.centre) / body.box.heading
    return body.kind == "vehicle" and 0 < local.real < _QUEUE_GAP_M and abs(local.imag) < 1.5


def parked(scene: Scene) -> dict[int, Box]:
    """Props, vehicles with the hand brake on, and those who queue behind either, by id."""
    standing = [body for body in scene.others if body.speed < 0.1 and body.kind != "walker"]
    leaders = [body for body in standing if body.kind == "static" or body.actor.get_control().hand_brake]
    found: dict[int, Box] = {}
    while leaders:
        leader = leaders.pop()
        found[leader.id] = leader.box
        leaders += (body for body in standing if body.id not in found and _queues_behind(body, leader))
    return found
