"""Strikes a two-slot run with faults at random moments, then checks that nothing was lost, doubled, torn or changed.

A full disk is among the faults where a tmpfs can be mounted, as under `tests/isolated`.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import SHORT, Run, digest, routewarden, wait_until_listening
from daemon.process import PidFile

SETTINGS = SHORT | {"slots": 2, "watchdog.stall_s": 2, "watchdog.attempts": 1000, "server.standin": True}
SETTINGS |= {"disk.min_free_mib": 32, "disk.min_free_inodes": 1, "server.port": 26000}
SIGNALS = (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGSTOP)
DISK_SIZE = "8g"
ROUTES_AHEAD = 8  # the plan is kept this far beyond what is published, so that it outlasts the faults


def mount(*arguments: object) -> bool:
    return subprocess.run(["mount", *map(str, arguments)], capture_output=True, check=False).returncode == 0


@contextlib.contextmanager
def own_disk(folder: Path) -> Iterator[bool]:
    mounted = mount("-t", "tmpfs", "-o", f"size={DISK_SIZE}", "tmpfs", folder)
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


class Chaos:
    def __init__(self, run: Run, disk: Path | None, seed: int) -> None:
        self.run, self.disk, self.rng = run, disk, random.Random(seed)
        self.faults: Counter[str] = Counter()
        self.exits: Counter[int] = Counter()
        self.seen: dict[str, str] = {}
        self.count, self.full_until = ROUTES_AHEAD, None

    def watch(self, seconds: float) -> None:
        """Stands in for systemd, and notes each route's checksum as soon as it is published."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if self.full_until and time.monotonic() > self.full_until:
                self.make_room()
            if not self.run.daemons or self.run.daemons[-1].poll() is not None:
                self.exits.update(daemon.returncode for daemon in self.run.daemons[-1:])
                self.count = max(self.count, len(self.seen) + ROUTES_AHEAD)
                self.run.start("--count", self.count, settings=SETTINGS)
            self.seen |= {name: digest(path) for name, path in self.run.published().items() if name not in self.seen}
            time.sleep(min(0.1, seconds))

    def fill_disk(self) -> None:
        used = os.statvfs(self.disk)
        while not mount("-o", f"remount,size={(used.f_blocks - used.f_bfree) * used.f_frsize + (8 << 20)}", self.disk):
            used = os.statvfs(self.disk)
        with contextlib.suppress(OSError), (self.disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))
        self.full_until = time.monotonic() + self.rng.uniform(0.2, 2)

    def make_room(self) -> None:
        (self.disk / "filler").unlink(missing_ok=True)
        mount("-o", f"remount,size={DISK_SIZE}", self.disk)
        self.full_until = None

    def strike(self) -> None:
        """Only a fault that lands is counted."""
        target = self.rng.choices(["server", "collector", "daemon", "disk"], [42, 42, 9, 7])[0]
        number, slot = self.rng.choice(SIGNALS), self.rng.randrange(2)
        if target == "disk" and self.disk and not self.full_until:
            self.fill_disk()
            self.faults["full disk"] += 1
        elif target == "daemon" and self.run.daemons[-1].poll() is None:
            self.run.daemons[-1].kill()
            self.faults["SIGKILL to the daemon"] += 1
        elif identity := PidFile(self.run.root / "run", f"{target}-{slot}").read():
            process = identity.find()
            if process and not process.frozen:
                process.signal(number)
                self.faults[f"{number.name} to a {target}"] += 1

    def settle(self) -> None:
        if self.full_until:
            self.make_room()
        while self.run.daemons[-1].wait() != 0:
            self.exits[self.run.daemons[-1].returncode] += 1
            assert self.run.daemons[-1].returncode in (-signal.SIGKILL, 75), self.run.output
            self.run.start("--count", self.count, settings=SETTINGS)


def trial(folder: Path, faults: int, seed: int, gap_s: float, keep: Path | None = None) -> dict:
    (folder / "disk").mkdir()
    run = Run(folder / "out")
    # The command lines of our own children. The server's holds the first port, which the slots must move past.
    twins = [
        [sys.executable, "-m", "collector"],
        [sys.executable, "-m", "simulator", f"--port={SETTINGS['server.port']}"],
    ]
    with own_disk(folder / "disk") as mounted, contextlib.ExitStack() as stack:
        (folder / "disk/out").mkdir()
        run.root.symlink_to(folder / "disk/out")
        stack.callback(run.close)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        bystanders = [stack.enter_context(subprocess.Popen(argv, **pipes)) for argv in twins]
        wait_until_listening(bystanders[1], SETTINGS["server.port"])
        for bystander in bystanders:
            stack.callback(bystander.kill)
        chaos, began = Chaos(run, folder / "disk" if mounted else None, seed), time.monotonic()
        while chaos.faults.total() < faults:
            chaos.watch(chaos.rng.expovariate(1 / gap_s) + 0.001)
            chaos.strike()
        chaos.settle()
        status, published = run.status(), run.published()
        audit = json.loads(routewarden("audit", run.root, "--decode", "--json").stdout)
        problems = {
            "not accepted": chaos.count - status["routes"]["accepted"],
            "lost": len(chaos.seen.keys() - published.keys()),
            "doubled": len(list(run.root.glob("data/simlingo/*/*/*/*"))) - chaos.count,
            "torn": len(audit["findings"]),
            "changed": sum(digest(published[name]) != seen for name, seen in chaos.seen.items() if name in published),
            "orphans": len(run.processes()),
            "bystanders hit": sum(bystander.poll() is not None for bystander in bystanders),
            "unexpected exits": sum(n for code, n in chaos.exits.items() if code not in (0, 75, -signal.SIGKILL)),
        }
        if keep:
            subprocess.run(["cp", "-a", folder / "disk/out", keep], check=True)
        facts = {key: status[key] for key in ("routes", "frames", "attempts", "restarts_by_cause")}
        return {"faults": chaos.faults, **facts, "seconds": round(time.monotonic() - began), "problems": problems}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--gap", type=float, default=1.2, help="mean seconds between two faults")
    parser.add_argument("--keep", type=Path, help="copy the dataset here afterwards")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="chaos-", dir="/var/tmp") as folder:
        result = trial(Path(folder), args.faults, args.seed, args.gap, args.keep)
    print(json.dumps(result, indent=2, sort_keys=True))
    return int(any(result["problems"].values()))


if __name__ == "__main__":
    sys.exit(main())
