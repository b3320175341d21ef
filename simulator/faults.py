"""Faults to inject, from specs such as `segfault:tick=200`. docs/stand-in.md lists the kinds and the keys."""

import faulthandler
import fcntl
import math
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Literal, NoReturn, get_args

import msgspec
from msgspec import Meta

from simulator.errors import UsageError

Kind = Literal[
    "segfault", "freeze", "busy", "withhold", "mute", "exit", "root", "gpu-lost", "slow-start", "slow-load",
    "long-tick", "ignore-term", "segfault-on-term", "leak", "fd-leak", "slowdown", "flood",
    "late", "late-number", "late-control", "drop", "black", "white", "frozen",
]  # fmt: skip
Count = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(ge=0, le=1e6)]

CRASH_MESSAGES = {
    "root": "Refusing to run with the root privileges.",
    "gpu-lost": "LowLevelFatalError\nResult failed, VkResult=-4\n with error VK_ERROR_DEVICE_LOST",
    "segfault": "Signal 11 caught.\nCommonUnixCrashHandler: Signal=11",
}


class Fault(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """It begins once all its triggers hold; with none, at the start."""

    kind: Kind
    tick: Count | None = None
    load: Count | None = None
    town: str | None = None
    x: float | None = None
    y: float | None = None
    radius: Amount = 10.0
    after: Amount | None = None
    starts: Count | None = None
    counter: str | None = None
    seconds: Amount = 5.0
    ticks: Count | None = None
    every: Count = 1
    by: Count = 2
    code: Annotated[int, Meta(ge=0, le=255)] = 1
    mb: Amount = 1.0
    ms: Amount = 0.01
    kb: Amount = 64.0


def parse(spec: str) -> Fault:
    kind, _, options = spec.partition(":")
    if kind not in get_args(Kind):
        raise UsageError(f"--fault {spec}: unknown kind {kind!r}; choose from {', '.join(get_args(Kind))}")
    values = {key: value for key, _, value in (option.partition("=") for option in options.split(",") if option)}
    try:
        fault = msgspec.convert({**values, "kind": kind}, Fault, strict=False)
    except msgspec.ValidationError as error:
        keys = ", ".join(Fault.__struct_fields__[1:])
        raise UsageError(f"--fault {spec}: {error}; write KIND:KEY=VALUE,... with keys from {keys}") from error
    for one, other in (("x", "y"), ("starts", "counter")):
        if (one in values) != (other in values):
            raise UsageError(f"--fault {spec}: give both {one} and {other}")
    return fault


def for_this_start(faults: list[Fault]) -> list[Fault]:
    """Count this start in each counter file, and leave out the faults whose starts are used up."""
    number = {name: _count_start(Path(name)) for name in {fault.counter for fault in faults if fault.counter}}
    return [fault for fault in faults if not (fault.counter and fault.starts and number[fault.counter] > fault.starts)]


def _count_start(counter: Path) -> int:
    """The file has a line for each start."""
    try:
        with counter.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(b"%d\n" % os.getpid())
            file.seek(0)
            return len(file.readlines())
    except OSError as error:
        raise UsageError(f"--fault: cannot write the counter {counter}: {error.strerror}; name another file") from error


def die(kind: str, by: signal.Signals = signal.SIGSEGV) -> NoReturn:
    print(CRASH_MESSAGES[kind], file=sys.stderr, flush=True)
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.raise_signal(by)
    os._exit(128 + by)  # as PID 1 of a container, the signal is ignored


class Faults:
    """Follows the server's life, and starts each fault when its time has come."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self._waiting = list(faults)
        self._running: dict[str, tuple[Fault, int]] = {}
        self._born = time.monotonic()
        self._ticks = self._ticks_in_town = self._loads = 0
        self._town = ""
        self._leaked: list[object] = []

    def active(self, kind: Kind) -> Fault | None:
        """The lasting fault of this kind, if it applies to the present tick."""
        if kind not in self._running:
            return None
        fault, since = self._running[kind]
        age = self._ticks - since
        applies = age < (fault.ticks or math.inf) and age % fault.every == 0 and fault.town in (None, self._town)
        return fault if applies else None

    def on_time(self) -> None:
        """Call at the start, and then whenever the server is idle."""
        self._begin(lambda fault: (fault.tick, fault.load, fault.town, fault.x) == (None,) * 4)

    def on_load(self, town: str) -> None:
        """Call when a client loads a town."""
        self._loads, self._ticks_in_town, self._town = self._loads + 1, 0, town
        self._begin(lambda fault: fault.tick is None and fault.x is None)
        if fault := self.active("slow-load"):
            time.sleep(fault.seconds)

    def on_tick(self, town: str, places: Callable[[], list[complex]]) -> None:
        """Call when a client asks for a tick. `places` are those of the vehicles that carry sensors."""
        self._ticks, self._ticks_in_town, self._town = self._ticks + 1, self._ticks_in_town + 1, town
        self._begin(
            lambda fault: (
                fault.x is None or any(abs(at - complex(fault.x, fault.y or 0)) <= fault.radius for at in places())
            )
        )
        if not self._running:
            return
        if fault := self.active("leak"):
            self._leaked.append(b"\1" * int(fault.mb * 2**20))
        if fault := self.active("slowdown"):
            time.sleep(fault.ms / 1000 * (self._ticks - self._running["slowdown"][1]))
        if fault := self.active("flood"):
            line = "LogCarla: Warning: the stand-in is flooding its log".ljust(127, ".")
            print(f"{line}\n" * int(fault.kb * 8), end="", flush=True)

    def on_connect(self) -> None:
        if self.active("fd-leak"):
            self._leaked += os.pipe()

    def _begin(self, is_here: Callable[[Fault], bool]) -> None:
        for fault in [fault for fault in self._waiting if self._is_due(fault) and is_here(fault)]:
            self._waiting.remove(fault)
            self._running[fault.kind] = fault, self._ticks
            _strike(fault)

    def _is_due(self, fault: Fault) -> bool:
        ticks = self._ticks_in_town if fault.town or fault.load else self._ticks
        return (
            ticks >= (fault.tick or 0)
            and self._loads >= (fault.load or 0)
            and fault.town in (None, self._town)
            and time.monotonic() - self._born >= (fault.after or 0)
        )


def _strike(fault: Fault) -> None:
    """What a fault does at the moment it begins."""
    match fault.kind:
        case "segfault" | "gpu-lost":
            die(fault.kind)
        case "root":
            die(fault.kind, signal.SIGABRT)
        case "exit":
            os._exit(fault.code)
        case "freeze":
            signal.raise_signal(signal.SIGSTOP)
        case "busy":
            while True:
                pass
        case "slow-start" | "long-tick":
            time.sleep(fault.seconds)
        case "ignore-term":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        case "segfault-on-term":
            signal.signal(signal.SIGTERM, lambda *_: die("segfault"))
