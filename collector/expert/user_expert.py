"""A user's expert on one route: its errors are told from ours and from the server's, and it is closed at the end."""

import cmath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import carla
import numpy as np

from collector.expert.interface import Cause, Decision, ExpertClass, Task
from collector.world.scene import Scene
from routestore.errors import InputError
from routestore.user_code import user_traceback

ANSWER_S = 5.0


class UserExpert:
    """Raises InputError for whatever the user's code raises, unless the server has stopped answering."""

    def __init__(self, name: str, expert: ExpertClass, client: carla.Client, task: Task) -> None:
        self._name, self._client, self._shape = name, client, task.course.points.shape
        with self._blamed():
            self._expert = expert(task)

    def step(self, scene: Scene) -> Decision:
        with self._blamed():
            decision = self._expert.step(scene)
            self._check(decision)
            return decision

    def overridden(self, control: carla.VehicleControl) -> None:
        if overridden := getattr(self._expert, "overridden", None):
            with self._blamed():
                overridden(control)

    def close(self, failure: type[BaseException] | None, *_: object) -> None:
        """After a `failure`, an error in cleaning up must not hide it."""
        if close := getattr(self._expert, "close", None):
            with suppress(Exception) if failure else self._blamed():
                close()

    def _check(self, decision: Decision) -> None:
        """A wrong value would otherwise fail later, in our own code."""
        if not hasattr(decision, "steer"):
            raise TypeError(f"step returned {decision!r}, not a routewarden.Decision")
        for field in ("steer", "throttle", "brake", "target_speed", "aim"):
            value = getattr(decision, field)
            with suppress(TypeError):
                if cmath.isfinite(value if field == "aim" else float(value)):
                    continue
            raise ValueError(f"step returned a Decision whose {field} is {value!r}, not a finite number")
        if not all(hasattr(cause, field) for cause in decision.causes for field in Cause._fields):
            raise TypeError(f"step returned the causes {decision.causes!r}; each must be a routewarden.Cause")
        if decision.line is not None and np.shape(decision.line) != self._shape:
            raise ValueError("step returned a line that is not as long as course.points")

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if isinstance(error, RuntimeError):  # as the client raises when its server is gone
                self._client.set_timeout(ANSWER_S)
                self._client.get_world().get_settings()
            raise InputError(
                f"collector.expert = {self._name!r} failed with {type(error).__name__}: {str(error)[:500]}. Correct "
                f"it, and run again.{user_traceback(error, str(Path(__file__).parent))}"
            ) from error
