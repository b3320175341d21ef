"""How often the Traffic Manager deadlocks on a healthy server, and whether the collector gets it going again.

    python -m benchmarks.manager_deadlock [--seconds S] [--patience S]

Few vehicles make for many ticks. A long patience shows that a step was stuck, and not only slow.
"""

import argparse
import os
import subprocess
import sys
import time

import carla

from collector import ticker
from collector.world import Town
from tests.support.standin import standin


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--patience", type=float, default=1.0)
    arguments = parser.parse_args()
    ticker.PATIENCE_S = arguments.patience
    with standin(output=subprocess.DEVNULL) as port:
        client = carla.Client("127.0.0.1", port)
        town = Town(client, port + 5, "Town90")
        for place in town.spawn_points[:40:20]:
            town.world.spawn_actor(town.cars[0], place).set_autopilot(True, town.tm_port)
        ticks, end = 0, time.monotonic() + arguments.seconds
        while time.monotonic() < end:
            town.ticker.advance()
            ticks += 1
        town.ticker.rest()
        print(f"carla {client.get_client_version()}: {ticks} ticks; {town.ticker.nudges} stuck steps, all set going")
    sys.stdout.flush()
    os._exit(0)  # the client can abort in its clean-up


if __name__ == "__main__":
    main()
