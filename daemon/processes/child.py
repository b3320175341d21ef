"""One supervised child with all its descendants. No method waits for it."""

import os
import pwd
import selectors
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct

from daemon.processes import tree
from daemon.processes.identity import PidFile, ProcessStat, start_of
from daemon.processes.logfile import LogFile
from routestore import messages
from routestore.processes import descendants

TAIL_BYTES = 8192


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    user: pwd.struct_passwd | None = None
    settings: Struct | None = None  # with these, the child gets a socket as its standard input, and reads them first


class Child:
    """Its output goes to `log`. Each key in `selector` holds the function to call when it is ready."""

    def __init__(self, launch: Launch, pid_file: PidFile, log: LogFile, selector: selectors.BaseSelector) -> None:
        self.tail = b""
        self.inbox: list[messages.Message] = []
        self._pid_file, self._log, self._selector = pid_file, log, selector
        self._mark = tree.new_mark(pid_file.folder)
        self._cid_file = pid_file.container
        self._received = self._unsent = b""
        self._kill_at: float | None = None
        self._members: list[ProcessStat] = []
        self._remover: subprocess.Popen[bytes] | None = None
        self._socket, child_socket = socket.socketpair()
        account: dict[str, Any] = {}
        if user := launch.user:
            groups = os.getgrouplist(user.pw_name, user.pw_gid)
            account = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
        with child_socket:
            try:
                self._process = subprocess.Popen(
                    launch.argv,
                    stdin=subprocess.DEVNULL if launch.settings is None else child_socket.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    cwd=launch.cwd,
                    env={**launch.env, tree.MARK: self._mark},
                    start_new_session=True,
                    # Our own children see to this themselves. It takes no lock, so other threads do not matter.
                    preexec_fn=descendants.adopt_orphans if launch.settings is None else None,  # noqa: PLW1509
                    **account,
                )
            except OSError:
                self._socket.close()
                raise
        self.pid = self._process.pid
        self._start = start_of(self.pid)
        with suppress(OSError):  # on a full disk the mark alone finds it
            pid_file.write(self.pid)
        assert self._process.stdout
        self._output = self._process.stdout
        os.set_blocking(self._output.fileno(), False)
        self._socket.setblocking(False)
        selector.register(self._output, selectors.EVENT_READ, self._read_output)
        if launch.settings is not None:
            selector.register(self._socket, selectors.EVENT_READ, self._exchange_messages)
            self._unsent = messages.encode(launch.settings)
            self._exchange_messages()

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            if data := os.read(self._output.fileno(), 1 << 16):
                self._log.write(data)
                self.tail = (self.tail + data)[-TAIL_BYTES:]
            else:
                self._unregister(self._output)

    def _exchange_messages(self) -> None:
        if self._socket not in self._selector.get_map():
            return
        with suppress(BlockingIOError, ConnectionError):
            if self._unsent:
                self._unsent = self._unsent[self._socket.send(self._unsent, socket.MSG_NOSIGNAL) :]
        events = selectors.EVENT_READ | selectors.EVENT_WRITE if self._unsent else selectors.EVENT_READ
        self._selector.modify(self._socket, events, self._exchange_messages)
        try:
            data = self._socket.recv(1 << 18)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        *lines, self._received = (self._received + data).split(b"\n")
        self.inbox += map(messages.decode, lines)
        if not data:
            self._unregister(self._socket)

    def _unregister(self, file: Any) -> None:
        with suppress(KeyError):
            self._selector.unregister(file)

    def send(self, message: messages.Message) -> None:
        self._unsent += messages.encode(message)
        self._exchange_messages()

    def exit_code(self) -> int | None:
        """Negative for a signal. The child is left a zombie, which keeps its session's number from being reused."""
        result = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if result is None:
            return None
        self._read_output()  # its last output says why
        self._exchange_messages()
        return result.si_status if result.si_code == os.CLD_EXITED else -result.si_status

    def members(self) -> list[ProcessStat]:
        self._members = tree.members(self._mark, (self.pid,), self._start, self._members)
        return self._members

    def end(self, now: float, grace_s: float = 0.0) -> bool:
        """Asks, then after `grace_s` kills. Call it until it returns True: the whole tree is then gone."""
        living, cid_file = self.members(), self._cid_file
        if self._kill_at is None:
            self._kill_at = now + grace_s
            if grace_s:
                for member in living:
                    member.signal(signal.SIGTERM)
                    member.signal(signal.SIGCONT)
        if self._remover is None and (remover := tree.container_remover(cid_file)):
            quiet = subprocess.DEVNULL
            with suppress(OSError):  # out of memory or processes; the next call tries again
                self._remover = subprocess.Popen(
                    remover, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
                )
        if now >= self._kill_at:
            for member in living:
                member.signal(signal.SIGKILL)
        busy = living or (self._remover and self._remover.poll() is None)
        if busy and now < self._kill_at + tree.UNKILLABLE_S:  # one stuck in a driver must not hold the slot for ever
            return False
        self._read_output()
        for file in (self._output, self._socket):
            self._unregister(file)
            file.close()
        self._process.poll()
        self._pid_file.remove()
        cid_file.unlink(missing_ok=True)
        return True
