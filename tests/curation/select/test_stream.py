from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.selecting import WALKER, settings, spans, stream

from curation.select.signals import normalised, scale_of
from curation.select.stream import Selector
from curation.sources.recording import Frame
from routestore.errors import InputError


def selector(levels=None, threshold=1.0, **select):
    """Without a floor or dedup. `levels` is the model's uncertainty by frame."""
    chosen = settings(**{"cold_floor": 0, "duplicate_distance": 0} | select)
    return Selector(
        chosen, model=lambda frame, _: {"uncertainty": (levels or {}).get(frame.index, 0)}, threshold=threshold
    )


def test_a_clip_runs_from_six_seconds_before_the_last_quiet_moment_to_ten_after():
    [clip] = stream(selector(), 300, walkers={100})
    assert clip.payloads == list(range(74, 141))
    assert (clip.first_frame, clip.last_frame, clip.peak.index) == (74, 140, 100)
    assert "person in path: walker" in clip.reason


def test_overlapping_clips_merge_and_others_do_not():
    assert spans(stream(selector(), 400, walkers={4, 100, 160, 260, 390})) == [
        (0, 44),
        (74, 200),
        (234, 300),
        (364, 399),
    ]


def test_the_low_threshold_keeps_the_lead_up_of_the_first_sign():
    assert spans(stream(selector({100: 0.7, 110: 0.9}, threshold=0.5), 300)) == [(74, 150)]


def test_a_sign_that_is_never_confirmed_keeps_nothing():
    assert spans(stream(selector({100: 0.7, 120: 0.9}, threshold=0.5), 300)) == [(94, 160)]


def test_an_event_that_is_confirmed_late_is_kept_from_its_beginning():
    """Over a threshold above 1, the model's alarm does not confirm. The walker's does, five seconds later."""
    unsure = dict.fromkeys(range(100, 120), 0.98)
    assert stream(selector(unsure, threshold=1.5), 300) == []
    assert spans(stream(selector(unsure, threshold=1.5), 300, walkers={120})) == [(74, 140)]


def test_an_endless_alarm_that_is_never_confirmed_stays_within_the_buffer():
    watched = selector(dict.fromkeys(range(300), 0.98), threshold=1.5, buffer_s=19)
    assert stream(watched, 300) == []
    assert len(watched.ring.slots) <= 4 * 19


def test_rare_scoring_adds_at_most_the_wait_to_the_lead_up():
    assert spans(stream(selector(rate_hz=0.1), 300, walkers={120})) == [(84, 160)]


def test_the_buffer_goes_from_idle_to_frozen_to_recording():
    watched, states = selector({4: 0.7, 8: 0.9}, threshold=0.5), []
    watched.begin("drive")
    for index in range(60):
        watched.push(Frame(index=index, speed_mps=5))
        states.append(watched.state)
    assert states == ["idle"] * 4 + ["frozen"] * 4 + ["recording"] * 40 + ["idle"] * 12


def test_one_signal_alone_keeps_a_clip_that_the_sum_would_not():
    assert spans(stream(selector({100: 0.98, 200: 0.9}, threshold=0.9), 300)) == [(74, 140)]
    assert stream(selector({100: 0.98}, threshold=0.9, triggers__uncertainty=2), 300) == []


def test_a_full_buffer_never_overwrites_a_frozen_lead_up():
    """The bytes are those of 39 frames: the lead-up, the sign, and the wait for confirmation."""
    clips = stream(selector({100: 0.7, 112: 0.9}, threshold=0.5, buffer_mb=39.01), 300, size=1_000_000)
    assert [number for clip in clips for number in clip.payloads] == list(range(74, 153))


@given(st.sets(st.integers(0, 199).map(lambda half: 2 * half), max_size=30), st.integers(1, 200), st.integers(19, 60))
def test_the_buffer_keeps_both_bounds_and_loses_no_event(walkers, megabytes, seconds):
    bounded, kept = selector(buffer_mb=megabytes, buffer_s=seconds), []
    bounded.begin("drive")
    for index in range(400):
        frame = Frame(index=index, speed_mps=6, actors=(WALKER,) * (index in walkers))
        kept += bounded.push(frame, payload=index, size=1_000_000)
        assert len(bounded.ring.slots) <= min(megabytes, 4 * seconds)
    kept += bounded.end()
    assert all(clip.payloads == list(range(clip.first_frame, clip.last_frame + 1)) for clip in kept)
    assert all(earlier.last_frame < later.first_frame for earlier, later in pairwise(kept))
    assert walkers <= {number for clip in kept for number in clip.payloads}


def test_a_clip_in_which_nothing_moves_is_dropped():
    parked = selector({100: 1.0})
    assert stream(parked, 300, speed=0.0) == []
    assert parked.dropped == {"still": 1}


@pytest.mark.parametrize(("change", "clips"), [(0, 0), (2, 1)])
def test_without_a_speed_the_pictures_tell_whether_anything_moves(change, clips):
    watching, kept = selector({40: 1.0}), []
    watching.begin("camera only")
    for index in range(100):
        kept += watching.push(Frame(index=index), np.full((32, 64, 3), 20 + change * index, np.uint8))
    assert len(kept + watching.end()) == clips


def test_a_duplicate_is_dropped_across_drives_and_a_different_clip_is_not():
    remembering = selector(duplicate_distance=0.4)
    counts = [len(stream(remembering, 200, walkers={at}, speed=speed)) for at, speed in ((100, 6), (60, 6), (100, 12))]
    assert counts == [1, 0, 1]


@pytest.mark.parametrize(("drives", "length"), [(1, 20_000), (500, 40)])
def test_the_floor_is_a_fifth_of_the_budget_on_a_cold_start_though_all_its_clips_are_alike(drives, length):
    drawing = Selector(settings(keep=0.5, rate_hz=0.25))
    clips = [clip for _ in range(drives) for clip in stream(drawing, length)]
    assert sum(clip.frames for clip in clips) / 20_000 == pytest.approx(0.1, abs=0.005)
    assert all(clip.random and "random" in clip.reason for clip in clips)


def test_the_floor_is_blind_to_what_the_frames_hold():
    plain, eventful = (stream(selector(cold_floor=1), 3000, walkers=walkers) for walkers in ((), {500, 1500}))
    drawn = {number for clip in plain for number in clip.payloads}
    assert drawn
    assert drawn <= {number for clip in eventful if clip.random for number in clip.payloads}


def test_a_signal_rises_by_a_third_for_each_factor_of_ten_in_rarity():
    raw = np.random.default_rng(0).exponential(50, 100_000)
    scale = scale_of(raw.tolist())
    levels = [normalised(value, scale) for value in (-1, *np.quantile(raw, (0.9, 0.99)), 1e3, 1e6)]
    assert levels[:3] == pytest.approx([0, 1 / 3, 2 / 3])
    assert 0.9 < levels[3] < levels[4] < 1


def test_misuse_is_refused():
    fresh = selector()
    with pytest.raises(InputError, match="begin"):
        fresh.push(Frame(index=0))
    fresh.begin("one")
    with pytest.raises(InputError, match="still open"):
        fresh.begin("two")
    with pytest.raises(InputError, match="uint8"):
        fresh.push(Frame(index=0), np.zeros((4, 4)))
    with pytest.raises(InputError, match="buffer_s"):
        selector(buffer_s=10)
