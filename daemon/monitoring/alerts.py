"""Runs the `on_event` command: directly, or for a confined service through a folder that another unit watches."""

import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from daemon.monitoring.events import Event
from daemon.processes import bounded
from daemon.processes.launchers import unattended_environment
from daemon.settings import DaemonSettings
from routestore.layout import Layout
from routestore.processes import command

ALERTS = frozenset({"finished", "gave_up", "paused", "resumed", "yield_fell", "slot_fault", "town_fault", "uncharged"})
RELAYED = "ROUTEWARDEN_RELAY_ALERTS"  # set by a unit whose daemon cannot reach the network
TIMEOUT_S = 30.0
LINGER_S = 3.0  # for what the command leaves in the background, as `mail` does to deliver


def outbox(layout: Layout) -> Path:
    return layout.state / "alerts"


def send(settings: DaemonSettings, event: Event) -> str | None:
    """Returns what went wrong, if anything did."""
    env = unattended_environment() | {"ROUTEWARDEN_EVENT": event["event"], "ROUTEWARDEN_MESSAGE": event["message"]}
    try:
        argv, data = command.split("on_event", settings.on_event), msgspec.json.encode(event) + b"\n"
        ending = bounded.run(argv, data, settings.workdir or ".", env, TIMEOUT_S, LINGER_S)
    except (OSError, ValueError) as error:
        return f"on_event could not be run: {error}"
    if ending.code is None:
        return f"on_event took over {TIMEOUT_S:.0f} s and was ended."
    return f"on_event exited with status {ending.code}: {ending.errors[-500:] or 'no output'}" if ending.code else None


def post(layout: Layout, event: Event) -> None:
    """The draft is made outside the folder, which systemd watches."""
    outbox(layout).mkdir(exist_ok=True)
    draft = layout.state / "alert.draft"
    draft.write_bytes(msgspec.json.encode(event))
    draft.rename(outbox(layout) / f"{time.time_ns()}.json")


def relay(layout: Layout, settings: DaemonSettings) -> Iterator[str]:
    """Sends and removes each waiting alert, and yields what went wrong."""
    for path in sorted(outbox(layout).glob("*")):
        data = path.read_bytes()
        path.unlink()
        if settings.on_event and (problem := send(settings, msgspec.json.decode(data))):
            yield problem
