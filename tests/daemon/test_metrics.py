"""The metrics file, as Prometheus's own parser reads it."""

import os
import time

import pytest
from support.runs import read_metrics

from daemon.monitoring import metrics, status
from daemon.monitoring.snapshot import Counts, Snapshot, Totals
from routestore.layout import Layout


def test_every_metric_keeps_its_name_and_labels_whatever_the_folder_is_called(tmp_path):
    layout = Layout(tmp_path / os.fsdecode(b'a "b"\\\n\xff'), task=3)
    layout.state.mkdir(parents=True)
    totals = Totals(frames=90, attempts=4, clean=3, lost={"hang": 1}, restarts={"hang": 1, "recycled": 2})
    snapshot = Snapshot(state="running", routes=Counts(5, 3, 0, 0, 2), totals=totals, frames_per_s=2.5, eta_s=24)
    current = status.combine(layout.root, {None: snapshot})
    metrics.write(layout, current)
    routes = {"planned": 5, "accepted": 3, "rejected": 0, "failed": 0, "pending": 2}
    assert read_metrics(layout.state, dir=f'{tmp_path}/a "b"\\\n?', task="3") == {
        "routewarden_state{state=running}": 1,
        "routewarden_heartbeat_timestamp_seconds": pytest.approx(time.time(), abs=60),
        **{f"routewarden_routes{{standing={standing}}}": number for standing, number in routes.items()},
        "routewarden_frames": 90,
        "routewarden_frames_per_second": 2.5,
        "routewarden_yield_ratio": 0.75,
        "routewarden_eta_seconds": 24,
        "routewarden_attempts_total": 4,
        "routewarden_attempts_lost_total{cause=hang}": 1,
        "routewarden_restarts_total{cause=hang}": 1,
        "routewarden_restarts_total{cause=recycled}": 2,
        "routewarden_disk_free_bytes": current.disk_free_bytes,
    }
