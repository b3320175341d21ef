"""Makes the first-contact check once for each named change: first_contact_child.py PORT FOLDER TOWN CHANGE...

A change switches one of the collector's remedies off, or one of its settings on. It prints the results as JSON.
"""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import carla
import msgspec

from collector.capture import lidar
from collector.drive import Driver
from collector.first_contact import FirstContact
from collector.settings import CollectorSettings, DriveSettings
from collector.world import moving_off
from collector.world import town as world
from routestore.frames.presets import PRESETS
from routestore.routes import Generated, Route

MERGE = lidar.merge


def by_the_readings_own_pose(halves, ego, mount):
    def of_carrier(reading):
        at, turn = reading.transform.location, reading.transform.rotation
        return carla.Transform(carla.Location(at.x, at.y, at.z - 2.5), carla.Rotation(yaw=turn.yaw + 90))

    return MERGE([(half, of_carrier(half)) for half, _ in halves], ego, mount)


PATCHES = {
    "no_gear": lambda: patch.object(world, "first_gear", lambda: carla.VehicleControl(brake=1)),
    "no_waking": lambda: patch.object(moving_off.SleepingVehicles, "wake", lambda *_: []),
    "no_walker_boost": lambda: patch.object(moving_off, "_MAX_WALKER_COMMAND_MPS", 0),
    "own_pose": lambda: patch.object(lidar, "merge", by_the_readings_own_pose),
}
SETTINGS = {
    "waits": {"wait_for_pictures": True},
    "sparse": {"render_every_tick": False},
    "no_lidar": {"sensors": "camera"},
}


def main(port, folder, name, *changes):
    os.chdir(folder)
    client = carla.Client("127.0.0.1", int(port))
    client.set_timeout(60)
    driver = Driver(client, int(port) + 5, DriveSettings())
    town, found = driver._enter(name), {}
    course = town.planner.plan(Route(name, (), generated=Generated(1, 60)))
    for change in changes:
        settings = {"sensors": "simlingo", "wait_for_pictures": driver._rig_settings.wait_for_pictures}
        with ExitStack() as stack:
            for part in change.split("+"):
                settings |= SETTINGS.get(part, {})
                if part in PATCHES:
                    stack.enter_context(PATCHES[part]())
            check = FirstContact(
                Path(folder) / "contact.json", CollectorSettings(**settings), PRESETS[settings["sensors"]], "", print
            )
            found[change] = msgspec.to_builtins(check.check(town, course, lambda: None).results)
        left = [
            actor.type_id for actor in town.world.get_actors() if not actor.type_id.startswith(("traffic.", "spec"))
        ]
        assert not left, left
    print("\n" + json.dumps(found), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
