"""An expert that ignores lights and stop signs. The built-in one is rejected too seldom to train on its bad drives."""

from routewarden import Expert, Task


class RunsLights(Expert):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._rules.limits = lambda scene, sight_m: []
