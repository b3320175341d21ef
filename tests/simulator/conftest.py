import itertools
from functools import cache

import pytest

from simulator import blueprints
from simulator.bodies import Dynamics
from simulator.habits import Habits
from simulator.settings import StandinSettings
from simulator.town import Town
from simulator.towns import BUILT_IN, town_files
from simulator.world import World

LIBRARY = blueprints.library("ue4")
IN_GEAR = Habits(neutral_s=0)


@cache
def build_town(path):
    return Town(path.stem, path.read_text(), StandinSettings())


class Stage(World):
    """A world without the server around it."""

    def put(self, pose, type_id="vehicle.lincoln.mkz_2020", parent=0, **attributes):
        values = {name: choices[0] for name, _, choices, _ in LIBRARY[type_id].attributes} | attributes
        description = [0, type_id, [[name, 0, str(value)] for name, value in values.items()]]
        return self.spawn(description, LIBRARY[type_id], list(pose), parent)

    def ego(self, pose):
        car = self.put(pose)
        self.put([0] * 6, "sensor.other.collision", car.id)
        return car

    def get(self, actor, row):
        return float(self.bodies.table[row, self.column(actor.id)])

    def set(self, actor, row, value):
        self.bodies.table[row, self.column(actor.id)] = value

    def run(self, seconds):
        """Returns the contacts on the way."""
        contacts = []
        for _ in range(round(seconds / 0.05)):
            self.step(0.05)
            contacts += self.contacts
        return contacts


@pytest.fixture
def town(request):
    """The built-in town, or the public one that the test's parameter names."""
    name = getattr(request, "param", BUILT_IN)
    maps = None if name == BUILT_IN else request.getfixturevalue("shared") / "data/maps"
    return build_town(town_files(maps)[name])


@pytest.fixture
def new_stage(town):
    def new(habits=IN_GEAR, **settings):
        return Stage(town, Dynamics(StandinSettings(**settings)), itertools.count(1), habits)

    return new


@pytest.fixture
def stage(new_stage):
    return new_stage()
