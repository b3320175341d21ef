"""The ring buffer, which turns a stream of frames and early signs of an event into windows to keep."""

from collections import deque
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from curation.select.settings import SelectSettings
from curation.select.signals import ScoredFrame
from routestore.errors import InputError

BufferState = Literal["idle", "frozen", "recording"]


class BufferedFrame(NamedTuple):
    number: int
    moment: ScoredFrame | None
    payload: Any
    size: int


class EarlySign(NamedTuple):
    seen: int
    since: int  # the frame that was scored before it: what it shows may have begun right then


@dataclass
class Window:
    first: int
    last: int
    drawn: bool = False  # at random
    confirmed: bool = False
    continues: bool = False  # the rest of one that outgrew the buffer


Closed = tuple[Window, list[BufferedFrame]]


class RingBuffer:
    """One recording's buffer. For each frame: `add`, then any of `freeze`, `confirm` and `draw`, then `settle`."""

    def __init__(self, settings: SelectSettings, period_s: float) -> None:
        if settings.buffer_s < (needed_s := settings.before_s + settings.confirm_s + settings.after_s):
            raise InputError(
                f"select.buffer_s must hold before_s, confirm_s and after_s. Make it {needed_s:g} or more."
            )
        self.before, self._wait, self.after, self._max_frames = (
            round(seconds / period_s)
            for seconds in (settings.before_s, settings.confirm_s, settings.after_s, settings.buffer_s)
        )
        self._max_bytes = settings.buffer_mb * 1e6
        # An idle buffer leaves room for the frames that come while it is frozen.
        self._idle_bytes = self._max_bytes * (self.before + 1) / (self.before + 1 + self._wait)
        self.slots: deque[BufferedFrame] = deque()
        self.bytes = 0
        self.now = -1
        self._scored = self._scored_before = 0
        self._signs: deque[EarlySign] = deque()
        self._alarms: deque[int] = deque()  # of an event that has not been confirmed yet
        self._confirmed = 0
        self._window: Window | None = None
        self._closed: list[Closed] = []

    @property
    def state(self) -> BufferState:
        if self._window and self._window.last > self.now:
            return "recording"
        return "frozen" if self._signs else "idle"

    def add(self, moment: ScoredFrame | None, payload: Any, size: int) -> None:
        self.now += 1
        self.slots.append(BufferedFrame(self.now, moment, payload, size))
        self.bytes += size
        if moment:
            self._scored_before, self._scored = self._scored, self.now
        # However rarely frames are scored, the lead-up has to fit in the buffer.
        self._scored = max(self._scored, self.now - max(min(self._wait, self.after) - 1, 0))
        while self._alarms and (
            self._alarms[-1] < self.now - self._wait or self._alarms[0] + self.after < self.now + self._wait
        ):
            self._alarms.popleft()
        while self._signs and self._signs[0].seen < self._onset - self._wait:
            self._signs.popleft()

    @property
    def _onset(self) -> int:
        return self._alarms[0] if self._alarms else self.now

    def freeze(self, *, alarm: bool) -> None:
        """The buffer stays frozen while alarms continue. A late confirmation counts from the first of them."""
        if alarm:
            self._alarms.append(self.now)
        self._signs.append(EarlySign(self.now, self._scored_before))

    def confirm(self) -> None:
        """Follows `freeze`. An event that goes on within its window is still the same event."""
        window = self._window
        if not (window and window.confirmed and self.now <= min(window.last, self._confirmed + self._wait)):
            self._open(self._signs[0].since, self._onset).confirmed = True
        self._alarms.clear()
        self._confirmed = self.now

    def draw(self) -> None:
        self._open(self.now, self.now).drawn = True

    def _open(self, sign: int, onset: int) -> Window:
        if self._window and self._window.last + 1 < sign - self.before:
            self._close()
        first, last = max(sign - self.before, self.slots[0].number), onset + self.after
        window = self._window = self._window or Window(first, last)
        window.first, window.last = min(window.first, first), max(window.last, last)
        return window

    def _take(self, before: int) -> list[BufferedFrame]:
        taken = []
        while self.slots and self.slots[0].number < before:
            taken.append(self.slots.popleft())
            self.bytes -= taken[-1].size
        return taken

    def _close(self) -> None:
        window, self._window = self._window, None
        if window and window.first <= self.now:
            if window.last > self.now:
                self._window = Window(self.now + 1, window.last, window.drawn, window.confirmed, continues=True)
                window.last = self.now
            self._take(window.first)
            self._closed.append((window, self._take(window.last + 1)))

    def settle(self) -> list[Closed]:
        """Hands over what is finished and forgets what is too old. The buffer is then within both of its bounds."""
        lead_up = (self._signs[0].since if self._signs else self._scored) - self.before
        full = len(self.slots) >= self._max_frames or self.bytes > self._max_bytes
        # A finished window stays for as long as a later one could still overlap it.
        if self._window and (full or self._window.last + 1 < lead_up):
            self._close()
        if not self._window:
            self._take(lead_up)
            if self.bytes > self._max_bytes:
                self._signs.clear()
                self._alarms.clear()
            while not self._signs and self.bytes > self._idle_bytes:
                self.bytes -= self.slots.popleft().size
        closed, self._closed = self._closed, []
        return closed

    def drain(self) -> list[Closed]:
        self._close()
        closed, self._closed, self._window = self._closed, [], None
        return closed
