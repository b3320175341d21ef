"""Children, a disk and a clock for the daemon's real loop that misbehave at random, with no process and no waiting."""

import errno
import itertools
import random
import signal
from pathlib import Path

from daemon.clock import LoopClock
from routestore import messages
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


class DaemonKilled(BaseException):
    pass


class FakeHost(LoopClock):
    """`chances` gives each fault's chance at every point where it can strike."""

    def __init__(self, seed, chances):
        self.rng, self.chances = random.Random(seed), chances
        self.time = self.full_until = self.taken_until = 0.0
        self.children, self.struck, self.passes = [], set(), 0
        self.clean_drives = set()  # staging folders that were judged fit, until they are published
        self._pids = itertools.count(1 << 23)  # beyond any real PID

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
        self.children.append(FakeChild(self, role, slot, next(self._pids), fault))
        return self.children[-1]


class FakeChild:
    def __init__(self, host, role, slot, pid, fault):
        self.host, self.role, self.slot, self.pid = host, role, slot, pid
        self.inbox, self.tail, self.task = [], b"", iter(())
        self.code, self.works = 1 if fault.endswith("exits") else None, not fault
        if role == "scorer" and self.works:
            self.inbox.append(messages.Listening())

    def exit_code(self):
        return self.code

    def members(self):
        return []

    def end(self, now, grace_s=0.0):
        self.host.children.remove(self)
        return True

    @property
    def server(self):
        return next(child for child in self.host.children if (child.role, child.slot) == ("server", self.slot))

    def send(self, order):
        match order:
            case messages.Connect() if self.server.works:
                self.inbox.append(messages.Ready(FACTS))
            case messages.DriveJob():
                self.task = self._drive(Path(order.out), self.host.fault(DRIVE_FAULTS))
            case messages.SmokeRequest():
                self.inbox.append(messages.SmokeChecked(()))
            case messages.ScoreRequest():
                self.task = self._score(order, self.host.fault(SCORE_FAULTS))

    def _drive(self, out, fault):
        host = self.host
        out.mkdir()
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

    def _score(self, order, fault):
        staged, finding = Path(order.staged), Finding("black_frames", "the pictures are black")
        if order.staged in self.host.clean_drives and fault not in ("cannot publish", "no room to publish"):
            fault = None  # the same files get the same verdict
        if fault == "no room to publish" and self.host.rng.random() < 0.5:
            fault = None  # a full disk is waited for without a limit, so it must pass
        match fault:
            case None | "rejected" | "scorer dies after rename":
                destination = Path(order.rejected if fault == "rejected" else order.accepted)
                (staged / "measurements").mkdir()
                destination.parent.mkdir(parents=True, exist_ok=True)
                staged.rename(destination)
                self.host.clean_drives.discard(order.staged)
                if fault == "scorer dies after rename":
                    self.code = -signal.SIGKILL
                else:
                    self.inbox.append(messages.Scored(Verdict(outcome=fault or "accepted", frames=30)))
            case "broken" | "black" | "smoke":
                verdict = Verdict(outcome="broken", reason=finding.kind, message=finding.message, findings=(finding,))
                smoke = (finding,) if fault == "smoke" and order.smoke else ()
                self.inbox.append(messages.Scored(verdict, smoke, server_at_fault=fault != "broken"))
            case "scorer dies":
                self.code = -signal.SIGSEGV
            case "cannot publish" | "no room to publish":
                self.host.clean_drives.add(order.staged)
                number = errno.EIO if fault == "cannot publish" else errno.ENOSPC
                self.inbox.append(messages.Deferred(fault, number, whole=True))
            case "cannot read":
                self.inbox.append(messages.Deferred(fault, errno.EIO))
        yield
