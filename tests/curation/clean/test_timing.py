import numpy as np
import pytest
from support.bags import (
    FORMATS,
    MS,
    T0,
    Cleaned,
    S,
    Sensor,
    builder,
    cleaned,
    drive,
    odometry,
    rig,
    scan,
    ticks,
    write_bag,
    write_mcap,
)

from curation.clean import clocks
from curation.clean.continuity import examine, misplaced
from curation.clean.settings import ClockSettings, KnownClock


def faults(stamps, arrivals=None, digests=None, frames=None, sensor=True):
    """Missing, duplicate and out of order. Without `stamps`, the messages have no header."""
    arrivals = np.sort(stamps) + 5 * MS if arrivals is None else arrivals
    zeros, numbers = np.zeros(len(arrivals), np.int64), np.arange(len(arrivals))
    columns = (arrivals, zeros if stamps is None else stamps, numbers if digests is None else digests)
    found = examine(*columns, zeros if frames is None else frames, sensor=sensor)
    return sum(gap.missing for gap in found.gaps), found.duplicate.sum(), found.out_of_order.sum()


def beat(count, period_ns=10 * MS):
    return T0 + period_ns * np.arange(count)


@pytest.mark.parametrize(("seed", "form"), list(enumerate(FORMATS)))
def test_planted_faults_and_clocks_are_recovered(tmp_path, seed, form):
    rng, seconds = np.random.default_rng(seed), 9
    sensors = [sensor.plant(rng, seconds) for sensor in rig()]
    for sensor in sensors:
        sensor.offset_ns, sensor.skew_ppm = int(rng.integers(-3 * S, 3 * S)), rng.uniform(-400, 400)
        sensor.latency_ns = int(rng.integers(MS, 60 * MS))
    bag = write_bag(tmp_path / "bag", drive(sensors, seconds, seed, form == "ros1"), form)
    known = [{"topic": sensor.topic, "latency_ns": sensor.latency_ns} for sensor in sensors]
    done = Cleaned([bag], tmp_path / "out", clocks={"known": known})
    for sensor in sensors:
        stream = done.streams[sensor.topic]
        assert stream.messages == stream.declared == seconds * sensor.hz - len(sensor.dropped) + len(sensor.repeated)
        planted = len(sensor.dropped), len(sensor.repeated), len(sensor.late)
        assert (stream.missing, stream.duplicates, stream.out_of_order) == planted
        assert stream.clock.within_tolerance
        assert not stream.clock.ambiguous
        table = done.table(f"streams/{stream.name}")
        assert (sum(table["duplicate"]), sum(table["out_of_order"])) == planted[1:]
        true = [T0 + round(i * S / sensor.hz) for i in range(seconds * sensor.hz) if i not in sensor.dropped]
        assert np.abs(np.unique(table["time_ns"]) - true).max() < MS
    assert done.bag.tags.keys() == {"SYNC_LOSS"}


def test_a_clean_bag_raises_nothing(tmp_path):
    sensors = rig()
    sensors[0].latency_ns, sensors[0].jitter_ns = 45 * MS, 8 * MS
    done = cleaned(tmp_path, drive(sensors, 5))
    assert (done.bag.status, done.bag.findings) == ("clean", [])
    clock = done.streams["/camera"].clock
    assert (clock.offset_ns, clock.ambiguous) == (0, True)
    assert 45 * MS <= clock.lag_ns < 47 * MS


@pytest.mark.parametrize("offset_ms", [-37, -2000])
def test_shared_turns_part_an_offset_from_latency(tmp_path, offset_ms):
    sensors = [Sensor("/imu", 100, offset_ns=offset_ms * MS, latency_ns=20 * MS), Sensor("/odom", 20)]
    clock = Cleaned([write_mcap(tmp_path / "bag.mcap", drive(sensors, 6))], tmp_path / "out").streams["/imu"].clock
    assert (clock.method, clock.ambiguous) == ("motion", False)
    assert abs(clock.offset_ns - offset_ms * MS) < MS


def test_clocks_are_recovered_to_a_millisecond():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        true = beat(3000, int(rng.choice([10, 33, 100])) * MS)
        stamps = true + rng.integers(-S, S) + np.rint((true - T0) * rng.uniform(-200e-6, 200e-6)).astype(int)
        arrivals = true + 7 * MS + rng.exponential(3 * MS, len(true)).astype(int)
        arrivals[1000:1010] = arrivals[1010]  # the recorder stalls
        clock, lost = clocks.fit(stamps, arrivals, KnownClock(topic="", latency_ns=7 * MS), ClockSettings())
        assert np.abs(clocks.corrected(stamps, clock) - true).max() < MS
        assert not lost


def test_jitter_of_arrival_is_not_taken_for_a_clock():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        stamps = beat(int(rng.integers(20, 900)), 100 * MS)
        clock, lost = clocks.fit(stamps, stamps + rng.integers(0, 30 * MS, len(stamps)), None, ClockSettings())
        assert (clock.offset_ns, clock.skew_ppm, lost) == (0, 0, [])


@pytest.mark.parametrize("recorder_off_s", [0, -3, 40_000])
def test_a_slow_lidar_keeps_its_place_beside_the_odometry(tmp_path, recorder_off_s):
    build, off, entries = builder(), recorder_off_s * S, []
    for time, at in ticks(2):
        entries.append((at + off + 2 * MS, "/odom", odometry(build, at, position=(8 * time, 0, 0))))
        entries.append((at + off + 250 * MS, "/lidar", scan(build, at)))
    done = cleaned(tmp_path, entries)
    assert done.table("streams/lidar")["time_ns"] == done.table("streams/odom")["time_ns"]
    assert done.streams["/lidar"].clock.offset_ns == (-off - 2 * MS if off else 0)
    assert (done.bag.status == "clean") == (off == 0)


def test_a_long_or_growing_lag_is_left_alone_and_named(tmp_path):
    done = cleaned(tmp_path, [(at + 2 * S, "/lidar", scan(builder(), at)) for _, at in ticks(1)])
    assert done.table("streams/lidar")["time_ns"][0] == T0
    assert "arrive 2,000 ms after their time" in done.bag.findings[0]
    stamps = beat(3000)
    clock, lost = clocks.fit(stamps, stamps + 5 * MS + (stamps - T0) // 100, None, ClockSettings())
    assert (clock.offset_ns, clock.skew_ppm, bool(lost)) == (0, 0, True)


def test_swapped_stamps_do_not_disturb_a_clock():
    stamps = beat(1200)
    arrivals = stamps + 2 * MS
    arrivals[[100, 101, 900, 905]] = arrivals[[101, 100, 905, 900]]
    clock, lost = clocks.fit(stamps, arrivals, None, ClockSettings())
    assert (clock.lag_ns, clock.residual_ns, lost) == (2 * MS, 0, [])


def test_a_clock_ahead_of_the_recorder_is_corrected_and_called_ambiguous():
    true = beat(500)
    clock, _ = clocks.fit(true + 80 * MS, true + 3 * MS, None, ClockSettings())
    assert (clock.offset_ns, clock.ambiguous) == (77 * MS, True)


@pytest.mark.parametrize("step_at", [1000, 1500, 2400])
def test_a_step_of_the_clock_is_beyond_the_tolerance(step_at):
    true = beat(3000)
    stamps = true + 40 * MS * (np.arange(3000) >= step_at)
    clock, lost = clocks.fit(stamps, true + 50 * MS, None, ClockSettings())
    assert (clock.skew_ppm, clock.within_tolerance) == (0, False)
    assert abs(len(lost) - min(step_at, 3000 - step_at) / 100) <= 1


def test_a_given_clock_is_applied_from_the_first_stamp_and_checked():
    true = beat(1000)
    stamps = true + 5 * S + (true - T0) // 50_000
    clock, _ = clocks.fit(stamps, true + MS, KnownClock(topic="", offset_ns=5 * S, skew_ppm=20), ClockSettings())
    assert np.abs(clocks.corrected(stamps, clock) - true).max() < 10
    assert clock.within_tolerance
    wrong, _ = clocks.fit(stamps, true + MS, KnownClock(topic="", offset_ns=4 * S, skew_ppm=20), ClockSettings())
    assert not wrong.within_tolerance


def test_losses_are_counted_exactly_under_jitter():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        jitter = rng.uniform(-0.24, 0.24, 2000) * 10 * MS
        stamps = beat(2000) + (np.cumsum(jitter / 4) if seed % 2 else jitter).astype(int)
        assert faults(stamps) == (0, 0, 0)
        dropped = {*rng.integers(1, 1999, 40).tolist(), *range(700, 700 + (5 if seed % 2 else 300))}
        assert faults(np.delete(stamps, list(dropped))) == (len(dropped), 0, 0)


def test_heavy_jitter_and_stalls_lose_nothing():
    for seed in range(15):
        rng = np.random.default_rng(seed)
        assert faults(beat(1000) + (rng.uniform(-0.32, 0.32, 1000) * 10 * MS).astype(int)) == (0, 0, 0)
        arrivals = beat(1000) + rng.exponential(MS, 1000).astype(int)
        for start in rng.integers(0, 950, 6):
            arrivals[start] += rng.integers(6, 300) * MS
        arrivals = np.maximum.accumulate(arrivals) + np.arange(1000) * 1000
        assert faults(None, arrivals, np.zeros(1000, np.int64), sensor=False) == (0, 0, 0)


def test_events_have_no_period():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        count = int(rng.integers(1, 60))
        for steps in (rng.exponential(S, count), rng.uniform(0.1 * S, 3 * S, count), rng.integers(1, 6, count) * S):
            assert faults(None, T0 + np.cumsum(steps).astype(int), np.zeros(count, np.int64), sensor=False) == (0, 0, 0)


def test_regular_bursts_of_events_lack_nothing():
    bursts = np.concatenate([beat(20, 100 * MS) + start for start in (0, 9 * S, 31 * S)])
    assert faults(None, bursts, sensor=False) == (0, 0, 0)


def test_a_signal_without_a_header_is_checked_by_arrival():
    arrivals = np.sort(np.append(np.delete(beat(200), [50, 51, 120]), beat(200)[[10, 90]] + [0, 1000]))
    assert faults(None, arrivals, np.zeros(199, np.int64), sensor=False) == (3, 2, 0)


def test_sensors_that_share_a_topic_are_checked_apart():
    stamps, frames = np.repeat(beat(100), 2), np.tile([0, 1], 100)
    assert faults(stamps, frames=frames) == (0, 0, 0)
    assert faults(np.delete(stamps, 51), frames=np.delete(frames, 51)) == (1, 0, 0)


def test_a_stuck_or_wild_stamp_is_no_flood_of_faults():
    assert faults(np.full(100, T0), beat(100)) == (0, 0, 0)
    stamps = beat(100)
    stamps[[20, 60]] = 0, T0 + 10**6 * S
    assert faults(stamps, beat(100) + MS) == (0, 0, 0)


def test_a_message_far_out_of_place_counts_once():
    assert misplaced(np.array([0, 7, 1, 2, 3, 4, 5, 6, 8])).nonzero()[0].tolist() == [1]
    assert misplaced(np.array([0, 2, 3, 4, 5, 1, 6])).nonzero()[0].tolist() == [5]
    written = beat(50)[[*range(20), 21, 20, *range(22, 50)]]
    assert faults(written, written) == (0, 0, 1)
