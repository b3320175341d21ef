"""Follows one run of the evaluator from outside, and decides whether it failed by the agent or by the simulator."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import msgspec

from routestore.errors import InputError
from routestore.evaluation import TRACE_HZ, EvaluatorDrive
from routestore.frames.clock import TICK_S
from routestore.messages import DrivePhase
from routestore.records import AgentFailure, AgentFailureKind

EVENTS_FILE, LOG_FILE, STACKS_FILE = "events.jsonl", "evaluator.log", "stacks.txt"
TICKS_PER_FRAME = round(1 / (TRACE_HZ * TICK_S))
POLL_S = 0.02
ASK_SERVER_EVERY_S = 10.0  # while the agent is silent, since it may be waiting for a frozen server
INTERRUPT_S = 10.0  # for an agent that hangs to take the exception
CLEAN_UP_S = 60.0  # after the score: for the agent's `destroy`, and the removal of the actors
_AGENT_FRAME = " in call_agent"  # in a stack, below each frame of the agent's
_KINDS_BY_STATUS = {AgentFailure(kind, "").status: kind for kind in get_args(AgentFailureKind) if kind != "hang"}


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:500]


class EvaluatorAttempt:
    """`ask_server` returns only if the server answers. While it waits, the daemon sees no progress, and steps in."""

    def __init__(
        self,
        out: Path,
        limits_s: tuple[float, float],
        ask_server: Callable[[], object],
        progress: Callable[[DrivePhase, int], None],
    ) -> None:
        """`limits_s` are the agent's: for its import and each call of its set-up, and for one step."""
        self._out, self._limits_s, self._ask_server, self._progress = out, limits_s, ask_server, progress
        self.steps = 0
        self._pid = 0
        self._exit_code: int | None = None
        self._stage = self._traceback = ""
        self._turn_began = self._asked_at = self._scored_at = 0.0
        self._hang: AgentFailure | None = None
        self._drive: EvaluatorDrive | None = None
        self._so_far: dict[str, Any] = {}  # the drive as it stood before the agent's latest step

    @property
    def frames(self) -> int:
        return -(-self.steps // TICKS_PER_FRAME)

    def follow(self, host_is_alive: Callable[[], bool]) -> tuple[EvaluatorDrive | None, AgentFailure | None]:
        """Returns the evaluator's result, the agent's failure, or both. Raises RuntimeError for any other ending."""
        unread = b""
        with (self._out / EVENTS_FILE).open("rb") as events, (self._out / LOG_FILE).open("rb") as log:
            while self._exit_code is None:
                if not host_is_alive():
                    raise RuntimeError("the process that starts the evaluator has died")
                time.sleep(POLL_S)
                *lines, unread = (unread + events.read()).split(b"\n")
                for line in lines:
                    self._note(json.loads(line))
                with suppress(OSError):
                    sys.stdout.buffer.write(log.read())
                    sys.stdout.buffer.flush()
                if self._exit_code is None:
                    self._check(time.monotonic())
        failure = self._agent_failure()
        if failure:
            self._ask_server()
        return self._drive or self._cut_short(), failure

    def _cut_short(self) -> EvaluatorDrive | None:
        """For an agent that took the evaluator's process down with it."""
        if not self._so_far:
            return None
        drive = msgspec.convert(self._so_far, EvaluatorDrive)
        drive.record["meta"]["duration_game"] = round(self.steps * TICK_S, 3)
        return drive

    def _report(self) -> None:
        if self._drive:
            self._progress("cleaning", self.frames)
        else:
            self._progress("driving" if self.steps else "loading", self.frames)

    def _note(self, event: dict[str, Any]) -> None:
        match event["event"]:
            case "forked":
                self._pid = event["pid"]
            case "turn":
                self._stage = event["stage"]
                self._turn_began = self._asked_at = time.monotonic()
            case "stepped":
                self.steps += 1
            case "progress":
                self._so_far |= event["drive"]
            case "raised":
                self._traceback = event["traceback"]
            case "unusable":
                self._ask_server()
                raise InputError(f"The agent cannot be imported. Correct it:\n{event['traceback'].rstrip()}")
            case "scored":
                self._drive, self._scored_at = msgspec.convert(event["drive"], EvaluatorDrive), time.monotonic()
            case "exited":
                self._exit_code = event["code"]
        self._report()

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._pid, number)

    def _stacks(self) -> str:
        path = self._out / STACKS_FILE
        return path.read_text(errors="replace") if path.exists() else ""

    def _check(self, now: float) -> None:
        if self._drive:
            self._report()
            if now - self._scored_at > CLEAN_UP_S:
                self._signal(signal.SIGKILL)
            return
        if not self._stage:
            return  # it is the simulator's turn, and the daemon's deadlines hold
        self._report()
        limit_s, silent_s = self._limits_s[self._stage == "step"], now - self._turn_began
        if self._hang:
            if now - self._asked_at > INTERRUPT_S:
                self._signal(signal.SIGKILL)
        elif self._asked_at - self._turn_began > limit_s:  # the server has answered since the time was up
            self._interrupt(limit_s)
        elif silent_s > limit_s or now - self._asked_at > ASK_SERVER_EVERY_S:
            self._ask_server()
            self._asked_at = time.monotonic()

    def _interrupt(self, limit_s: float) -> None:
        self._signal(signal.SIGUSR1)
        time.sleep(10 * POLL_S)
        message = f"the agent's {self._stage} took over {limit_s:g} s"
        self._hang = AgentFailure("hang" if self._stage == "step" else "setup", message, self._stacks())
        self._signal(signal.SIGUSR2)
        self._asked_at = time.monotonic()

    def _agent_failure(self) -> AgentFailure | None:
        if self._hang:
            return self._hang
        if self._drive is None:
            return self._death()
        status = self._drive.record["status"]
        if "Simulation crashed" in status:
            raise RuntimeError("the evaluator reported that the simulation crashed")
        kind = _KINDS_BY_STATUS.get(status)
        if kind == "crash" and not self._traceback:  # the evaluator also blames it for an error in recording the trace
            raise RuntimeError("a step failed outside the agent's code")
        return AgentFailure(kind, _last_line(self._traceback) or status, self._traceback) if kind else None

    def _death(self) -> AgentFailure:
        """The client's own threads can abort at any time, so a signal is the agent's only if it struck in its code."""
        code, stacks = self._exit_code or 0, self._stacks()
        how = f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        struck = stacks.partition("Current thread")[2].partition("\n\n")[0]
        if not self._stage or (code < 0 and _AGENT_FRAME not in struck):
            raise RuntimeError(f"the evaluator {how} without a result")
        return AgentFailure("crash" if self._stage == "step" else "setup", f"the agent's process {how}", stacks)
