"""A slot's state machine: starts its processes, watches them from outside, and replaces them."""

import errno
import math
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path

from daemon.policy import faults
from daemon.policy.faults import ProcessFault
from daemon.policy.recycling import RecyclePolicy
from daemon.processes.gpus import Gpu
from daemon.slots import verification, watchdog
from daemon.slots.context import SlotContext
from daemon.slots.processes import SlotProcesses
from daemon.slots.reports import RouteDriven, RouteUnplannable, SlotFailed, SlotRecycled, SlotReport
from daemon.slots.states import MOVES, SlotState
from routestore.errors import HostNotReadyError
from routestore.messages import DriveJob, Driven, DriveProgress, Failed, Message, Ready, Warned
from routestore.records import RECORD_FILE, ServerFacts

INSPECT_EVERY_S = 0.5  # shorter than the loop's heartbeat, so that each heartbeat has an inspection
POLL_THREAD_S = 0.05  # nvidia-smi and Docker are asked on threads, whose answers do not wake the loop
_BAD_COMMAND_ERRORS = (errno.ENOENT, errno.EACCES, errno.ENOEXEC)


@dataclass
class _ActiveDrive:
    job: DriveJob
    began_at: float
    max_frames: int
    frames: int = 0
    driving_since: float | None = None

    def frames_per_s(self, frames: int, now: float) -> float | None:
        """None for a drive that is too short to tell."""
        if self.driving_since is None or now - self.driving_since <= 1 or not frames:
            return None
        return frames / (now - self.driving_since)


class Slot:
    """Nothing here waits: `tick` does what is due at `now`, and returns what the daemon must know."""

    def __init__(self, number: int, gpu: int | None, context: SlotContext, now: float) -> None:
        self.number, self.gpu, self._context = number, gpu, context
        self.processes = SlotProcesses(number, context)
        self.state = SlotState.DOWN
        self.progress_at = now
        self.start_at = 0.0  # the end of the backoff
        self.failed_starts = 0
        self._faults_in_a_row = 0  # since this slot's last published route
        self._settings = context.settings.watchdog
        self._reports: list[SlotReport] = []
        self._drive: _ActiveDrive | None = None
        self._inspect_at = 0.0
        self._stopped_since: float | None = None
        self._gpu_query: Future[list[Gpu]] | None = None
        self._server_facts: ServerFacts | None = None
        self._met_foreign_server = False
        self._server_grace_s = 0.0
        self._recycle_policy = RecyclePolicy(context.settings.recycle, context.memory_mib, now)
        self._recycle_reason: str | None = None

    @property
    def job(self) -> DriveJob | None:
        return self._drive.job if self._drive else None

    @property
    def frames(self) -> int:
        return self._drive.frames if self._drive else 0

    @property
    def is_free(self) -> bool:
        return self.state is SlotState.IDLE and not self._recycle_reason

    @property
    def is_running(self) -> bool:
        """Whether it has a server and a collector that are meant to go on."""
        return self.state.phase not in ("down", "stopping")

    def wake_in_s(self, now: float) -> float:
        """How soon it needs a tick that no event will prompt."""
        if self.state.phase == "stopping":  # most processes die at once, so look often at first
            return min(0.1, 0.001 + (now - self.progress_at) / 4)
        recycle_is_due = self.state is SlotState.IDLE and self._recycle_reason
        if recycle_is_due or self.state in (SlotState.CHECKING_GPU, SlotState.VERIFYING):
            return POLL_THREAD_S
        if self.state.phase == "down" and self.start_at > now:
            return self.start_at - now
        return math.inf

    def tick(self, now: float, wanted: bool) -> list[SlotReport]:
        if self.is_running:
            self._watch(now)
        if self.state.phase == "stopping":
            self._end_processes(now)
        if self.state.phase == "down" and wanted and now >= self.start_at:
            self._start(now)
        elif self.state is SlotState.CHECKING_GPU:
            self._move(SlotState.DOWN, now)
        reports, self._reports = self._reports, []
        return reports

    def drive(self, job: DriveJob, now: float) -> None:
        assert self.processes.collector
        self._drive = _ActiveDrive(job, now, watchdog.max_frames(job.route, self._context.frame_s))
        self.processes.clear_log_tails()  # old output must not explain a new fault
        self._move(SlotState.LOADING, now)
        self.processes.collector.send(job)

    def extend_deadlines(self, seconds: float, now: float) -> None:
        """By the time for which the daemon was suspended."""
        self.progress_at = min(now, self.progress_at + seconds)
        if self._stopped_since is not None:
            self._stopped_since += seconds
        if self._drive:
            self._drive.began_at += seconds

    def reset_backoff(self) -> None:
        self._faults_in_a_row = 0

    def recycle(self, reason: str) -> None:
        """Replaces both processes once the route in hand is done."""
        if self.processes.server and self.state.phase not in ("starting", "stopping"):
            self._recycle_reason = reason

    def stop(self, now: float) -> None:
        self._server_grace_s = self._settings.grace_s
        if self.state not in (SlotState.DOWN, SlotState.CHECKING_GPU, SlotState.STOPPING):
            self._move(SlotState.STOPPING, now)

    def fail(self, fault: ProcessFault, now: float) -> None:
        if self.job and fault.blame == "route" and (Path(self.job.out) / RECORD_FILE).exists():
            self._reports.append(RouteDriven(self.job))  # the fault came after the last file was written
            self._drive = None
        log_tails = self.processes.log_tails()
        cause = self._root_cause(fault, log_tails.get("server", b""))
        self._reports.append(SlotFailed(cause, self.job, log_tails))
        self._drive = None
        self._faults_in_a_row += 1
        if self.state.phase == "starting":
            self.failed_starts += 1
        if cause.blame == "setup":
            self.start_at = math.inf
        else:
            self.start_at = now + faults.backoff_s(self._faults_in_a_row, self._settings.backoff_max_s)
        self._server_grace_s = 0.0
        keep_server = fault.keep_server and cause.blame == "route"
        self._move(SlotState.STOPPING_COLLECTOR if keep_server else SlotState.STOPPING, now)

    def _root_cause(self, fault: ProcessFault, server_output: bytes) -> ProcessFault:
        """The host is asked first. The collector's output is never read, since anyone may write anything there."""
        if (fault.blame == "route" or self.job) and self._context.disk.shortage(try_write=True):
            return ProcessFault("disk_full", f"{fault.message.splitlines()[0]}, with the disk nearly full", "host")
        if fault.blame != "route":
            return fault
        starting = self.state.phase == "starting"
        if port := self.processes.taken_port(starting):
            return ProcessFault("port_taken", f"another process holds port {port}", "host")
        return faults.in_server_output(server_output, starting) or fault

    def _move(self, state: SlotState, now: float) -> None:
        assert state in MOVES[self.state], f"{self.state} to {state}"
        if state.phase != self.state.phase:
            self._note_progress(now)
        self.state = state

    def _note_progress(self, now: float) -> None:
        self.progress_at = now
        self._stopped_since = None

    def _own_gpu(self) -> Gpu | None:
        """As nvidia-smi last showed it."""
        cards = self._gpu_query.result() if self._gpu_query and self._gpu_query.done() else []
        number = self.gpu or 0
        return cards[number] if number < len(cards) else None

    def _start(self, now: float) -> None:
        context = self._context
        if self.state is SlotState.DOWN:
            self._gpu_query = context.gpus.sample()
            self._move(SlotState.CHECKING_GPU, now)
        needs_server = self.state is SlotState.CHECKING_GPU
        if needs_server and self._gpu_query and not self._gpu_query.done():
            return
        self._move(SlotState.STARTING, now)
        gpu = self._own_gpu()
        if needs_server and gpu and gpu.free_mib is not None and gpu.free_mib < context.settings.server.min_vram_mib:
            message = f"GPU {self.gpu or 0} has {gpu.free_mib} MiB free, less than server.min_vram_mib"
            self.fail(ProcessFault(faults.GPU_FAULT, message, "host"), now)
            return
        try:
            if needs_server:
                self.processes.start_server(self.gpu or 0, gpu)
                self._recycle_policy = RecyclePolicy(context.settings.recycle, context.memory_mib, now)
            self.processes.start_collector(self.gpu, gpu)
        except (OSError, HostNotReadyError) as error:
            is_bad_command = isinstance(error, OSError) and error.errno in _BAD_COMMAND_ERRORS
            message = f"Cannot start a process: {error}. Check the [server] settings."
            self.fail(ProcessFault("cannot_start", message, "setup" if is_bad_command else "host"), now)

    def _watch(self, now: float) -> None:
        server, collector = self.processes.server, self.processes.collector
        assert server
        assert collector
        # Asked before the messages are read, so that a child's last messages count before its exit does.
        server_exit, collector_exit = server.exit_code(), collector.exit_code()
        while collector.inbox and self.is_running:
            message = collector.inbox.pop(0)
            if server_exit is None or not isinstance(message, Failed):  # a dead server explains its client's errors
                self._handle(message, now)
        if self.is_running and now >= self._inspect_at:
            self._inspect(now)
        if not self.is_running:
            return
        if fault := watchdog.find_fault(self._reading(server_exit, collector_exit, now), self._settings):
            self.fail(fault, now)
        elif self.state is SlotState.VERIFYING:
            self._verify_server(now)
        elif self.state is SlotState.IDLE and self._recycle_reason:
            self._reports.append(SlotRecycled(self._recycle_reason))
            self.stop(now)

    def _reading(self, server_exit: int | None, collector_exit: int | None, now: float) -> watchdog.SlotReading:
        reading = watchdog.SlotReading(
            phase=self.state.phase,
            server_exit=server_exit,
            collector_exit=collector_exit,
            quiet_s=now - self.progress_at,
            stopped_s=None if self._stopped_since is None else now - self._stopped_since,
            faults_in_a_row=self._faults_in_a_row,
        )
        if drive := self._drive:
            town, attempt_s = drive.job.route.town, now - drive.began_at
            return replace(reading, town=town, frames=drive.frames, max_frames=drive.max_frames, attempt_s=attempt_s)
        return reading

    def _inspect(self, now: float) -> None:
        """Goes through the processes: notes a stopped one, and closes ports that have opened."""
        self._inspect_at = now + INSPECT_EVERY_S
        members = self.processes.members()
        if not any(member.is_stopped for member in members + self.processes.container_members()):
            self._stopped_since = None
        elif self._stopped_since is None:
            self._stopped_since = now
        self.processes.tell_reaper_of_container()
        if message := self.processes.seal_ports(members):
            self.fail(ProcessFault("setup", message, "setup"), now)

    def _handle(self, message: Message, now: float) -> None:
        match message:
            case Ready(facts):
                self._server_facts = facts
                self._gpu_query = self._context.gpus.sample()
                self.processes.look_up_container()
                self._move(SlotState.VERIFYING, now)
                self._inspect(now)
            case DriveProgress():
                self._follow_drive(message, now)
            case Warned():
                self._reports.append(message)
            case Driven(frames):
                self._consider_recycling(frames, now)
                self._reports.append(RouteDriven(self._end_drive(now)))
            case Failed("unplannable", text):
                self._reports.append(RouteUnplannable(self._end_drive(now), text))
            case Failed("setup", text):
                self.fail(ProcessFault("setup", text, "setup"), now)
            case Failed(kind, text):
                self.fail(ProcessFault("collector_error", text, external=kind == "external"), now)

    def _follow_drive(self, progress: DriveProgress, now: float) -> None:
        assert self._drive
        self._drive.frames = progress.frames
        self._note_progress(now)
        state = SlotState.of_drive(progress.phase)
        if state is self.state:
            return
        if self.state is SlotState.LOADING:
            self._inspect_at = now  # the Traffic Manager has just opened its port
        if state is SlotState.DRIVING:
            self._drive.driving_since = now
        self._move(state, now)

    def _consider_recycling(self, frames: int, now: float) -> None:
        assert self._drive
        self._recycle_policy.add_route(self._drive.job.route.town, self._drive.frames_per_s(frames, now))
        pids = [member.pid for member in self.processes.members() + self.processes.container_members()]
        self._recycle_reason = self._recycle_reason or self._recycle_policy.reason(now, pids, self._own_gpu())
        self._gpu_query = self._context.gpus.sample()  # the answer is read after the next route

    def _end_drive(self, now: float) -> DriveJob:
        assert self._drive
        job, self._drive = self._drive.job, None
        self._move(SlotState.IDLE, now)
        return job

    def _verify_server(self, now: float) -> None:
        assert self._server_facts
        assert self._gpu_query
        if not self._gpu_query.done() or self.processes.awaits_docker:
            return
        fault = verification.find_fault(
            self._context,
            self.processes,
            self._server_facts,
            self._gpu_query.result(),
            slot=self.number,
            gpu_number=self.gpu or 0,
            met_foreign_server=self._met_foreign_server,
        )
        if fault is verification.FOREIGN_SERVER:
            self._met_foreign_server = True
        if fault:
            self.fail(fault, now)
            return
        self.failed_starts = 0
        self._reports.append(self._server_facts)
        self._move(SlotState.IDLE, now)

    def _end_processes(self, now: float) -> None:
        if not self.processes.end_collector(now):
            return
        if self.state is SlotState.STOPPING_COLLECTOR:
            self._move(SlotState.SERVER_KEPT, now)
        elif self.processes.end_server(now, self._server_grace_s):
            self._recycle_reason = None
            self._move(SlotState.DOWN, now)
