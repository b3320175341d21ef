"""One writer at a time: a lone daemon, or the tasks of one array, or a command that changes the dataset."""

import errno
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from daemon.monitoring import snapshot
from daemon.monitoring.snapshot import RunState
from daemon.monitoring.status import liveness
from daemon.processes import tree
from daemon.processes.identity import PidFile
from routestore import dataset_guard, files, ownership
from routestore.errors import HostNotReadyError, InputError
from routestore.layout import OWN_FOLDERS, Layout

_NOT_RUNNING: tuple[RunState | None, ...] = (None, "dead", "unknown", "queued", "gave_up", "stopped", "finished")
_TRIES, _RETRY_S = 5, 0.04  # `status` holds the lock for a moment, to see whether it is free


def _busy(layout: Layout, holder: Layout) -> Exception:
    identity = PidFile(holder.run, "daemon").read()
    who = f"routewarden (PID {identity.pid} on {identity.host})" if identity else "another routewarden"
    if layout.task is not None and holder == layout:  # a requeued task, whose last heartbeat has yet to grow old
        return HostNotReadyError(f"Task {layout.task} may still be running as {who}.")
    return InputError(f"{layout.root} is in use by {who}. Wait for it, or end it with `routewarden stop`.")


def _open_lock(layout: Layout) -> int:
    try:
        layout.run.mkdir(parents=True, exist_ok=True)
        files.move_away_unless_file(layout.lock)
        return os.open(layout.lock, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.EIO):
            raise HostNotReadyError(f"Cannot write to {layout.root}: {error.strerror}.") from error
        raise InputError(f"Cannot write to {layout.root}: {error.strerror}. Choose a folder that you own.") from error


def _take_lock(layout: Layout) -> int:
    for _ in range(_TRIES):
        descriptor = _open_lock(layout)
        with suppress(FileNotFoundError):  # a refused command has just removed the file
            if files.try_lock(descriptor) and os.path.samestat(os.fstat(descriptor), layout.lock.stat()):
                return descriptor
        os.close(descriptor)
        time.sleep(_RETRY_S)
    raise _busy(layout, layout)


@contextmanager
def _locked(layout: Layout) -> Iterator[None]:
    # Locks on shared file systems may be absent or local to a node, so heartbeats are checked as well.
    for other in layout.writers() if layout.task is None else (layout, Layout(layout.root)):
        if liveness(other, snapshot.read(other)) not in _NOT_RUNNING:
            raise _busy(layout, other)
    descriptor = _take_lock(layout)
    try:
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _with_pid_file(layout: Layout) -> Iterator[int]:
    """Ends the orphans of an earlier daemon, and keeps the PID file."""
    pid_file = PidFile(layout.run, "daemon")
    ours = ownership.is_dataset(layout.root)  # `audit` locks other tools' datasets too
    if ours:
        for path in layout.run.iterdir():
            if path.suffix in (".pid", ".json", ".cid"):
                files.move_away_unless_file(path)
            if path.suffix == ".cid" and pid_file.is_copy():  # the container belongs to the original
                path.unlink(missing_ok=True)
    with dataset_guard.holding(layout):
        ended = tree.end_orphans(layout.run) if ours else 0
        try:
            pid_file.write(os.getpid())
            yield ended
        except (OSError, InputError) as error:
            if dataset_guard.is_lost(layout.root):
                raise HostNotReadyError(f"{layout.root} has been moved, deleted or unmounted.") from error
            raise
        finally:
            pid_file.remove()


@contextmanager
def exclusive(layout: Layout) -> Iterator[int]:
    """Holds `layout`'s folders and PID file, after ending any orphans of an earlier daemon. Yields their number."""
    with _locked(layout), _with_pid_file(layout) as ended:
        yield ended


@contextmanager
def claimed(layout: Layout, inputs: Collection[Path] = (), configured: bool = False) -> Iterator[int]:
    """Like `exclusive`, for a command that adds to a dataset or begins one. The arguments are `ownership.check`'s.

    If the command fails before it has stored anything, the folder is left as it was found.
    """
    root = layout.root
    ownership.check(root, inputs, configured)
    ownership.check_publishing(root)
    was_dataset = ownership.is_dataset(root)
    needed = (layout.marker, layout.lock, *(root / name for name in OWN_FOLDERS), root, *root.parents)
    made = [path for path in needed if not os.path.lexists(path)]
    with _locked(layout):
        locked = layout.lock.stat()
        try:
            if layout.marker in made:
                layout.marker.write_bytes(ownership.MARKER_TEXT)
            with _with_pid_file(layout) as ended:
                yield ended
        except BaseException:
            with suppress(OSError):
                still_ours = os.path.samestat(locked, layout.lock.stat())
                if still_ours and (was_dataset or not any(ownership.files_in_own_folders(root))):
                    _remove_empty(made)
            raise


def _remove_empty(paths: Collection[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            if path.is_dir():
                path.rmdir()
            else:
                path.unlink()
