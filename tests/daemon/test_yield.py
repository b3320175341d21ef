"""Yield counts every attempt, and is the same figure wherever it is shown."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.runs import read_metrics, routewarden

from daemon.monitoring import status
from daemon.monitoring.snapshot import Snapshot
from daemon.policy.ledger import Ledger
from routestore import journal, plan
from routestore.display.text import percent
from routestore.generate import generate
from routestore.journal import Ended
from routestore.layout import Layout
from scoring.report import drives, figures


def reported_yield(layout):
    rows = drives.with_journal(drives.read(drives.list_folders(layout)), journal.read(layout), {})
    (overall,) = figures.yields(rows, lambda row: ["all"])
    return overall.accepted, overall.drives


@pytest.mark.slow
def test_drives_lost_to_collector_errors_lower_the_yield_everywhere_and_raise_the_alert(run):
    settings = run.script((r"\.[123]@", "crash")) | {"watchdog.attempts": 9, "watchdog.backoff_max_s": 0}
    ended = run.run("--count", 4, settings=settings)
    assert (ended["yield"], ended["attempts_ended"], ended["lost_by_cause"]) == (0.25, 16, {"collector_error": 12})
    assert "Yield: 25% of 16 attempts." in run.events("finished")[0]["message"]
    assert "25% of 16 attempts" in routewarden("status", run.root).stdout
    metrics = read_metrics(run.root / "state", dir=str(run.root))
    assert metrics["routewarden_yield_ratio"] == 0.25
    assert metrics["routewarden_attempts_lost_total{cause=collector_error}"] == 12
    assert "11 of them for collector_error" in run.events("yield_fell")[0]["message"]
    assert reported_yield(Layout(run.root)) == (4, 16)


ENDS = ["accepted", "rejected", "broken", "crashed", "unplannable", "interrupted", "daemon died", "audited", "requeued"]


@given(ends=st.lists(st.sampled_from(ENDS), min_size=1, max_size=12))
def test_every_attempt_is_in_flight_or_accepted_or_lost(tmp_path_factory, ends):
    layout, planned = Layout(tmp_path_factory.mktemp("ledger")), plan.entry(*generate(0, 0, ["Town90"], 90.0, 0))
    name, entries = planned.name, []
    for attempt, end in enumerate(ends, 1):
        entries.append(journal.Started(time.time(), name, attempt))
        if end == "audited":
            entries += [Ended(0, name, attempt, "accepted"), Ended(0, name, attempt, "rejected", True, "audit")]
        elif end == "requeued":
            entries += [Ended(0, name, attempt, "accepted", hazards=["cut_in"]), journal.Requeued(0, name)]
        elif end != "daemon died":
            entries += [Ended(0, name, attempt, end), Ended(0, name, attempt, "unplannable", False, "town_fault")]
    totals = Ledger(layout, [planned], 3, ({}, entries)).totals
    shown = status.combine(layout.root, {None: Snapshot(state="stopped", totals=totals)})
    ended, accepted = len(ends) - (ends[-1] == "daemon died"), ends.count("accepted")
    assert (shown.attempts, shown.attempts_ended) == (len(ends), ended)
    assert shown.yield_ == (accepted / ended if ended else None)
    assert sum(shown.lost_by_cause.values()) == ended - accepted
    assert len(drives.with_journal([], entries, {})) == ended - accepted - ends.count("requeued")
    assert not any(hazard.accepted for hazard in shown.hazards.values())


def test_a_route_that_audit_requeues_no_longer_counts_as_clean(run):
    run.run("--count", 2, settings=run.script())
    (next(iter(run.published().values())) / "rgb" / "0003.jpg").unlink()
    assert routewarden("audit", run.root, "--requeue").returncode == 3
    assert (run.status()["yield"], run.status()["lost_by_cause"]) == (0.5, {"taken_out": 1})
    assert run.run()["yield"] == 2 / 3
    assert reported_yield(Layout(run.root)) == (2, 3)


def test_a_status_that_counted_only_scored_drives_is_read_with_the_true_yield(tmp_path):
    layout = Layout(tmp_path)
    layout.state.mkdir()
    layout.status.write_text('{"format":1,"state":"finished","totals":{"attempts":14,"judged":6,"clean":6}}')
    assert status.read(tmp_path).yield_ == 6 / 14


@pytest.mark.parametrize(("share", "text"), [(0, "0%"), (0.001, "1%"), (6 / 14, "43%"), (0.999, "99%"), (1, "100%")])
def test_a_yield_is_never_rounded_to_all_or_none(share, text):
    assert percent(share) == text
