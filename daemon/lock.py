"""One writer at a time: a lone daemon, or the tasks of one array, or a command that changes the dataset."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from daemon import snapshot, tree
from daemon.process import PidFile
from daemon.status import liveness
from routestore import files
from routestore.errors import HostNotReadyError, InputError
from routestore.layout import Layout

_GONE = (None, "dead", "unknown", "queued", "gave_up", "stopped", "finished")


def _busy(layout: Layout, holder: Layout) -> Exception:
    identity = PidFile(holder.run, "daemon").read()
    who = f"routewarden (PID {identity.pid} on {identity.host})" if identity else "another routewarden"
    if layout.task is not None and holder == layout:  # a requeued task, whose last heartbeat has yet to grow old
        return HostNotReadyError(f"Task {layout.task} may still be running as {who}.")
    return InputError(f"{layout.root} is in use by {who}. Wait for it, or end it with `routewarden stop`.")


@contextmanager
def exclusive(layout: Layout) -> Iterator[int]:
    """Holds `layout`'s folders and PID file, after ending any survivors of an earlier daemon. Yields their number."""
    try:
        layout.run.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(layout.run / "daemon.lock", os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.EIO):
            raise HostNotReadyError(f"Cannot write to {layout.root}: {error.strerror}.") from error
        raise InputError(f"Cannot write to {layout.root}: {error.strerror}. Choose a folder that you own.") from error
    try:
        if not files.try_lock(descriptor):
            raise _busy(layout, layout)
        # Locks on shared file systems may be absent or local to a node, so heartbeats are checked as well.
        for other in layout.writers() if layout.task is None else (layout, Layout(layout.root)):
            if liveness(other, snapshot.read(other)) not in _GONE:
                raise _busy(layout, other)
        ended = tree.end_survivors(layout.run)
        pid_file = PidFile(layout.run, "daemon")
        try:
            pid_file.write(os.getpid())
            yield ended
        finally:
            pid_file.remove()
    finally:
        os.close(descriptor)
