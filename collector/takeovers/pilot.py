"""Passes the controls between a student and the expert, who plans on every tick from wherever the car is."""

import math

import carla
from msgspec.structs import replace

from collector.capture.evidence_recorder import EvidenceRecorder
from collector.expert.interface import Decision, Driving, control_of
from collector.geometry import Points
from collector.pilots import Move
from collector.takeovers.students import Student
from collector.takeovers.triggers import Deviation, deviation_of
from collector.world.scene import Scene
from routestore.frames.clock import FRAME_S, TICKS_PER_SECOND
from routestore.records import Takeover
from scoring.verdict import MIN_FRAMES

# SimLingo's loader takes no sample from a route's last 14 frames. So the expert drives on for that long.
RUN_OUT_S = 3.5
MIN_RECOVERY_S = MIN_FRAMES * FRAME_S  # so that the gate takes it, however little lead-in it has

_SETTLED_M, _SETTLED_MPS = 0.3, 0.3
_UNDER_WAY_MPS = 2.5
_SLOWING_MPS = 0.5


def _controls(control: carla.VehicleControl) -> dict[str, float]:
    return {name: round(getattr(control, name), 4) for name in ("steer", "throttle", "brake")}


class TakeoverPilot:
    def __init__(self, expert: Driving, student: Student, course: Points, recorder: EvidenceRecorder) -> None:
        self._expert, self._student, self._course, self._recorder = expert, student, course, recorder
        self._takeovers: list[Takeover] = []
        self._expert_drives = False
        self._hand_back_tick = math.inf
        self._tick = 0
        student.start()

    def step(self, scene: Scene) -> Move:
        decision = self._expert.step(scene)
        deviation = deviation_of(scene, decision, self._course)
        self._tick = scene.tick
        if self._expert_drives and self._can_hand_back(scene, decision, deviation):
            self._end_recovery()
            self._student.start()
        if self._expert_drives:
            self._student.watch(scene)
            return Move(decision, control_of(decision))
        control, trigger = self._student.drive(scene, decision, deviation)
        if trigger is None:
            if overridden := getattr(self._expert, "overridden", None):
                overridden(control)
            return Move(decision, control)
        self._expert_drives, self._hand_back_tick = True, math.inf
        self._takeovers.append(
            Takeover(
                trigger=trigger,
                first_tick=scene.tick,
                last_tick=scene.tick,
                offset_m=round(deviation.offset_m, 3),
                speed=round(scene.ego.speed, 3),
                student=_controls(control),
                expert=_controls(control_of(decision)),
            )
        )
        return Move(decision, control_of(decision))

    def finish(self) -> tuple[Takeover, ...]:
        if self._expert_drives:
            self._end_recovery()
        return tuple(self._takeovers)

    def _end_recovery(self) -> None:
        self._expert_drives = False
        self._takeovers[-1] = replace(self._takeovers[-1], last_tick=self._tick)

    def _can_hand_back(self, scene: Scene, decision: Decision, deviation: Deviation) -> bool:
        """The car must be under way on its lane, as it was `RUN_OUT_S` ago, and be past any obstacle."""
        speed, here = scene.ego.speed, int(scene.station)
        is_settled = (
            abs(deviation.offset_m) < _SETTLED_M
            and abs(deviation.drift_mps) < max(_SETTLED_MPS, 0.05 * speed)
            and speed > _UNDER_WAY_MPS
            and decision.target_speed > speed - _SLOWING_MPS
            and (decision.line is None or decision.line[here] == self._course[here])
            and self._recorder.emergency_vehicle is None  # the scorer judges that one only when it has gone by
        )
        if is_settled and self._hand_back_tick == math.inf:
            self._hand_back_tick = scene.tick + RUN_OUT_S * TICKS_PER_SECOND
        is_long_enough = scene.tick - self._takeovers[-1].first_tick >= MIN_RECOVERY_S * TICKS_PER_SECOND
        return is_settled and is_long_enough and scene.tick >= self._hand_back_tick
