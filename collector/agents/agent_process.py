"""The process in which a user's agent runs. It has no client, so no fault of the simulator can be taken for its own."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, Any

from collector.agents import host
from collector.agents.host.channel import Channel
from collector.settings import DriveSettings
from routestore.errors import InputError
from routestore.records import AgentFailure, AgentFailureKind
from routestore.user_code import MAX_TRACEBACK_CHARACTERS

_POLL_S = 0.2
_LAST_WORDS_S = 2.0  # to write its stacks, or to finish exiting
_MAX_MESSAGE_CHARACTERS = 500
# Imports the host's folder under a name of its own, so that nothing else of ours comes onto the agent's path.
_START = """
import importlib, importlib.util, sys, traceback
spec = importlib.util.spec_from_file_location("routewarden_agent_host", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
sys.path[:] = filter(None, sys.path)  # in the working directory, a file could shadow a library
try:
    host = importlib.import_module(spec.name + ".main")
except Exception:
    with open(int(sys.argv[3]), "w") as stacks:
        traceback.print_exc(limit=0, file=stacks)
    sys.exit(1)
host.main(int(sys.argv[2]), int(sys.argv[3]))
"""


class AgentError(Exception):
    def __init__(self, kind: AgentFailureKind, message: str, traceback: str = "") -> None:
        traceback = traceback.rstrip()[-MAX_TRACEBACK_CHARACTERS:]
        self.failure = AgentFailure(kind, message[:_MAX_MESSAGE_CHARACTERS], traceback)
        super().__init__(f"{self.failure.message}\n{traceback}".rstrip())


class AgentProcess:
    """Started once, since importing a model's libraries is slow, and again after each failure."""

    def __init__(self, settings: DriveSettings) -> None:
        self._settings = settings
        self._process: subprocess.Popen[bytes] | None = None
        self._stacks: IO[bytes]
        self._deadline = 0.0
        self.dialect = ""
        self.on_wait: Callable[[], None] = lambda: None  # called several times a second while the agent works
        self.opendrive: Callable[[], str] = str

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> None:
        """Does nothing if it runs. Raises InputError if the agent cannot be imported, as no route could be driven."""
        if self._process and self._process.poll() is None:
            return
        self.stop()
        settings = self._settings
        python = settings.collector.python or sys.executable
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_POLL_S)
        self._channel = Channel(self._socket, self._check)
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115
        descriptors = theirs.fileno(), self._stacks.fileno()
        argv = [python, "-c", _START, host.__file__, *map(str, descriptors)]
        try:
            with theirs:
                self._process = subprocess.Popen(
                    argv, stdin=subprocess.DEVNULL, pass_fds=descriptors, cwd=settings.workdir or None
                )
        except OSError as error:
            raise InputError(f"collector.python: {python} cannot be run: {error.strerror}. Check the path.") from error
        paths = [f"{settings.carla_root}/PythonAPI/carla"] if settings.carla_root else []  # `agents` is in no wheel
        request = {"do": "load", "file": os.path.abspath(settings.collector.agent), "paths": paths}
        try:
            self.dialect = self.ask(request, "setup", settings.agent_start_s)["dialect"]
        except AgentError as error:
            self.stop()
            raise InputError(
                f"collector.agent: {settings.collector.agent} cannot be loaded by {python}: {error.failure.message}. "
                f"Correct the file, or name the agent's interpreter in collector.python.\n{error.failure.traceback}"
            ) from None

    def ask(
        self, request: dict[str, Any], kind: AgentFailureKind, limit_s: float, buffers: Sequence[memoryview] = ()
    ) -> dict[str, Any]:
        """Raises AgentError of this `kind`, or of the kind `hang`."""
        self._deadline = time.monotonic() + limit_s
        try:
            self._channel.send(request, buffers)
            while "wants_map" in (reply := self._channel.receive()[0]):
                self._channel.send({}, [self.opendrive().encode()])
        except _OverdueError:
            assert self._process
            self._process.send_signal(signal.SIGUSR1)
            message = f"the agent did not answer within {limit_s:g} s"
            raise AgentError("hang", message, self._last_words()[1]) from None
        except (EOFError, ConnectionError):
            ending, stacks = self._last_words()
            raise AgentError(kind, f"the agent's process {ending}", stacks) from None
        if "error" in reply:
            raise AgentError(kind, f"the agent raised {reply['error']}", reply["traceback"])
        return reply

    def stop(self) -> None:
        """Whatever the agent has started becomes the collector's child, and is ended after the route."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._socket.close()
            self._stacks.close()
            self._process = None

    def _check(self) -> None:
        assert self._process
        if self._process.poll() is not None:  # a child of the agent may still hold the socket
            raise EOFError
        if time.monotonic() > self._deadline:
            raise _OverdueError
        self.on_wait()

    def _last_words(self) -> tuple[str, str]:
        """Ends the process. Returns how it ended, and the stacks that it wrote, without the host's own frames."""
        assert self._process
        deadline = time.monotonic() + _LAST_WORDS_S
        while self._process.poll() is None and time.monotonic() < deadline:
            self.on_wait()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_POLL_S)
        code = self._process.returncode
        self._stacks.seek(0)
        lines = self._stacks.read().decode(errors="replace").splitlines()
        self.stop()
        ours = (f'  File "{os.path.dirname(host.__file__)}', '  File "<string>"', "Extension modules:")
        stacks = "\n".join(line for line in lines if not line.startswith(ours))
        if code is None:
            return "closed its connection", stacks
        return (
            f"exited with code {code}" if code >= 0 else f"died of signal {-code} ({signal.strsignal(-code)})",
            stacks,
        )


class _OverdueError(Exception):
    pass
