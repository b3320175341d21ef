"""The built-in expert in closed loop, among actors that never make room for it.

Each test draws its speeds, gaps and offsets from a seed. `EXPERT_SEEDS=50` runs that many of each.
"""

import os
import random

import pytest

SEEDS = int(os.environ.get("EXPERT_SEEDS", "3"))


@pytest.fixture(params=range(SEEDS))
def rng(request):
    return random.Random(request.node.name)
