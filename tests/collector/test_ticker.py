"""The Traffic Manager's deadlock, brought on at will."""

import os
import shutil
import subprocess
import sys

import pytest
from support.standin import standin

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
