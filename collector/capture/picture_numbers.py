"""Makes sure that a picture shows the tick whose frame number it carries.

Before 0.9.16, a server numbers a picture on its render thread. If the next tick is cued first, the picture gets that
tick's number. So on such a server, a saved tick and the one before it are not left until all their pictures have
come. The other ticks still overlap with rendering.

The number alone is no proof, since the picture may be of the tick before. So the pictures are counted too. One is of
its own tick if no other has its number, and as many pictures have come up to that number as ticks were rendered.
"""

import threading
from collections.abc import Iterable

from collector.capture import sensors
from collector.capture.sensors import SensorError

REMEDY = "Set collector.wait_for_pictures = true."


class PictureNumberError(SensorError):
    """A picture cannot be shown to be of its own tick."""


class PictureNumbers:
    """For cameras that first render on `first_frame`, and then every `period` ticks.

    `waits` is for a server that numbers its pictures late.
    """

    def __init__(self, streams: Iterable[str], first_frame: int, period: int, *, waits: bool) -> None:
        self.waits, self._first_frame, self._period = waits, first_frame, period
        self._changed = threading.Condition(threading.Lock())
        self._numbers: dict[str, list[int]] = {stream: [] for stream in streams}  # those that are not yet checked
        self._checked = dict.fromkeys(self._numbers, first_frame - period)
        self._held_back = False  # the server sends pictures only as further ticks run, so waiting is of no use

    def deliver(self, stream: str, frame: int) -> None:
        with self._changed:
            self._numbers[stream].append(frame)
            self._changed.notify_all()

    def assume_start(self) -> None:
        """Counts from the earliest tick that each camera's first picture can show. Every camera must have sent one.

        A stream connects in the background and can miss its first ticks. Counting from too early a tick is safe,
        because the check then fails.
        """
        with self._changed:
            for stream, numbers in self._numbers.items():
                self._checked[stream] = max(self._first_frame, min(numbers) - 1) - self._period

    def confirm_start(self, frame: int) -> None:
        """Starts a camera's count one tick later if its last expected picture does not come. `frame` is rendered."""
        with self._changed:
            unsure = [stream for stream, numbers in self._numbers.items() if min(numbers) > self._first_frame]

            def short() -> list[str]:
                return [stream for stream in unsure if len(self._numbers[stream]) < self._due(stream, frame)]

            self._changed.wait_for(lambda: not short(), sensors.LATE_S)
            for stream in short():
                self._checked[stream] += 1

    def ticks_to_picture(self, frame: int) -> int:
        """From `frame` to the next tick that is rendered, which may be `frame` itself."""
        with self._changed:
            return (min(self._checked.values()) - frame) % self._period

    def wait(self, frame: int, timeout_s: float) -> None:
        """Waits until the pictures of all ticks up to `frame` have come."""
        if self.ticks_to_picture(frame) == 0:
            with self._changed:
                self._held_back = not self._changed.wait_for(
                    lambda: self._all_came(frame), 0 if self._held_back else timeout_s
                )

    def can_check(self, frame: int) -> bool:
        """Whether `check` has all that it needs."""
        with self._changed:
            short = (len(self._up_to(stream, frame)) < self._due(stream, frame) for stream in self._numbers)
            return not (self.waits and any(short))

    def check(self, stream: str, frame: int) -> None:
        """Call it for each saved frame in turn. Raises an error unless the picture with that number is its own."""
        with self._changed:
            due = self._due(stream, frame) if self.waits else 0
            self._changed.wait_for(lambda: len(self._up_to(stream, frame)) >= due, sensors.LATE_S)
            numbers = self._up_to(stream, frame)
            self._numbers[stream] = [number for number in self._numbers[stream] if number > frame]
            self._checked[stream] = frame
        if not self.waits and len(set(numbers)) < len(numbers):
            raise PictureNumberError(f"The server gave two {stream} pictures one frame number. {REMEDY}")
        if self.waits and (len(numbers) != due or numbers.count(frame) != 1):
            raise PictureNumberError(
                f"The {stream} picture of simulation frame {frame} may show another tick: {due} ticks were rendered, "
                f"and their pictures have the numbers {sorted(numbers)}."
            )

    def _due(self, stream: str, frame: int) -> int:
        return (frame - self._checked[stream]) // self._period

    def _up_to(self, stream: str, frame: int) -> list[int]:
        return [number for number in self._numbers[stream] if number <= frame]

    def _all_came(self, frame: int) -> bool:
        return all(len(numbers) >= self._due(stream, frame) for stream, numbers in self._numbers.items())
