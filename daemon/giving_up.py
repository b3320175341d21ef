"""When a run cannot go on, and what it then tells the user. InputError is exit 2, and HostNotReadyError exit 75."""

from collections.abc import Mapping, Sequence

from daemon.inputs import DaemonSetup
from daemon.policy.ledger import Ledger
from daemon.processes import docker
from daemon.processes.launchers import LOW_QUALITY_WARNING
from daemon.slots.reports import SlotFailed
from daemon.slots.slot import Slot
from routestore.errors import HostNotReadyError, InputError

MAX_FAILED_STARTS = 8
LAST_LINES = 40  # of a collector's output, enough for a traceback


def _last_lines(output: bytes, number: int) -> list[str]:
    return output.decode(errors="replace").strip().splitlines()[-number:]


def _collector_output(output: bytes) -> str:
    return "\n".join(_last_lines(output, LAST_LINES)) or "(none)"


class GiveUpPolicy:
    def __init__(self, setup: DaemonSetup, ledger: Ledger, slots: Sequence[Slot], now: float) -> None:
        self._launcher, self._give_up_s = setup.launcher, setup.settings.watchdog.give_up_s
        self._ledger, self._slots = ledger, slots
        self._last_driven_at = now
        self._external_output = b""  # of the user's collector, if the latest fault in a route was its own

    def note_route_driven(self, now: float) -> None:
        self._last_driven_at = now

    def note_failure(self, failure: SlotFailed) -> None:
        if failure.job:
            self._external_output = failure.log_tails.get("collector", b"") if failure.fault.external else b""

    @property
    def no_slot_starts(self) -> bool:
        return all(slot.failed_starts >= MAX_FAILED_STARTS for slot in self._slots)

    def error_for_failed_starts(
        self, failure: SlotFailed, evidence: str | None, is_new_dataset: bool, now: float
    ) -> Exception | None:
        """None while a server that has worked before is still worth waiting for."""
        fault = failure.fault
        if is_new_dataset and fault.cause == "collector_exited":
            output = _collector_output(failure.log_tails.get("collector", b""))
            return InputError(f"No collector starts: {fault.message}. See {evidence}, and its last output:\n{output}")
        text = f"No server works: {fault.message}."
        if lines := _last_lines(failure.log_tails.get("server", b""), 1):
            text += f" Its last line: {lines[0][:200]!r}."
        text = f"{text} {self._launch_notes()}".rstrip()
        if is_new_dataset and fault.blame == "route":
            return InputError(f"{text} Run `routewarden doctor`: most often Vulkan has no driver. See {evidence}")
        if not self._ledger.working_towns or now - self._last_driven_at >= self._give_up_s:
            return HostNotReadyError(f"{text} See {evidence}")
        return None

    def error_for_suspended_towns(self, towns: Mapping[str, str]) -> Exception:
        """For towns whose crashes are not their own fault. `towns` gives each one's last error."""
        text = f"Route after route crashes in {', '.join(towns)}: {next(iter(towns.values()))}."
        failures = self._ledger.layout.logs / "failures"
        never_worked = not self._ledger.working_towns
        if self._launcher.low_quality_off_screen and never_worked:
            return InputError(f"{text} The routes stay pending. {self._launch_notes()} See {failures}")
        has_traceback = b"Traceback (most recent call last)" in self._external_output
        if self._external_output and (has_traceback or never_worked):
            text += f" The routes stay pending. Correct the collector. See {failures}, and its last output:"
            return InputError(f"{text}\n{_collector_output(self._external_output)}")
        text += " The fault looks like the host's, so the routes stay pending."
        return HostNotReadyError(f"{text} {self._launch_notes()} See {failures}")

    def _launch_notes(self) -> str:
        """The server's launch line, and what is known to be wrong with it."""
        notes = []
        if lines := [slot.processes.launch_line for slot in self._slots if slot.processes.launch_line]:
            notes.append(f"The server was started as `{lines[0]}`.")
        if self._launcher.low_quality_off_screen:
            notes.append(LOW_QUALITY_WARNING)
        if self._launcher.lacks_nvidia_runtime:
            notes.append(f"Docker has no `nvidia` runtime. {docker.RUNTIME_REMEDY}")
        return " ".join(notes)
