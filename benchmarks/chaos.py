"""Strikes two-slot runs with faults at random moments, then checks that nothing was lost, doubled, torn or changed.

A dataset has one kind of collector, so there are two runs: one of the built-in collector, and one of an external one.
A full disk is among the faults where a tmpfs can be mounted, as under `tests/isolated`.
"""

import argparse
import contextlib
import json
import os
import random
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.harness import ROUTEWARDEN, SHORT, Run, digest, routewarden, scripted_run, wait_until_listening
from daemon.processes.identity import PidFile, stat

SETTINGS = SHORT | {"slots": 2, "watchdog.stall_s": 2, "watchdog.attempts": 1000, "watchdog.backoff_max_s": 1}
SETTINGS |= {"watchdog.load_s": 10, "watchdog.grace_s": 0.5}
SETTINGS |= {"disk.min_free_mib": 32, "disk.min_free_inodes": 1, "server.port": 26000}
SIGNALS = (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGSTOP)
DISK_SIZE = "8g"
TARGETS = {"server": 28, "collector": 24, "scorer": 16, "daemon": 6, "disk": 6, "state": 8}  # to their weights
BUILT_IN_TARGETS, EXTERNAL_TARGETS = TARGETS | {"pictures": 16}, TARGETS | {"external": 40}
BUILT_IN_FAULTS, BUILT_IN_ROUTES = 0.3, 0.1  # its shares; each of its routes takes seconds of a core
# The first server to start after the file `late` appears takes it, and sends its pictures late as the file says.
SERVER = 'mv "$0/late" "$0/late.$$" 2>/dev/null && set -- "$@" "$(cat "$0/late.$$")"; exec "$@"'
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
    def __init__(self, run: Run, disk: Path | None, seed: int, routes: int, external: bool) -> None:
        self.run, self.disk, self.rng = run, disk, random.Random(seed)
        self.faults: Counter[str] = Counter()
        self.exits: Counter[int] = Counter()
        self.seen: dict[str, str] = {}
        self.count, self.full_until = max(routes, ROUTES_AHEAD), None
        self.targets, self.folder = EXTERNAL_TARGETS if external else BUILT_IN_TARGETS, run.root.parent
        server = shlex.join(["sh", "-c", SERVER, str(self.folder), *ROUTEWARDEN, "sim", "--port", "{port}"])
        self.settings = SETTINGS | {"server.command": server} | (run.script() if external else {})

    def start(self) -> None:
        self.run.start("--count", self.count, settings=self.settings)

    def watch(self, seconds: float) -> None:
        """Stands in for systemd, and notes each route's checksum as soon as it is published."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if self.full_until and time.monotonic() > self.full_until:
                self.make_room()
            if not self.run.daemons or self.run.daemons[-1].poll() is not None:
                self.exits.update(daemon.returncode for daemon in self.run.daemons[-1:])
                assert self.exits.keys() <= {0, 75, -signal.SIGKILL}, self.run.output
                self.count = max(self.count, len(self.seen) + ROUTES_AHEAD)
                self.start()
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

    def damage_state(self) -> None:
        """One file, as a power cut or a bad disk would leave it for the next daemon."""
        paths = sorted(path for path in self.run.root.glob("state/[!.]*") if path.is_file())
        if not paths or self.full_until or self.run.daemons[-1].poll() is not None:
            return
        self.run.daemons[-1].kill()
        self.run.daemons[-1].wait()
        path, how = self.rng.choice(paths), self.rng.choice(["deleted", "emptied", "cut short", "garbled"])
        data = path.read_bytes()
        at = self.rng.randrange(len(data) + 1)
        garbled = data[:at] + self.rng.randbytes(64) + data[at + 64 :]
        path.write_bytes({"cut short": data[:at], "garbled": garbled}.get(how, b""))
        if how == "deleted":
            path.unlink()
        self.faults[f"a state file {how}, with the daemon killed"] += 1

    def delay_pictures(self) -> None:
        """Counted once a server has taken it."""
        if not (self.folder / "late").exists():
            spec = f"--fault=late:by={self.rng.randint(1, 4)},every={self.rng.randint(1, 3)}"
            (self.folder / "draft").write_text(spec)
            (self.folder / "draft").rename(self.folder / "late")

    def signal_child(self, target: str) -> None:
        number, slot = self.rng.choice(SIGNALS), self.rng.randrange(2)
        name = {"scorer": "scorer", "external": f"collector-{slot}"}.get(target, f"{target}-{slot}")
        identity = PidFile(self.run.root / "run", name).read()
        process = identity.find() if identity else None
        if process and target == "external":
            wrapper, process, deadline = process.pid, None, time.monotonic() + 0.5
            while not process and time.monotonic() < deadline:  # it lives for a fraction of each route
                with contextlib.suppress(psutil.Error):
                    found = [one for one in psutil.Process(wrapper).children(True) if "-SI" in one.cmdline()]
                    process = stat(found[-1].pid) if found else None
                time.sleep(0 if process else 0.01)
        if process and process.alive and not process.is_stopped:
            process.signal(number)
            self.faults[f"{number.name} to {'an external collector' if target == 'external' else f'a {target}'}"] += 1

    def strike(self) -> None:
        """Only a fault that lands is counted."""
        match self.rng.choices(list(self.targets), list(self.targets.values()))[0]:
            case "disk":
                if self.disk and not self.full_until:
                    self.fill_disk()
                    self.faults["full disk"] += 1
            case "daemon":
                if self.run.daemons[-1].poll() is None:
                    self.run.daemons[-1].kill()
                    self.faults["SIGKILL to the daemon"] += 1
            case "state":
                self.damage_state()
            case "pictures":
                self.delay_pictures()
            case target:
                self.signal_child(target)

    def count_late_servers(self) -> None:
        if late := len(list(self.folder.glob("late.*"))):
            self.faults["a server with late pictures"] = late

    def settle(self) -> None:
        if self.full_until:
            self.make_room()
        (self.folder / "late").unlink(missing_ok=True)
        while self.run.daemons[-1].wait() != 0:
            self.exits[self.run.daemons[-1].returncode] += 1
            assert self.run.daemons[-1].returncode in (-signal.SIGKILL, 75), self.run.output
            self.start()


def trial(
    folder: Path,
    faults: int,
    seed: int,
    gap_s: float,
    routes: int = 0,
    external: bool = False,
    keep: Path | None = None,
) -> dict:
    """With `routes`, the gap between faults follows the run's pace, so that they are spread over all routes."""
    (folder / "disk").mkdir()
    run = scripted_run(folder)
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
        chaos, began = Chaos(run, folder / "disk" if mounted else None, seed, routes, external), time.monotonic()
        while chaos.faults.total() < faults:
            lead = routes * chaos.faults.total() / faults - len(chaos.seen)  # in routes, of the faults over the run
            pace = min(4.0, max(0.25, 2 ** (lead / 4))) if routes else 1
            chaos.watch(chaos.rng.expovariate(1 / (gap_s * pace)) + 0.001)
            chaos.count_late_servers()
            if chaos.faults.total() < faults:
                chaos.strike()
        struck_over = len(chaos.seen)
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
        facts |= {"routes published while faults struck": struck_over, "daemons": len(run.daemons)}
        return {"faults": chaos.faults, **facts, "seconds": round(time.monotonic() - began), "problems": problems}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--gap", type=float, default=0.8, help="mean seconds between two faults, at an even pace")
    parser.add_argument("--routes", type=int, default=300, help="the least number of routes")
    parser.add_argument("--keep", type=Path, help="copy the two datasets into this folder afterwards")
    args = parser.parse_args()
    faults, routes, results = round(BUILT_IN_FAULTS * args.faults), round(BUILT_IN_ROUTES * args.routes), {}
    shares = {"built-in": (faults, routes), "external": (args.faults - faults, args.routes - routes)}
    for kind, (faults, routes) in shares.items():
        if args.keep:
            args.keep.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="chaos-", dir="/var/tmp") as folder:
            keep = args.keep and args.keep / kind
            results[kind] = trial(Path(folder), faults, args.seed, args.gap, routes, kind == "external", keep)
    print(json.dumps(results, indent=2, sort_keys=True))
    return int(any(any(result["problems"].values()) for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
