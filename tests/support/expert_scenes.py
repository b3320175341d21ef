"""Roads and actors for the tests of the built-in expert in closed loop."""

from functools import cache

import carla
import numpy as np
import pytest
from support.maps import TOWN90
from support.odd_maps import OddMap
from support.scripted_world import CAR, LAMPS, Actor, ScriptedWorld

from collector.navigation.planner import Planner
from collector.navigation.roads import LEFT, RIGHT

LANE_M, HALF_LENGTH_M, HALF_WIDTH_M = 3.5, 2.446, 0.918
MIDDLE = LANE_M / 2 * 1j  # of the first lane to the right of the centre line, on a straight road along x
# Town90's junction of a four-lane avenue along x with a street. The ego comes up the street, towards -y.
JUNCTION, UP, STREET_MOUTH_M = 250 - 110j, -1j, 12.0
HAZARD_LAMPS, BEACONS = LAMPS.LeftBlinker | LAMPS.RightBlinker, LAMPS.Special1 | LAMPS.Special2
NEEDS_LEFT_HAND = pytest.mark.skipif(not hasattr(carla.Waypoint, "is_rht"), reason="the client has no left-hand rule")
either_side = pytest.mark.parametrize("side", [LEFT, RIGHT], ids=["left", "right"])
either_rule = pytest.mark.parametrize(
    "kerb", [pytest.param(RIGHT, id="right_hand"), pytest.param(LEFT, id="left_hand", marks=NEEDS_LEFT_HAND)]
)


@cache
def straight(lanes=1, kerb=RIGHT):
    """From x = -300 to 700, with this many lanes each way and a parking lane on each side."""
    side = (*[("driving", LANE_M)] * lanes, ("parking", 2.5), ("sidewalk", 2.0))
    rule = "RHT" if kerb == RIGHT else "LHT"
    odd = OddMap(pieces=((50, 0), (900, 0), (50, 0)), right=side, left=side, rule=rule, start=-300 + 0j)
    return Planner(carla.Map("Straight", odd.opendrive))


@cache
def town():
    return Planner(carla.Map("Town90", TOWN90))


def along(length_m, actors, *, lane=MIDDLE, lanes=1, kerb=RIGHT, **options):
    """A route from x = 0 that keeps to its lane."""
    return ScriptedWorld(straight(lanes, kerb), (lane, lane + length_m), actors, **options)


def on_street(past_m):
    """In the ego's lane, this far past the middle of the junction."""
    return JUNCTION + UP * (past_m + MIDDLE)


def broken_down(centre):
    return Actor(CAR, centre, hand_brake=True, lamps=HAZARD_LAMPS)


def assert_clean(drive, gap_m=0.1):
    assert drive.least_gap_m > gap_m
    assert drive.finished


def oncoming_cars(rng, lane):
    """Too close together to pass between. The last reaches x = 40 after 9 to 13 s, which is also returned."""
    speed, last_s = rng.uniform(7, 14), rng.uniform(9, 13)
    return [Actor(CAR, lane + 40 + speed * s, -1, speed) for s in np.arange(last_s, 0, -2.0)], last_s
