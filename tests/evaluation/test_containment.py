"""Which sleep is skipped after an evaluator has tried to start a server."""

import subprocess
import sys

SCRIPT = """
import os, subprocess, threading, time
from collector.external.evaluator.host import containment

slept = []
time.sleep = slept.append
containment.block_commands()

def elsewhere(seconds):
    time.sleep(seconds)

def start_and_wait():
    subprocess.Popen("./CarlaUE4.sh", shell=True).wait()
    thread = threading.Thread(target=elsewhere, args=[1])
    thread.start()
    thread.join()
    time.sleep(30)
    time.sleep(2)

def start():
    os.system("./CarlaUE4.sh")

start_and_wait()
start()
elsewhere(3)
print(slept)
"""


def test_only_the_wait_for_the_server_is_skipped():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[1, 2, 3]"
