"""Started by the daemon, with its orders on standard input."""

import os
import traceback
from contextlib import suppress

from collector.worker import serve
from routestore.errors import InputError
from routestore.messages import Failed, Line

line, code = Line(), 0
try:
    serve(line)
except Exception as error:
    code = 1
    with suppress(OSError):
        traceback.print_exc()
        if isinstance(error, InputError):
            line.send(Failed("setup", str(error)))
        else:
            line.send(Failed("error", f"the collector failed with {type(error).__name__}: {str(error)[:500]}"))
os._exit(code)  # the client can abort in an orderly exit
