"""One server and its collector: starts them, watches them from outside, and replaces them."""

import errno
import selectors
import shlex
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from daemon.deployment import gpus
from daemon.deployment.gpus import Gpu, GpuWatch
from daemon.monitoring.logfile import LogFile
from daemon.policy import faults
from daemon.policy.disk import DiskSpace
from daemon.policy.faults import ProcessFault
from daemon.policy.recycling import RecyclePolicy
from daemon.policy.states import MOVES, SlotState, deadline_s, max_frames
from daemon.processes import launchers, sealing, tree
from daemon.processes.child import Child, Launch
from daemon.processes.docker import Container
from daemon.processes.identity import PidFile, ProcessStat
from daemon.processes.orphan_reaper import OrphanReaper
from daemon.processes.ports import Ports, is_free, listened_on
from daemon.settings import DaemonSettings
from routestore.display.text import printable
from routestore.errors import HostNotReadyError
from routestore.layout import Layout
from routestore.messages import Connect, DriveJob, Driven, DriveProgress, Failed, Message, Ready, Warned
from routestore.records import RECORD_FILE, ServerFacts

FROZEN_S = 10.0
INSPECT_EVERY_S = 0.5  # under the loop's beat, so that each beat has an inspection


@dataclass(frozen=True)
class Finished:
    """The route is on disk, or with `unplannable` set, can never be driven."""

    job: DriveJob
    unplannable: str = ""


@dataclass(frozen=True)
class Faulted:
    fault: ProcessFault
    job: DriveJob | None
    tails: dict[str, bytes]


@dataclass(frozen=True)
class Recycled:
    reason: str


Report = ServerFacts | Finished | Faulted | Recycled | Warned


@dataclass(frozen=True)
class SlotContext:
    """What all slots share."""

    layout: Layout
    settings: DaemonSettings
    launcher: launchers.Launcher
    collector_settings: bytes
    selector: selectors.BaseSelector
    gpus: GpuWatch
    memory_mib: int
    room: DiskSpace
    reaper: OrphanReaper


class Slot:
    """Nothing here waits: `tick` does what is due at `now`, and returns what the daemon must know."""

    def __init__(self, number: int, gpu: int | None, context: SlotContext) -> None:
        self.number, self.gpu, self._context = number, gpu, context
        self.state = SlotState.DOWN
        self.server: Child | None = None
        self.collector: Child | None = None
        self.ports: Ports | None = None
        self.job: DriveJob | None = None
        self.frames = 0
        self.progress_at = self.start_at = 0.0
        self.faults = 0  # since this slot's last published route
        self.failed_starts = 0
        self.launch_line = ""  # of the latest server
        self._container: Container | None = None
        self._watchdog = context.settings.watchdog
        self._logs = {
            role: LogFile(context.layout.logs / f"{role}-{number}.log", context.settings.disk.log_mib)
            for role in ("server", "collector")
        }
        self._reports: list[Report] = []
        self._server_grace_s: float | None = None  # while stopping; None keeps the server
        self._checked_at = self._job_began = 0.0
        self._max_frames = 0
        self._frozen_since: float | None = None
        self._driving_since: float | None = None
        self._gpu_sample: Future[list[Gpu]] | None = None
        self._facts: ServerFacts | None = None
        self._strangers = 0
        self._recycle_reason: str | None = None
        self._wear = RecyclePolicy(context.settings.recycle, context.memory_mib, 0.0)

    def _move(self, state: SlotState, now: float) -> None:
        assert state in MOVES[self.state], f"{self.state} to {state}"
        self.state, self.progress_at, self._frozen_since = state, now, None

    def tick(self, now: float, wanted: bool) -> list[Report]:
        if self.state not in (SlotState.DOWN, SlotState.STOPPING):
            self._watch(now)
        if self.state is SlotState.STOPPING:
            self._end_children(now)
        if self.state is SlotState.DOWN and wanted and now >= self.start_at:
            self._start(now)
        reports, self._reports = self._reports, []
        return reports

    def wake_in_s(self, now: float) -> float:
        """How soon it needs a tick that no event will prompt."""
        if self.state is SlotState.STOPPING:
            return min(0.1, 0.001 + (now - self.progress_at) / 4)
        if (
            self._facts
            or (self.state is SlotState.IDLE and self._recycle_reason)
            or (self.state is SlotState.DOWN and self._gpu_sample)
        ):
            return 0.05
        return self.start_at - now if self.state is SlotState.DOWN and self.start_at > now else float("inf")

    @property
    def is_free(self) -> bool:
        return self.state is SlotState.IDLE and not self._recycle_reason

    def drive(self, job: DriveJob, now: float) -> None:
        assert self.collector
        assert self.server
        self.job, self.frames, self._driving_since = job, 0, None
        self._job_began, self._max_frames = now, max_frames(job.route)
        self.collector.tail = self.server.tail = b""  # old words must not explain a new fault
        self._move(SlotState.LOADING, now)
        self.collector.send(job)

    def discount(self, seconds: float, now: float) -> None:
        """Takes a time for which the daemon was suspended off every deadline."""
        self.progress_at = min(now, self.progress_at + seconds)
        self._job_began += seconds

    def published(self) -> None:
        self.faults = 0

    def recycle(self, reason: str) -> None:
        """Replaces both processes once the route in hand is done."""
        if self.server and self.state not in (SlotState.STOPPING, SlotState.STARTING):
            self._recycle_reason = reason

    def stop(self, now: float) -> None:
        self._server_grace_s = self._watchdog.grace_s
        if self.state is SlotState.DOWN and self.server:  # a server that was kept for the next collector
            self._move(SlotState.STARTING, now)
        if self.state not in (SlotState.DOWN, SlotState.STOPPING):
            self._move(SlotState.STOPPING, now)

    def close(self) -> None:
        for log in self._logs.values():
            log.close()

    def _start(self, now: float) -> None:
        context = self._context
        if self.server is None:
            self._gpu_sample = self._gpu_sample or context.gpus.sample()
            if not self._gpu_sample.done():
                return None
        gpu, self._gpu_sample = self._own_gpu(), None
        self._move(SlotState.STARTING, now)
        try:
            if self.server is None:
                if gpu and gpu.free_mib is not None and gpu.free_mib < context.settings.server.min_vram_mib:
                    message = f"GPU {self.gpu or 0} has {gpu.free_mib} MiB free, less than server.min_vram_mib"
                    return self.fail(ProcessFault(faults.GPU_FAULT, message, "host"), now)
                self.ports = Ports(context.settings.server.port)
                self._start_server(self.ports.rpc, gpu)
                self._wear = RecyclePolicy(context.settings.recycle, context.memory_mib, now)
            assert self.ports
            launch = launchers.python_child("collector", context.layout.run, context.collector_settings)
            self.collector = self._spawn("collector", launch)
            self.collector.send(
                Connect(self.ports.rpc, self.ports.traffic_manager(), str(context.layout.first_contact))
            )
        except (OSError, HostNotReadyError) as error:
            unplannable = getattr(error, "errno", 0) in (errno.ENOENT, errno.EACCES, errno.ENOEXEC)
            message = f"Cannot start a process: {error}. Check the [server] settings."
            self.fail(ProcessFault("cannot_start", message, "setup" if unplannable else "host"), now)
        return None

    def _start_server(self, port: int, gpu: Gpu | None) -> None:
        cid_file = self._pid_file("server").container
        launch = self._context.launcher.launch(port, self.gpu or 0, gpu.uuid if gpu else "", cid_file)
        self.launch_line = printable(shlex.join(launch.argv))
        self._logs["server"].write(f"routewarden starts: {self.launch_line}\n".encode())
        self.server = self._spawn("server", launch)

    def _pid_file(self, role: str) -> PidFile:
        return PidFile(self._context.layout.run, f"{role}-{self.number}")

    def _spawn(self, role: str, launch: Launch) -> Child:
        return Child(launch, self._pid_file(role), self._logs[role], self._context.selector)

    def _own_gpu(self) -> Gpu | None:
        cards = self._gpu_sample.result() if self._gpu_sample and self._gpu_sample.done() else []
        return cards[self.gpu or 0] if (self.gpu or 0) < len(cards) else None

    def _watch(self, now: float) -> None:
        server, collector = self.server, self.collector
        assert server
        assert collector
        server_code, collector_code = server.exit_code(), collector.exit_code()
        while collector.inbox and self.state is not SlotState.STOPPING:
            heard = collector.inbox.pop(0)
            if server_code is None or not isinstance(heard, Failed):  # a dead server explains its client's errors
                self._hear(heard, now)
        if self.state is not SlotState.STOPPING and now - self._checked_at >= INSPECT_EVERY_S:
            self._inspect(now)
        if self.state is SlotState.STOPPING:
            return
        quiet_s = now - self.progress_at
        if server_code is not None:
            self.fail(faults.exited("server", server_code), now)
        elif collector_code is not None:
            # Its successor loads the world afresh. If that does not help, the server goes too.
            self.fail(faults.exited("collector", collector_code), now, keep_server=self.faults < 2)
        elif quiet_s > deadline_s(self.state, self._watchdog, self.job.route.town if self.job else ""):
            cause = "start_timeout" if self.state is SlotState.STARTING else "hang"
            self.fail(ProcessFault(cause, f"no progress for {quiet_s:.0f} s while {self.state.value}"), now)
        elif self.job and self.frames > self._max_frames:
            message = f"the collector made over {self._max_frames:,} frames, more than this route can take"
            self.fail(ProcessFault("overlong", message), now)
        elif self.job and now - self._job_began > self._watchdog.route_s:
            self.fail(
                ProcessFault("overlong", f"the attempt took over watchdog.route_s = {self._watchdog.route_s:g} s"), now
            )
        elif self._frozen_since is not None and now - self._frozen_since >= min(FROZEN_S, self._watchdog.stall_s):
            self.fail(ProcessFault("hang", f"a process was stopped by a signal while {self.state.value}"), now)
        elif self._facts and self._gpu_sample and self._gpu_sample.done() and not self._awaits_docker:
            self._admit(self._facts, now)
        elif self.state is SlotState.IDLE and self._recycle_reason:
            self._reports.append(Recycled(self._recycle_reason))
            self.stop(now)

    def _members(self) -> list[ProcessStat]:
        return [member for child in (self.server, self.collector) if child for member in child.members()]

    def _contained(self) -> list[ProcessStat]:
        return self._container.members() if self._container else []

    @property
    def _awaits_docker(self) -> bool:
        return self._container is not None and not self._container.is_looked_up

    def _inspect(self, now: float) -> None:
        """Closes new ports, and notes a stopped process: it is not a slow one, so it gets no long deadline."""
        assert self.ports
        self._checked_at, members = now, self._members()
        if not any(member.frozen for member in members + self._contained()):
            self._frozen_since = None
        elif self._frozen_since is None:
            self._frozen_since = now
        if self._context.launcher.kind == "docker":
            self._context.reaper.note_container(tree.container_id(self._pid_file("server").container))
        ports = (*self.ports.of_server, self.ports.of_traffic_manager)
        if not self._context.settings.server.open_ports and (exposure := sealing.seal(members, ports)):
            self.fail(ProcessFault("setup", exposure, "setup"), now)

    def _hear(self, message: Message, now: float) -> None:
        match message:
            case Ready(facts):
                self._facts, self._gpu_sample = facts, self._context.gpus.sample()
                if self._context.launcher.kind == "docker" and self.ports:
                    self._container = Container(self._pid_file("server").container, launchers.port_flag(self.ports.rpc))
                self._inspect(now)
            case DriveProgress(phase, frames):
                self.frames, self.progress_at, self._frozen_since = frames, now, None
                if SlotState(phase) is not self.state:
                    if self.state is SlotState.LOADING:
                        self._checked_at = -INSPECT_EVERY_S  # the Traffic Manager has just opened its port
                    self._move(SlotState(phase), now)
                    self._driving_since = now if self.state is SlotState.DRIVING else self._driving_since
            case Warned():
                self._reports.append(message)
            case Driven(frames):
                assert self.job
                driving_s = now - (self._driving_since or now)
                self._wear.drove(self.job.route.town, frames / driving_s if driving_s > 1 and frames else None)
                pids = [member.pid for member in self._members() + self._contained()]
                self._recycle_reason = self._recycle_reason or self._wear.reason(now, pids, self._own_gpu())
                self._gpu_sample = self._context.gpus.sample()
                self._finish("", now)
            case Failed("unplannable", text):
                self._finish(text, now)
            case Failed("setup", text):
                self.fail(ProcessFault("setup", text, "setup"), now)
            case Failed(kind, text):
                self.fail(ProcessFault("collector_error", text, external=kind == "external"), now)

    def _finish(self, unplannable: str, now: float) -> None:
        assert self.job
        self._reports.append(Finished(self.job, unplannable))
        self.job = None
        self._move(SlotState.IDLE, now)

    def _admit(self, facts: ServerFacts, now: float) -> None:
        """A server has answered. Before it is driven: is it ours, and is it on our GPU?"""
        assert self.server
        assert self.ports
        assert self._gpu_sample
        self._facts, pids = None, {member.pid for member in self.server.members()}
        listens, contained = self.ports.rpc in listened_on(pids), {member.pid for member in self._contained()}
        # The stand-in needs no card, and a server that is not among the processes we see may be on any.
        must_render = not facts.standin and (listens or bool(contained))
        if message := self._misplaced(pids | contained, self._gpu_sample.result(), must_render):
            return self.fail(ProcessFault("wrong_gpu", message, "setup"), now)
        # Some launch commands start the server outside their process tree. After the second such start, accept it.
        tolerated = self._context.launcher.kind == "docker" or (
            self._context.launcher.kind == "command" and self._strangers
        )
        if not tolerated and not listens:
            self._strangers += 1
            return self.fail(
                ProcessFault("port_taken", "a server that we did not start answered on our port", "host"), now
            )
        if not (listens or self._context.settings.server.open_ports) and (
            port := sealing.open_among(self.ports.of_server)
        ):
            message = sealing.exposure(port, "the server is not among the processes that we started")
            return self.fail(ProcessFault("setup", message, "setup"), now)
        self.failed_starts = 0
        self._reports.append(facts)
        return self._move(SlotState.IDLE, now)

    def _misplaced(self, pids: set[int], cards: list[Gpu], must_render: bool) -> str | None:
        """Says where the server runs, if that is not this slot's GPU."""
        gpu = self._own_gpu()
        if gpu is None or gpu.pids & pids or not self._context.settings.server.check_gpu:
            return None
        if used := [index for index, other in enumerate(cards) if other.pids & pids]:
            where = f"GPU {used[0]} ({cards[used[0]].uuid})"
        elif must_render and gpus.on_no_card(cards, pids, gpus.sees_host_pids()):
            where = "no NVIDIA card, so Vulkan gave it the CPU or another maker's card"
        else:
            return None
        remedy = "Give Vulkan's number for each of `gpus` in server.adapters; `vulkaninfo --summary` lists them."
        if self._context.launcher.kind in ("docker", "command"):
            remedy = "Check that it is given this card alone, and NVIDIA's Vulkan driver."
        return (
            f"Slot {self.number}'s server should run on GPU {self.gpu or 0} ({gpu.uuid}), but runs on {where}. "
            f"{remedy} server.check_gpu = false turns this check off. It was started as: {self.launch_line}"
        )

    def _taken_port(self) -> int | None:
        """One that a child was to open, and that a process outside this slot holds."""
        if self.ports is None or self.collector is None:
            return None
        needed = [self.ports.of_traffic_manager]
        if self.state is SlotState.STARTING and self.server and self.server.exit_code() is not None:
            needed += self.ports.of_server
        with suppress(OSError):
            if not all(map(is_free, needed)):
                # A process that is exiting holds its ports for a moment after /proc has stopped showing them. So it
                # matters that the three questions come in this order.
                ours = listened_on(member.pid for member in self._members())
                if not any(member.exiting for member in self._members()):
                    return next((port for port in needed if port not in ours and not is_free(port)), None)
        return None

    def _explained(self, fault: ProcessFault) -> ProcessFault:
        """The host is asked first. The collector's output is never read, since anyone may write anything there."""
        if (fault.blame == "route" or self.job) and self._context.room.shortage(try_write=True):
            return ProcessFault("disk_full", f"{fault.message.splitlines()[0]}, with the disk nearly full", "host")
        if fault.blame != "route":
            return fault
        if port := self._taken_port():
            return ProcessFault("port_taken", f"another process holds port {port}", "host")
        return faults.explained(fault, self.server.tail if self.server else b"", self.state is SlotState.STARTING)

    def fail(self, fault: ProcessFault, now: float, keep_server: bool = False) -> None:
        if self.job and fault.blame == "route" and (Path(self.job.out) / RECORD_FILE).exists():
            self._reports.append(Finished(self.job))  # it died after its work was done; the files decide
            self.job = None
        tails = {role: child.tail for role, child in (("server", self.server), ("collector", self.collector)) if child}
        fault = self._explained(fault)
        self._reports.append(Faulted(fault, self.job, tails))
        self.job = None
        self.faults += 1
        self.failed_starts += self.state is SlotState.STARTING
        wait_s = float("inf") if fault.blame == "setup" else faults.backoff_s(self.faults, self._watchdog.backoff_max_s)
        self.start_at = now + wait_s
        self._server_grace_s = None if keep_server and fault.blame == "route" else 0.0
        self._move(SlotState.STOPPING, now)

    def _end_children(self, now: float) -> None:
        """The client goes first, and at once: its clean-up would wait out a timeout for each actor."""
        if self.collector and self.collector.end(now):
            self.collector = None
        if self.collector:
            return
        if self._server_grace_s is not None:
            if self.server and not self.server.end(now, self._server_grace_s):
                return
            if self.ports:
                self.ports.release()
            self.server = self.ports = self._container = self._recycle_reason = None
        self._facts = self._gpu_sample = None
        self._move(SlotState.DOWN, now)
