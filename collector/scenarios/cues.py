"""What a script waits for. A cue that counts time or distance counts from the first tick on which it is asked."""

from collections.abc import Callable

from collector.world.scene import Scene
from routestore.frames.clock import TICK_S


class Cue:
    """`a | b` is met when either is, and `a.then(b)` when b is met after a."""

    def __init__(self, is_met: Callable[[Scene], bool]) -> None:
        self.is_met = is_met

    def __or__(self, other: "Cue") -> "Cue":
        return Cue(lambda scene: self.is_met(scene) or other.is_met(scene))

    def then(self, other: "Cue") -> "Cue":
        has_been_met = False

        def is_met(scene: Scene) -> bool:
            nonlocal has_been_met
            has_been_met = has_been_met or self.is_met(scene)
            return has_been_met and other.is_met(scene)

        return Cue(is_met)


def growth(measure: Callable[[Scene], float], amount: float) -> Cue:
    """Met once the measure has grown by the amount."""
    first: float | None = None

    def is_met(scene: Scene) -> bool:
        nonlocal first
        now = measure(scene)
        first = now if first is None else first
        return now - first >= amount

    return Cue(is_met)


def seconds(duration_s: float) -> Cue:
    return growth(lambda scene: scene.tick, round(duration_s / TICK_S))


def near(position: Callable[[], complex], within_m: float, within_s: float) -> Cue:
    """By the straight distance from the ego's middle, and by the time that it takes at the ego's present speed."""
    return Cue(lambda scene: abs(position() - scene.ego.box.centre) < max(within_m, within_s * scene.ego.speed))
