"""The status as a Prometheus text file, for node_exporter's textfile collector."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from daemon.monitoring.status import Status
from routestore import files
from routestore.layout import Layout

_Family = type[GaugeMetricFamily] | type[CounterMetricFamily]


class _StatusMetrics(Collector):
    def __init__(self, layout: Layout, status: Status) -> None:
        self._status = status
        self._labels = {"dir": str(layout.root).encode(errors="replace").decode()}  # a path need not be UTF-8
        if layout.task is not None:
            self._labels["task"] = str(layout.task)

    def collect(self) -> Iterator[Metric]:
        status, gauge, counter = self._status, GaugeMetricFamily, CounterMetricFamily
        yield self._by_label(gauge, "state", "1 for the daemon's state.", "state", {status.state: 1})
        yield self._single(gauge, "heartbeat_timestamp_seconds", "When this file was written.", round(time.time()))
        yield self._by_label(gauge, "routes", "Routes by standing.", "standing", msgspec.structs.asdict(status.routes))
        yield self._single(gauge, "frames", "Frames that training can see.", status.frames)
        yield self._single(gauge, "frames_per_second", "Recent rate of accepted frames.", status.frames_per_s)
        yield self._single(gauge, "yield_ratio", "Share of ended attempts that were accepted.", status.yield_)
        yield self._single(gauge, "eta_seconds", "Time left at the recent rate.", status.eta_s)
        yield self._single(counter, "attempts_total", "Attempts started.", status.attempts)
        meaning = "Attempts that ended without being accepted, by cause."
        yield self._by_label(counter, "attempts_lost_total", meaning, "cause", status.lost_by_cause)
        yield self._by_label(counter, "restarts_total", "Restarts by cause.", "cause", status.restarts_by_cause)
        yield self._single(gauge, "disk_free_bytes", "Free space under the dataset.", status.disk_free_bytes)

    def _single(self, family: _Family, name: str, meaning: str, value: float | None) -> Metric:
        metric = family(f"routewarden_{name}", meaning, labels=list(self._labels))
        if value is not None:
            metric.add_metric(list(self._labels.values()), value)
        return metric

    def _by_label(self, family: _Family, name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
        metric = family(f"routewarden_{name}", meaning, labels=[*self._labels, label])
        for key, value in values.items():
            metric.add_metric([*self._labels.values(), key], value)
        return metric


def write(layout: Layout, status: Status) -> None:
    with suppress(OSError):
        files.replace(layout.state / "routewarden.prom", generate_latest(_StatusMetrics(layout, status)), durable=False)
