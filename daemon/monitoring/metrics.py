"""The status as a Prometheus text file, for node_exporter's textfile collector."""

import time
from contextlib import suppress

import msgspec

from daemon.monitoring.status import Status
from routestore import files
from routestore.layout import Layout


def _label(name: str, value: object) -> str:
    text = str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{name}="{text}"'


def write(layout: Layout, status: Status) -> None:
    own = [_label("dir", layout.root), *([] if layout.task is None else [_label("task", layout.task)])]
    lines = []

    def add(name: str, meaning: str, values: dict[str, int] | float | None, label: str = "") -> None:
        kind = "counter" if name.endswith("_total") else "gauge"
        lines.extend([f"# HELP routewarden_{name} {meaning}", f"# TYPE routewarden_{name} {kind}"])
        if isinstance(values, dict):
            lines.extend(f"routewarden_{name}{{{','.join([*own, _label(label, k)])}}} {v}" for k, v in values.items())
        elif values is not None:
            lines.append(f"routewarden_{name}{{{','.join(own)}}} {values}")

    add("state", "1 for the daemon's state.", {status.state: 1}, "state")
    add("heartbeat_timestamp_seconds", "When this file was written.", round(time.time()))
    add("routes", "Routes by standing.", msgspec.structs.asdict(status.routes), "standing")
    add("frames", "Frames that training can see.", status.frames)
    add("frames_per_second", "Recent rate of accepted frames.", status.frames_per_s)
    add("yield_ratio", "Share of ended attempts that were accepted.", status.yield_)
    add("eta_seconds", "Time left at the recent rate.", status.eta_s)
    add("attempts_total", "Attempts started.", status.attempts)
    add("attempts_lost_total", "Attempts that ended without being accepted, by cause.", status.lost_by_cause, "cause")
    add("restarts_total", "Restarts by cause.", status.restarts_by_cause, "cause")
    add("disk_free_bytes", "Free space under the dataset.", status.disk_free_bytes)
    with suppress(OSError):
        files.replace(
            layout.state / "routewarden.prom", "\n".join([*lines, ""]).encode(errors="replace"), durable=False
        )
