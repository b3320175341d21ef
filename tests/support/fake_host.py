"""Children, a disk and a clock for the daemon's real loop that misbehave, with no process and no waiting."""

import errno
import itertools
import random
import signal
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

from daemon.clock import LoopClock
from daemon.inputs import DaemonSetup, PlanOutline, PlanUpdate
from daemon.loop import Daemon
from daemon.processes.identity import ProcessStat
from daemon.processes.launchers import Launcher
from routestore import messages, plan
from routestore.generate import generate
from routestore.records import RECORD_FILE, Finding, ServerFacts, Verdict

FACTS = ServerFacts("0.9.16", "0.9.16", True, ("Town01", "Town02"))
SERVER_FAULTS = ("server cannot spawn", "server exits", "server is mute")
DRIVE_FAULTS = (
    *("collector aborts", "collector raises", "external fails", "server crashes", "gpu lost", "disk fills"),
    *("port taken", "misleading words", "hang", "endless frames", "endless preparing", "dies when done"),
    *("unplannable", "daemon dies"),
)
SCORER_FAULTS = ("scorer cannot spawn", "scorer exits", "scorer is mute")
SCORE_FAULTS = (
    *("rejected", "broken", "black", "smoke", "scorer dies", "scorer hangs", "scorer dies after rename"),
    *("cannot publish", "cannot read", "no room to publish"),
)
FAULTS = (*SERVER_FAULTS, *DRIVE_FAULTS, *SCORER_FAULTS, *SCORE_FAULTS)
MAX_PASSES = 20_000


def planned_routes(count, towns=("Town01", "Town02")):
    return [plan.entry(*generate(index, 0, towns, 100.0, 0)) for index in range(count)]


class DaemonKilled(BaseException):
    pass


class FakeHost(LoopClock):
    """`chances` gives each fault's chance at every point where it can strike.

    `drives` and `scores` are scripts for the first jobs of collectors and scorers. Each is a generator function that
    takes the child and its request, and yields once for each pass of the daemon's loop.
    """

    def __init__(self, seed=0, chances=None, drives=(), scores=()):
        self.rng, self.chances = random.Random(seed), chances or {}
        self.drives, self.scores = list(drives), list(scores)
        self.smoke_findings, self.smoke_checks = (), 0
        self.events = []  # each with its `time` on this clock
        self.starts = defaultdict(list)  # the times at which each role was started
        self.jobs = []  # with the times at which they were handed out
        self.time = self.full_until = self.taken_until = 0.0
        self.children, self.struck, self.passes = [], set(), 0
        self.clean_drives = set()  # staging folders that were judged fit, until they are published
        self._pids = itertools.count(1 << 23)  # beyond any real PID

    def install(self, patch):
        patch.setattr("daemon.slots.processes.Child", self.spawn)
        patch.setattr("daemon.scorer.Child", self.spawn)
        patch.setattr("daemon.policy.disk.shortage", self.shortage)
        patch.setattr("daemon.policy.disk.TRIAL_BYTES", 1)
        patch.setattr("daemon.slots.processes.is_free", self.is_free)
        patch.setattr("daemon.slots.verification.listened_on", lambda pids: range(21000, 21200))
        for name in (
            "daemon.processes.orphan_reaper.OrphanReaper.start",
            "daemon.monitoring.snapshot.write",
            "daemon.monitoring.metrics.write",
            "os.fdatasync",
        ):
            patch.setattr(name, lambda *_: None)

    def daemon(self, settings, ledger):
        def observe(news):
            if isinstance(news, dict):
                self.events.append(news | {"time": self.time})

        setup = DaemonSetup(settings, Launcher(settings, ["standin"]), settings, settings)
        source = SimpleNamespace(routes_for_server=lambda *_: PlanUpdate("standin"), more_routes=lambda *_: [])
        return Daemon(setup, PlanOutline(run="standin", town_block=2), ledger, source, observe, self)

    def now(self):
        return self.time

    def wait(self, selector, seconds):
        self.passes += 1
        assert self.passes < MAX_PASSES, "the run does not end"
        self.time += seconds
        for child in list(self.children):
            if child.code is None:
                next(child.task, None)

    def fault(self, kinds):
        found = [kind for kind in kinds if self.rng.random() < self.chances.get(kind, 0)]
        chosen = self.rng.choice(found) if found else None
        self.struck.add(chosen)
        return chosen

    def shortage(self, *_):
        return "the disk is full" if self.time < self.full_until else None

    def is_free(self, _port):
        return self.time >= self.taken_until

    def spawn(self, _launch, pid_file, _log, _selector):
        role, _, slot = pid_file.name.partition("-")
        fault = self.fault({"server": SERVER_FAULTS, "scorer": SCORER_FAULTS}.get(role, ())) or ""
        if fault.endswith("cannot spawn"):
            raise OSError(errno.ENOMEM, "Cannot allocate memory")
        self.starts[role].append(self.time)
        self.children.append(FakeChild(self, role, slot, next(self._pids), fault))
        return self.children[-1]


class FakeChild:
    def __init__(self, host, role, slot, pid, fault):
        self.host, self.role, self.slot, self.pid = host, role, slot, pid
        self.inbox, self.tail, self.task = [], b"", iter(())
        self.is_stopped = False  # by a signal
        self.code, self.works = 1 if fault.endswith("exits") else None, not fault
        if role == "scorer" and self.works:
            self.inbox.append(messages.Listening())

    def exit_code(self):
        return self.code

    def members(self):
        return [ProcessStat(self.pid, "T", 1, self.pid, 0, 1, False)] if self.is_stopped else []

    def end(self, now, grace_s=0.0):
        self.host.children.remove(self)
        return True

    @property
    def server(self):
        return next(child for child in self.host.children if (child.role, child.slot) == ("server", self.slot))

    def send(self, request):
        if isinstance(request, messages.DriveJob):
            self.host.jobs.append((self.host.time, request))
        match request:
            case messages.Connect() if self.server.works:
                self.inbox.append(messages.Ready(FACTS))
            case messages.DriveJob() if self.host.drives:
                self.task = self.host.drives.pop(0)(self, request)
            case messages.DriveJob():
                self.task = self.drive(Path(request.out), self.host.fault(DRIVE_FAULTS))
            case messages.SmokeRequest():
                self.host.smoke_checks += 1
                self.inbox.append(messages.SmokeChecked(self.host.smoke_findings))
            case messages.ScoreRequest() if self.host.scores:
                self.task = self.host.scores.pop(0)(self, request)
            case messages.ScoreRequest():
                self.task = self.score(request, self.host.fault(SCORE_FAULTS))

    def wait(self, seconds):
        until = self.host.time + seconds
        while self.host.time < until:
            yield

    def drive(self, out, fault=None):
        host = self.host
        out.mkdir(exist_ok=True)
        for step in itertools.count() if fault in ("endless frames", "endless preparing") else range(1):
            phase = "preparing" if fault == "endless preparing" else "driving"
            yield self.inbox.append(messages.DriveProgress(phase, 1000 * step * (phase == "driving")))
        if fault in (None, "dies when done"):
            (out / RECORD_FILE).touch()
        match fault:
            case None:
                self.inbox.append(messages.Driven(30))
            case "collector aborts" | "dies when done":
                self.code = -signal.SIGABRT
            case "collector raises" | "external fails" | "unplannable":
                kind = {"collector raises": "error", "external fails": "external"}.get(fault, fault)
                self.inbox.append(messages.Failed(kind, fault))
            case "server crashes" | "gpu lost":
                self.server.code, self.server.tail = -signal.SIGSEGV, b"VK_ERROR_DEVICE_LOST" * (fault == "gpu lost")
            case "disk fills":
                self.code, host.full_until = 1, host.time + 3
            case "port taken":
                self.code, host.taken_until = 1, host.time + 0.001
            case "misleading words":
                self.code, self.tail = 1, b"No space left on device. Address already in use. Out of video memory."
            case "daemon dies":
                raise DaemonKilled

    def score(self, request, fault=None):
        staged, finding = Path(request.staged), Finding("black_frames", "the pictures are black")
        if request.staged in self.host.clean_drives and fault not in ("cannot publish", "no room to publish"):
            fault = None  # the same files get the same verdict
        if fault == "no room to publish" and self.host.rng.random() < 0.5:
            fault = None  # a full disk is waited for without a limit, so it must pass
        match fault:
            case None | "rejected" | "scorer dies after rename":
                destination = Path(request.rejected if fault == "rejected" else request.accepted)
                (staged / "measurements").mkdir()
                destination.parent.mkdir(parents=True, exist_ok=True)
                staged.rename(destination)
                self.host.clean_drives.discard(request.staged)
                if fault == "scorer dies after rename":
                    self.code = -signal.SIGKILL
                else:
                    self.inbox.append(messages.Scored(Verdict(outcome=fault or "accepted", frames=30)))
            case "broken" | "black" | "smoke":
                verdict = Verdict(outcome="broken", reason=finding.kind, message=finding.message, findings=(finding,))
                smoke = (finding,) if fault == "smoke" and request.smoke else ()
                self.inbox.append(messages.Scored(verdict, smoke, server_at_fault=fault != "broken"))
            case "scorer dies":
                self.code = -signal.SIGSEGV
            case "cannot publish" | "no room to publish":
                self.host.clean_drives.add(request.staged)
                number = errno.EIO if fault == "cannot publish" else errno.ENOSPC
                self.inbox.append(messages.Deferred(fault, number, whole=True))
            case "cannot read":
                self.inbox.append(messages.Deferred(fault, errno.EIO))
        yield
