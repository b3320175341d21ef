"""Maps that are unlike CARLA's towns, and files that are no maps."""

import math
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from support.odd_maps import OddMap, odd_maps

from simulator import blueprints
from simulator.camera import Camera
from simulator.errors import RefusedError
from simulator.geometry import flat, ray_entries
from simulator.lidar import Lidar
from simulator.settings import StandinSettings
from simulator.shapes import FACE_COLUMNS, PART_COLUMNS
from simulator.town import Town
from simulator.wire import Label

PLAIN = OddMap().opendrive
LIDAR = {name: str(choices[0]) for name, _, choices, _ in blueprints.library("ue4")["sensor.lidar.ray_cast"].attributes}


def town_of(text):
    return Town("Town7", text, StandinSettings())


def labels_below(town, at, z):
    """What a camera sees straight down from 20 m, at 10 pixels a metre. Rows run along -x, and columns along y."""
    camera = Camera(town, 200, 200, math.degrees(2 * math.atan(0.5)))
    return camera.labels((at.real, at.imag, z + 20, -90, 0, 0), np.zeros((0, FACE_COLUMNS), np.float32))[..., 2]


@settings(max_examples=60, phases=[Phase.generate])
@given(odd_maps())
def test_an_odd_map_has_road_under_its_lanes_and_nothing_on_them(odd):
    town = town_of(odd.opendrive)
    waypoints = town.roads.map.generate_waypoints(7.0)
    assert bool(waypoints) == bool(town.roads.driving)
    solids, _ = town.scenery.solids_near(0j, math.inf)
    assert np.isfinite(solids).all()
    for lane in town.roads.driving:
        assert ((lane.centre[-1] - lane.centre[0]) / lane.forward[len(lane.z) // 2]).real > 0
    for waypoint in waypoints:
        at = waypoint.transform.location
        here = np.array([complex(at.x, at.y)])
        assert town.roads.ground.under(here, at.z)[0] == pytest.approx(at.z, abs=0.05)
        assert np.abs(flat(solids) - here).min(initial=math.inf) > 1.5
    for waypoint in [waypoint for waypoint in waypoints if 3 < waypoint.s < odd.pieces[waypoint.road_id - 1][0] - 3][
        :1
    ]:
        at = waypoint.transform.location
        assert labels_below(town, complex(at.x, at.y), at.z)[100, 100] in (Label.ROAD, Label.VEGETATION, Label.POLE)
        scan = Lidar(town, LIDAR).scan((at.x, at.y, at.z + 2, 0, 0, 0), 0.1, np.zeros((0, PART_COLUMNS)))
        points = np.frombuffer(scan, np.float32, offset=8 + 4 * int(LIDAR["channels"])).reshape(-1, 4)
        assert (np.abs(points[:, 2] + 2) < 0.5).any()


@pytest.mark.parametrize("rule", ["RHT", "LHT"])
@pytest.mark.parametrize("marked", [True, False])
def test_a_street_is_drawn_the_same_whichever_side_traffic_keeps_to(rule, marked):
    odd = OddMap(rule=rule, marked=marked, right=(("driving", 3.5), ("driving", 3.5), ("sidewalk", 2)))
    town = town_of(odd.opendrive)
    picture = labels_below(town, 200 + 0j, 0)
    for y_m, label in (
        (-6, Label.TERRAIN),
        (-4.5, Label.SIDEWALK),
        (-3, Label.ROAD),
        (6.5, Label.ROAD),
        (8, Label.SIDEWALK),
    ):
        assert np.bincount(picture[:, round(100 + 10 * y_m)]).argmax() == label
    lines = {round(column / 10 - 10) for column in np.flatnonzero((picture == Label.ROAD_LINE).any(axis=0))}
    assert (lines >= {0, 7}) if marked else not lines
    solids, labels = town.scenery.solids_near(200 + 0j, 200)
    assert set(np.sign(solids[labels == Label.BUILDING, 1])) == {-1, 1}


@pytest.mark.parametrize("curvature", [1 / 15, -1 / 15])
@pytest.mark.parametrize("rule", ["RHT", "LHT"])
def test_the_inside_of_a_tight_bend_has_a_railing(rule, curvature):
    lane = (("driving", 3.5),)
    town = town_of(OddMap(pieces=((20, curvature),), rule=rule, left=lane, right=lane).opendrive)
    solids, labels = town.scenery.solids_near(0j, 50)
    from_middle_m = np.abs(flat(solids[labels == Label.FENCE]) + 1j / curvature)
    assert len(from_middle_m) > 3
    assert from_middle_m == pytest.approx(15 - 1.75 - 1.61, abs=0.1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('length="300"', 'length="inf"', 'road 2: <road> needs a finite number for "length"'),
        ('length="300"', 'length="nan"', 'road 2: <road> needs a finite number for "length"'),
        ('length="300"', 'length="3e9"', "the stand-in takes 5000 km"),
        ('x="50.0"', 'x="5e7"', "more than 100 km apart"),
        ('x="50.0"', 'x="nan"', "road 2: <geometry> needs a finite number"),
        ('a="2.0"', 'a="2e4"', "is over 1000 m wide"),
        ("planView", "plan", "road 1: it has no <geometry>"),
        ('road id="2"', 'road id="two"', "road two"),
    ],
)
def test_a_file_that_would_crash_or_hang_the_parser_is_refused(old, new, cause):
    assert old in PLAIN
    with pytest.raises(RefusedError, match=f"Town7.*{cause}"):
        town_of(PLAIN.replace(old, new))


def test_a_parser_that_never_ends_is_killed():
    code = """
import carla, itertools, sys
from simulator import opendrive
opendrive.PARSE_CPU_S, carla.Map = 0.1, lambda *_: sum(itertools.count())
opendrive.parse("Town7", sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", code, PLAIN], timeout=60, check=False).returncode == -signal.SIGVTALRM


def test_a_road_that_carla_cannot_place_is_left_out():
    text = OddMap(pieces=((150, 0), (30, 0.001), (150, 0))).opendrive
    town = town_of(text.replace('<arc curvature="0.001"/>', '<spiral curvStart="0.001" curvEnd="0.001"/>'))
    assert len(town.roads.driving) == 4
    assert np.isfinite(town.faces_near(150 + 0j, 0)).all()
    assert labels_below(town, 145 + 1.75j, 0)[100, 100] == Label.ROAD


@pytest.mark.parametrize(("lanes", "poles"), [(5, 0), (1, 1)])
def test_a_light_that_hangs_over_a_lane_has_no_pole(lanes, poles):
    """CARLA's parser moves a signal off the road, unless the road is too wide for that."""
    side = (("driving", 3.5),) * lanes
    light = '<signal id="9" s="40" t="-1.75" type="1000001"><validity fromLane="-1" toLane="-1"/></signal>'
    town = town_of(
        OddMap(left=side, right=side).opendrive.replace("</lanes>", f"</lanes><signals>{light}</signals>", 1)
    )
    [sign] = town.signs
    for height_m, count in ((0.6, poles), (3.2, 1)):
        ray = np.array([sign.at.real - 1, sign.at.imag, height_m]), np.array([2.0, 0, 0])
        assert (ray_entries(town.scenery.parts_along(sign.at - 1, sign.at + 1), *ray) <= 1).sum() == count
