"""Started by the daemon, with its messages on standard input."""

import os
import traceback
from contextlib import suppress

from collector.worker import ExternalError, serve
from collector.worker_settings import WorkerSettings
from routestore.errors import InputError
from routestore.messages import DaemonConnection, Failed
from routestore.processes import descendants


def _failure(error: Exception) -> Failed:
    if isinstance(error, ExternalError):  # the log should end with that collector's output, not with our traceback
        return Failed("external", str(error))
    traceback.print_exc()
    if isinstance(error, InputError):
        return Failed("setup", str(error))
    return Failed("error", f"the collector failed with {type(error).__name__}: {str(error)[:500]}")


descendants.adopt_orphans()
daemon = DaemonConnection(WorkerSettings)
code = 0
try:
    serve(daemon)
except Exception as error:
    code = 1
    with suppress(OSError):
        daemon.send(_failure(error))
descendants.end_all()
os._exit(code)  # the client can abort in an orderly exit
