"""Starts a stand-in server for a test."""

import contextlib
import random
import socket
import subprocess
import sys
import time

BLOCK = 10
START_S = 60


@contextlib.contextmanager
def free_ports():
    """Yields the first of ten free ports, which no other test gets meanwhile, even in another process.

    A server takes the first three; the next six are the test's, say for a Traffic Manager. The last is held as the
    claim. They lie below the range from which the kernel serves outgoing connections.
    """
    while True:
        port = random.SystemRandom().randrange(10_000, 20_000, BLOCK)
        with socket.socket() as claim:
            try:
                claim.bind(("127.0.0.1", port + BLOCK - 1))
                for offset in range(BLOCK - 1):
                    socket.create_server(("127.0.0.1", port + offset)).close()
            except OSError:
                continue
            yield port
            return


def command(port, *, maps=None, faults=(), **settings):
    arguments = [sys.executable, "-m", "simulator", "--port", str(port)]
    if maps:
        arguments += ["--maps", str(maps)]
    for fault in faults:
        arguments += ["--fault", fault]
    for key, value in settings.items():
        arguments += ["--set", f"{key}={value}"]
    return arguments


def wait_until_listening(process, port):
    deadline = time.monotonic() + START_S
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port + 2)):
            return
        time.sleep(0.02)
    raise RuntimeError(f"the stand-in did not listen on port {port}; its exit status is {process.poll()}")


@contextlib.contextmanager
def standin_process(*, output=None, env=None, **options):
    """Yields the process and the port of a listening stand-in, and kills it afterwards."""
    with (
        free_ports() as port,
        subprocess.Popen(
            command(port, **options), stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env
        ) as process,
    ):
        try:
            wait_until_listening(process, port)
            yield process, port
        finally:
            process.kill()


@contextlib.contextmanager
def standin(**options):
    """Yields the port of a listening stand-in: `standin(maps=DIR, faults=["segfault:tick=9"], profile="ue5")`.

    Ports port+3 to port+8 are free for the test's own use.
    """
    with standin_process(**options) as (_, port):
        yield port
