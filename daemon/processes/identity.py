"""Identifies a process. A PID alone is never trusted: it is reused, and means nothing on another host."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from routestore import dataset_guard, files

_PF_EXITING = 4


class ProcessStat(NamedTuple):
    """A process as /proc shows it now."""

    pid: int
    state: str
    parent: int
    session: int
    start: int  # clock ticks after boot, so unmoved by changes to the wall clock
    threads: int
    exiting: bool

    @property
    def alive(self) -> bool:
        # A zombie whose other threads are still exiting holds its ports and files.
        return self.state not in "ZX" or self.threads > 1

    @property
    def is_stopped(self) -> bool:
        return self.state == "T"

    def signal(self, number: int) -> None:
        """Does nothing if the PID has passed to another process since."""
        now = stat(self.pid)
        if now and now.start == self.start:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)


def stat(pid: int) -> ProcessStat | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(1024).rpartition(b")")[2].split()
    except OSError:
        return None
    if not fields:
        return None
    exiting = bool(int(fields[6]) & _PF_EXITING)
    return ProcessStat(
        pid, fields[0].decode(), int(fields[1]), int(fields[3]), int(fields[19]), int(fields[17]), exiting
    )


@cache
def _here() -> tuple[str, str, int]:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return os.uname().nodename, boot, os.stat("/proc/self/ns/pid").st_ino


def start_of(child: int) -> int:
    found = stat(child)
    assert found, "a child stays in /proc until it is reaped"
    return found.start


class ProcessIdentity(msgspec.Struct, frozen=True):
    pid: int
    start: int
    host: str
    boot: str
    namespace: int
    folder: int  # the inode of the PID file's folder, so that a copy of a dataset owns no process
    format: int = 1
    device: int | None = None  # of that folder: a snapshot keeps inode numbers. It holds for one boot of one host

    @property
    def elsewhere(self) -> bool:
        """On another host or in another container, where it can be neither seen nor signalled."""
        host, boot, namespace = _here()
        return self.namespace != namespace if self.boot == boot else self.host != host

    def has_released(self, lock: Path) -> bool:
        """Whether a daemon in another container of this host is gone. The kernel frees a dead process's lock."""
        return self.boot == _here()[1] and files.is_unlocked(lock)

    def find(self) -> ProcessStat | None:
        """That very process, if it lives here."""
        found = stat(self.pid) if (self.boot, self.namespace) == _here()[1:] else None
        return found if found and found.start == self.start and found.alive else None


class PidFile(NamedTuple):
    """`NAME.pid` holds the bare PID, for people and scripts. The daemon itself trusts only `NAME.json` beside it."""

    folder: Path
    name: str

    @property
    def path(self) -> Path:
        return self.folder / f"{self.name}.pid"

    @property
    def container(self) -> Path:
        """Where Docker notes a container's id. The name, too, holds only for this very folder."""
        return self.folder / f"{self.name}.{self.folder.stat().st_ino}.cid"

    def write(self, pid: int) -> None:
        folder = self.folder.stat()
        identity = ProcessIdentity(pid, start_of(pid), *_here(), folder.st_ino, device=folder.st_dev)
        files.replace(self.path.with_suffix(".json"), msgspec.json.encode(identity), durable=False)
        files.replace(self.path, b"%d\n" % pid, durable=False)

    def read(self) -> ProcessIdentity | None:
        identity = files.read_versioned(self.path.with_suffix(".json"), ProcessIdentity, 1)
        return identity if identity and self._written_here(identity) else None

    def _written_here(self, identity: ProcessIdentity) -> bool:
        folder = self.folder.stat()
        same_device = identity.boot != _here()[1] or identity.device in (None, folder.st_dev)
        return same_device and identity.folder == folder.st_ino

    def is_copy(self) -> bool:
        """Whether the file came here with a copy or a snapshot of the dataset."""
        identity = files.read_versioned(self.path.with_suffix(".json"), ProcessIdentity, 1)
        return identity is not None and not self._written_here(identity)

    def remove(self) -> None:
        if dataset_guard.is_lost(self.folder):
            return
        self.path.unlink(missing_ok=True)
        self.path.with_suffix(".json").unlink(missing_ok=True)
