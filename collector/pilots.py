"""Who has the controls on a drive."""

from typing import NamedTuple, Protocol

import carla

from collector.agents.agent_drive import AgentDrive
from collector.expert.interface import Decision, Driving, control_of
from collector.world.scene import Scene

_AIM_M = 5.0


class Move(NamedTuple):
    decision: Decision  # becomes the frame's labels
    control: carla.VehicleControl  # goes to the car


class Pilot(Protocol):
    def step(self, scene: Scene) -> Move: ...


class ExpertPilot:
    def __init__(self, expert: Driving) -> None:
        self._expert = expert

    def step(self, scene: Scene) -> Move:
        decision = self._expert.step(scene)
        return Move(decision, control_of(decision))


class AgentPilot:
    """For an evaluation. Its frames show what the agent did, and hold no intent to learn from."""

    def __init__(self, agent: AgentDrive) -> None:
        self._agent = agent

    def step(self, scene: Scene) -> Move:
        control, ego = self._agent.step(scene.snapshot), scene.ego
        aim = ego.box.centre + _AIM_M * ego.box.heading
        return Move(Decision(control.steer, control.throttle, control.brake, ego.speed, aim), control)
