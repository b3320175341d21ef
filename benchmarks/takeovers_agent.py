"""The example's agent, which gives up once it is stuck.

The leaderboard waits 180 s for a blocked agent, which would be most of the benchmark's cost. A drive keeps the score
that it has reached, whether it ends so or by this error.
"""

import sys
from pathlib import Path
from typing import Any

import carla

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples" / "student"))

from agent import StudentAgent

MAX_STANDING_S = 45.0  # longer than any wait at a light
MAX_PUSHING_S = 5.0  # against an obstacle
STANDING_MPS = 0.1


def get_entry_point() -> str:
    return "ImpatientAgent"


class ImpatientAgent(StudentAgent):
    _moved_s = _eased_s = 0.0

    def run_step(self, input_data: dict[str, Any], timestamp: float) -> carla.VehicleControl:
        control = super().run_step(input_data, timestamp)
        if input_data["speed"][1]["speed"] >= STANDING_MPS:
            self._moved_s = self._eased_s = timestamp
        elif control.throttle == 0:
            self._eased_s = timestamp
        if timestamp - self._moved_s > MAX_STANDING_S or timestamp - self._eased_s > MAX_PUSHING_S:
            raise RuntimeError("stuck")
        return control
