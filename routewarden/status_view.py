"""A status as text."""

from collections import Counter
from collections.abc import Mapping

from daemon.monitoring.status import Status, never_accepted, without_room
from routestore.display.text import count, percent, printable
from routewarden.terminal import duration, size, table

_ADVICE = {
    "frozen": "The daemon is alive but does nothing. `routewarden stop`, then `routewarden run`, resumes.",
    "dead": "The daemon died. `routewarden run` ends what it left and resumes.",
    "unknown": "The daemon is on another host, and its heartbeat has stopped.",
    "stopped": "`routewarden run` resumes.",
}
_ONLY_OF_DATASETS = ("Frames", "Yield", "Hazards", "Scenarios")


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in counts.items())


def _scenarios(status: Status) -> str:
    if not status.scenarios:
        return ""
    counts, lacking = status.scenarios.values(), never_accepted(status.scenarios)
    driven, played = sum(each.driven for each in counts), sum(each.played for each in counts)
    said = f"{played:,} of {driven:,} played, and accepted routes have {count(len(counts) - len(lacking), 'type')}"
    return f"{said}. They lack {', '.join(lacking)}" if lacking else said


def text(status: Status) -> str:
    routes, note = status.routes, status.message.partition("\n")[0] or _ADVICE.get(status.state, "")
    state: str = status.state
    if status.pid:
        state += f" (PID {status.pid})"
    if note:
        state += f". {note}"
    if not status.tasks and status.state == "unknown" and status.message:
        return f"State  {state}"
    rate = f", {status.frames_per_s:.1f} a second" if status.frames_per_s else ""
    attempts = count(status.attempts_ended, "attempt")
    standings = {"accepted": routes.accepted, "rejected": routes.rejected, "failed": routes.failed}
    if status.evaluation:
        standings = {"scored": routes.accepted, "failed without a score": routes.failed}
    rows = {
        "State": state,
        "Tasks": _tally(Counter(status.tasks.values())),
        "Server": status.server,
        "Routes": f"{routes.planned:,} planned: {_tally(standings | {'pending': routes.pending})}",
        "Frames": f"{status.frames:,}{rate}",
        "Yield": "" if status.yield_ is None else f"{percent(status.yield_)} of {attempts}",
        "Lost": _tally(status.lost_by_cause),
        "Hazards": ", ".join(f"{kind} {one.accepted}/{one.driven}" for kind, one in status.hazards.items()),
        "Scenarios": _scenarios(status),
        "Not staged": _tally(status.not_staged),
        "No room for": ", ".join(without_room(status.no_room)),
        "Time left": "" if status.eta_s is None else f"about {duration(status.eta_s)}",
        "Restarts": _tally(status.restarts_by_cause) or "none",
        "Disk": f"{size(status.disk_free_bytes)} and {status.disk_free_inodes:,} inodes free",
    }
    left_out = _ONLY_OF_DATASETS if status.evaluation else ()
    lines = table([(name, value) for name, value in rows.items() if value and name not in left_out])
    if status.slots:
        slots = [
            (
                view.slot if view.task is None else f"{view.task}/{view.slot} on {view.host}",
                view.gpu,
                view.server_pid,
                view.collector_pid,
                view.phase,
                view.town,
                view.route,
                view.frames,
                f"{duration(view.last_progress_s)} ago",
            )
            for view in status.slots
        ]
        heads = ("Slot", "GPU", "Server", "Collector", "Phase", "Town", "Route", "Frames", "Progress")
        lines += ["", *table([heads, *slots])]
        waiting = ((row[0], view.waits_for) for row, view in zip(slots, status.slots, strict=True) if view.waits_for)
        lines += [printable(f"Slot {slot} waits for {what}.") for slot, what in waiting]
    return "\n".join(lines)
