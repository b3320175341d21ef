"""The rules by which single frames are picked, on recordings that live in memory."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support.selecting import WALKER, settings

from curation.select import driving_task, sampling
from curation.select.history import History
from curation.select.observed import observe
from curation.select.sample_picker import best_of_stretches, pick
from curation.select.sample_pool import SamplePool
from curation.select.scored_source import ScoredSource
from curation.select.settings import SampleSettings
from curation.sources.recording import Frame
from routestore.situations import Situation

TAIL = 13


@dataclass(frozen=True)
class Drive:
    name: str
    speeds: list
    walkers: range = range(0)
    yaw_rate_rps: float = 0.0
    period_s: float = 0.25
    lead_in_frames: int = 0
    kind, camera, folder, situation = "bag", None, Path(), Situation()

    @property
    def length(self):
        return len(self.speeds)

    def frames(self, step=1):
        for index in range(0, self.length, step):
            actors = (WALKER,) * (index in self.walkers)
            yield Frame(index=index, speed_mps=self.speeds[index], yaw_rate_rps=self.yaw_rate_rps, actors=actors)

    def picture(self, index):
        return None


def cruise(length, seed=0):
    return np.random.default_rng(seed).uniform(4, 9, length).tolist()


def choose(tmp_path, drives, seed=0, model=None, **select):
    chosen = replace(settings(**{"duplicate_distance": 0} | select), seed=seed)
    scored = ScoredSource(observe(drives, tmp_path, chosen, model, jobs=1), chosen, History(), model)
    return sampling.choose(scored, chosen)


def share(frames, span):
    return sum(frame in span for frame in frames) / len(span)


@given(st.lists(st.floats(1e-4, 1e3), min_size=1, max_size=200), st.floats(0, 1), st.integers(1, 8))
def test_any_densities_give_the_count_and_no_part_gets_less_than_its_due(densities, fraction, each):
    density, rng = np.array(densities, np.float32), np.random.default_rng(len(densities))
    count = round(fraction * len(density))
    picked = best_of_stretches(density, rng.random(len(density), np.float32), count, each, rng)
    assert len(set(picked)) == len(picked) == count
    for part in np.array_split(np.arange(len(density)), 3):
        due = np.minimum(density[part] / density.sum() * count, 1).sum()
        assert np.isin(picked, part).sum() >= due - 3 * each


@pytest.mark.parametrize("period_s", [0.25, 0.1])
def test_the_waypoints_of_a_right_turn_lie_on_its_circle(period_s):
    rows = driving_task.rows_of(Drive("turn", [6.0] * 40, yaw_rate_rps=0.3, period_s=period_s))
    angles = 0.3 * np.array(driving_task.AHEAD_S)
    expected = 20 * np.column_stack((np.sin(angles), 1 - np.cos(angles)))
    assert rows["waypoints"][7].reshape(-1, 2) * driving_task.UNIT_M == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_samples_cover_every_drive_and_are_denser_at_a_hazard_and_thinner_in_a_wait(tmp_path, seed):
    hazard, wait = range(100, 200), range(140, 300)
    drives = [
        Drive("plain", cruise(400, 1)),
        Drive("hazard", cruise(400, 2), walkers=hazard),
        Drive("wait", cruise(100, 3) + [0.0] * 220 + cruise(80, 4)),
        Drive("too short", cruise(TAIL)),
    ]
    (plain, hazardous, waiting, short), summary = choose(tmp_path, drives, seed, keep=0.2, weights__uncertainty=0)
    assert len(plain + hazardous + waiting) == summary.frames_kept == round(0.2 * (1200 + TAIL))
    assert (short, summary.recordings) == ([], 3)
    assert max(plain + hazardous + waiting) < 400 - TAIL
    assert max(np.diff([0, *plain, 400 - TAIL])) < 48  # two stretches
    usual = share(plain, range(400 - TAIL))
    assert share(hazardous, hazard) > 1.4 * usual
    assert share(waiting, wait) < usual / 5


def test_a_copy_of_a_drive_gives_few_samples(tmp_path):
    drives = [Drive("first", cruise(200)), Drive("copy", cruise(200))]
    (first, copy), summary = choose(tmp_path, drives, keep=0.2, duplicate_distance=0.4)
    assert 0 < len(copy) < len(first) / 3
    assert summary.kinds["duplicate"][1] >= 200 - TAIL


def test_samples_are_denser_where_the_users_model_is_unsure(tmp_path):
    def model(frame, _):
        return {"uncertainty": frame.index % 7 + 100 * (500 <= frame.index < 504)}

    [frames], _ = choose(tmp_path, [Drive("no speed", [None] * 1000)], model=model, keep=0.1, samples__emphasis=20)
    assert share(frames, range(494, 516)) > 2 * share(frames, range(480))


def test_all_is_every_frame_that_has_a_future(tmp_path):
    frames, _ = choose(tmp_path, [Drive("slow", cruise(30)), Drive("quick", cruise(50), period_s=0.1)], keep=1)
    assert frames == [list(range(30 - TAIL)), list(range(50 - 32))]
    assert choose(tmp_path, [Drive("too short", cruise(5))])[0] == [[]]


def test_what_a_student_drove_is_never_picked(tmp_path):
    drives = [Drive("recovery", cruise(30), lead_in_frames=7), Drive("short", cruise(20), lead_in_frames=10)]
    assert choose(tmp_path, drives, keep=1, duplicate_distance=0.4)[0] == [list(range(7, 30 - TAIL)), []]


def test_without_stretches_the_samples_are_evenly_spaced(tmp_path):
    even = {"samples__stretch_s": 0, "samples__emphasis": 0, "samples__rounds": 1}
    [frames], _ = choose(tmp_path, [Drive("plain", cruise(400))], **even)
    assert set(np.diff(frames[1:])) == {9, 10}


def pool_of(inputs, ahead):
    rows, ones = np.zeros(len(ahead), driving_task.ROW), np.ones(len(ahead), np.float32)
    rows["inputs"][:, : inputs.shape[1]], rows["waypoints"][:, ::2] = inputs, ahead[:, None]
    return SamplePool(np.array([0, len(rows)]), [range(len(rows))], [0.25], rows, 0 * ones, 0 * ones, ones, ones < 0)


@pytest.mark.parametrize("seed", range(3))
def test_frames_whose_future_nothing_foretells_are_passed_over(seed):
    rng = np.random.default_rng(seed)
    inputs, noisy = rng.normal(size=(2000, 2)), rng.random(2000) < 0.3
    pool = pool_of(inputs, inputs[:, 0] + noisy * rng.choice((-1, 1), 2000))
    assert noisy[pick(pool, 200, SampleSettings(), seed).numbers].mean() < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_later_rounds_pick_more_where_the_model_is_still_wrong(seed):
    """In the last quarter the way depends on many inputs, and a few samples cannot teach that."""
    rng, hard = np.random.default_rng(seed), np.arange(4000) >= 3000
    inputs = rng.normal(size=(4000, 30)) * hard[:, None]
    pool = pool_of(inputs, 1 + inputs.sum(axis=1) / 5)
    once, looped = (pick(pool, 60, SampleSettings(rounds=rounds), seed) for rounds in (1, 3))
    assert hard[once.numbers].sum() <= 16 < 19 <= hard[looped.numbers].sum()
    assert [each.samples for each in looped.rounds] == [20, 40]
