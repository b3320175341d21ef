"""The Traffic Manager's deadlock, brought on at will."""

import hashlib
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest
from support.runs import until
from support.standin import standin

from collector.world.threads import ThreadWatcher

# Now and then a thread is slow to begin its wait, as on a busy machine. Sound code does not mind.
SLOW_TO_WAIT = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex) {
    static __thread int calls;
    int (*real)(pthread_cond_t *, pthread_mutex_t *) = dlvsym(RTLD_NEXT, "pthread_cond_wait", "GLIBC_2.3.2");
    if (getenv("SLOW_TO_WAIT") && ++calls % 41 == 0) usleep(30000);
    return real(condition, mutex);
}
"""
CLIENT = """
import os, sys, carla
from collector.world.town import Town

port, wanted = map(int, sys.argv[1:])
os.environ["SLOW_TO_WAIT"] = ""
client = carla.Client("127.0.0.1", port)
client.set_timeout(120)
town = Town(client, port + 5, "Town90")
car = town.world.spawn_actor(town.cars[0], town.spawn_points[0])
first = town.ticker.advance().frame
car.set_autopilot(True, town.tm_port)
ticks = 0
while ticks < 100 or (town.ticker.nudges < wanted and ticks < 5000 * wanted):
    ticks += 1
    assert town.ticker.advance().frame == first + ticks
    if ticks == 100:
        driven_m = car.get_location().distance(town.spawn_points[0].location)
print(ticks, town.ticker.nudges, driven_m, flush=True)
os._exit(0)
"""


@pytest.mark.skipif(not shutil.which("cc") or os.uname().machine != "x86_64", reason="needs a C compiler on x86-64")
def test_a_lost_wake_up_is_repeated_and_no_frame_is_lost(tmp_path):
    library = tmp_path / "slow.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"], input=SLOW_TO_WAIT.encode(), check=True
    )
    with standin() as port:
        command, environment = [sys.executable, "-c", CLIENT, str(port), "4"], os.environ | {"LD_PRELOAD": str(library)}
        child = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)
    assert child.returncode == 0, child.stderr
    _, nudges, driven_m = child.stdout.splitlines()[-1].split()
    assert int(nudges) >= 4
    assert float(driven_m) > 3


SLOW_CLIENT = """
import os, sys, carla
from collector.world.town import Town

client = carla.Client("127.0.0.1", int(sys.argv[1]))
client.set_timeout(120)
town = Town(client, int(sys.argv[2]), "Town90")
car = town.world.spawn_actor(town.cars[0], town.spawn_points[0])
town.ticker.advance_and_rest()
car.set_autopilot(True, town.tm_port)
nudges = town.ticker.nudges
os.mkdir("slow")
town.ticker.advance()
town.remove([car.id])
os.rmdir("slow")
town.ticker.advance_and_rest()
print(town.ticker.nudges - nudges, flush=True)
os._exit(0)
"""


def relay(source, sink, delays=lambda data: False):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            if delays(data):
                time.sleep(0.35)
            sink.sendall(data)


def test_a_manager_that_waits_for_a_slow_server_is_not_nudged(tmp_path):
    """It would make a second step, unasked, and abort the process on an actor that is destroyed meanwhile."""
    delayed = []

    def delays(data):
        if (tmp_path / "slow").exists() and b"get_episode_settings" not in data:
            delayed.append(data)
            return True
        return False

    with standin() as port, socket.create_server(("127.0.0.1", port + 4)) as listener:
        listener.settimeout(120)
        command = [sys.executable, "-c", SLOW_CLIENT, str(port + 4), str(port + 5)]
        with (
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as child,
            listener.accept()[0] as client,
            socket.create_connection(("127.0.0.1", port)) as server,
        ):
            threading.Thread(target=relay, args=(client, server, delays), daemon=True).start()
            threading.Thread(target=relay, args=(server, client), daemon=True).start()
            try:
                output, _ = child.communicate(timeout=300)
            finally:
                child.kill()
    assert len(delayed) >= 4
    assert (child.returncode, output.splitlines()[-1:]) == (0, ["0"])


def test_a_thread_is_asleep_only_while_it_neither_runs_nor_wakes():
    wake, stop = threading.Semaphore(0), threading.Event()

    def work():
        wake.acquire()
        wake.acquire()
        while not stop.is_set():
            hashlib.pbkdf2_hmac("sha256", b"", b"", 200_000)

    watcher = ThreadWatcher()
    with watcher.adopting():
        worker = threading.Thread(target=work, daemon=True)
        worker.start()
    until(lambda: watcher.slept_through(lambda: time.sleep(0.05)))
    assert not watcher.slept_through(lambda: (wake.release(), time.sleep(0.05)))
    wake.release()
    assert not watcher.slept_through(lambda: time.sleep(0.05))
    stop.set()
    worker.join()
    until(lambda: watcher.slept_through(lambda: None))
