"""Runs a user's code once, with a deadline, and ends every process that it has started.

The code runs under a small process of ours, which is this module. That keeps the deadline and ends all descendants,
also if its own caller is killed.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from routestore.processes import descendants

TAIL_BYTES = 4096
MAX_OUTPUT_BYTES = 1 << 20
LOOK_EVERY_S = 0.01
UNKILLABLE_S = 10.0


class CommandResult(NamedTuple):
    code: int | None  # None if it ran past its deadline
    output: bytes
    errors: str  # the end of its standard error


def run(
    argv: Sequence[str], data: bytes, cwd: str, env: Mapping[str, str], limit_s: float, linger_s: float
) -> CommandResult:
    """`data` is its standard input. What it leaves running in the background gets `linger_s` more."""
    # Files, unlike pipes, have no end to wait for and never fill up.
    with _memory_file() as given, _memory_file() as output, _memory_file() as errors:
        given.write(data)
        given.seek(0)
        limits = map(str, (os.getpid(), limit_s, linger_s))
        with subprocess.Popen(
            [sys.executable, "-m", "daemon.processes.bounded", *limits, os.path.abspath(cwd), *argv],
            stdin=given,
            stdout=output,
            stderr=errors,
            cwd="/",
            env=env,
            start_new_session=True,
        ) as process:
            try:
                code = process.wait()
            finally:
                process.terminate()
                process.wait()
        output.seek(0)
        errors.seek(max(0, errors.seek(0, os.SEEK_END) - TAIL_BYTES))
        late = code == -signal.SIGALRM
        return CommandResult(
            None if late else code, output.read(MAX_OUTPUT_BYTES), errors.read().decode(errors="replace").strip()
        )


def _memory_file() -> BinaryIO:
    """In memory, since an alert must go out when the disk is full."""
    return open(os.memfd_create("routewarden"), "w+b")


def _any_left() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def main(caller: str, limit_s: str, linger_s: str, cwd: str, *argv: str) -> int:
    def wait_while(condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while condition() and time.monotonic() < deadline and os.getppid() == int(caller):
            time.sleep(LOOK_EVERY_S)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    descendants.adopt_orphans()
    try:
        process = subprocess.Popen(argv, cwd=cwd, start_new_session=True)
        wait_while(lambda: process.poll() is None, float(limit_s))
        if (code := process.returncode) is not None:
            wait_while(_any_left, float(linger_s))
    except OSError as error:
        print(error, file=sys.stderr)
        return 127
    finally:
        descendants.end_all(limit_s=UNKILLABLE_S)
    if code is None:
        signal.raise_signal(signal.SIGALRM)  # an ending that no exit status of the command can be mistaken for
        return 1
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
