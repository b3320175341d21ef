"""No picture of another tick passes the count, however a server numbers, delays or misses them."""

from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from collector.capture import sensors
from collector.capture.picture_numbers import PictureNumberError, PictureNumbers

FIRST, WARM_UP = 100, 16


class Server:
    """Numbers a picture with the next tick if it loses that race, which it can only if the client does not wait."""

    def __init__(self, numbers, period, missed, loses):
        self.numbers, self.period, self.missed, self.loses = numbers, period, missed, iter(loses)
        self.frame, self.drawing, self.shows = FIRST - 1, None, {}

    def send(self):
        if self.drawing is not None:
            self.shows.setdefault(self.frame, self.drawing)
            self.numbers.deliver("rgb", self.frame)
            self.drawing = None

    def tick(self, count=1):
        for _ in range(count):
            if not next(self.loses, True):
                self.send()
            self.frame += 1
            self.send()
            if self.frame >= FIRST + self.missed and (self.frame - FIRST - self.missed) % self.period == 0:
                self.drawing = self.frame


@settings(max_examples=300)
@given(st.sampled_from([1, 5]), st.integers(0, 5), st.lists(st.booleans(), max_size=50), st.lists(st.booleans()))
def test_a_picture_that_passes_is_its_own_ticks_and_waiting_makes_all_pass(period, missed, loses, impatient):
    numbers = PictureNumbers(["rgb"], FIRST, period, waits=True)
    server, too_slow = Server(numbers, period, missed, loses), iter(impatient)

    def wait():
        if not next(too_slow, False):
            server.send()
        numbers.wait(server.frame, 0)

    with patch.object(sensors, "LATE_S", 0):
        server.tick(WARM_UP)
        numbers.assume_start()
        server.tick(numbers.ticks_to_picture(server.frame))
        server.send()
        numbers.confirm_start(server.frame)
        server.tick(numbers.ticks_to_picture(server.frame))
        wait()
        server.tick(period)
        for _ in range(5):
            saved = server.frame
            wait()
            server.tick(4)
            wait()
            server.tick()
            try:
                numbers.check("rgb", saved)
            except PictureNumberError:
                assert any(impatient)
                return
            assert server.shows[saved] == saved
