import cmath
import gzip
import math
import random
import subprocess
import sys

import carla
import networkx as nx
import numpy as np
import pytest
import shapely
from support.odd_maps import OddMap

from simulator import bodies, townplan
from simulator.camera import Camera
from simulator.errors import RefusedError
from simulator.geometry import flat, footprints, pairs, ray_entries
from simulator.settings import StandinSettings
from simulator.shapes import ANCHOR, FACE_COLUMNS, REACH, faces_of
from simulator.surface import surface_faces
from simulator.town import Town
from simulator.towns import BUILT_IN, MAX_OPENDRIVE_MIB, read_opendrive, town_files
from simulator.wire import Label

TOWNS = [BUILT_IN, "Town01", "Town02", "Town04", "Town10HD"]


def test_the_shipped_town_is_what_its_plan_makes():
    assert town_files(None)[BUILT_IN].read_text() == townplan.opendrive()


def test_every_lane_of_the_built_in_town_leads_smoothly_to_every_other(town):
    graph = nx.DiGraph()
    for waypoint in town.roads.map.generate_waypoints(1.0):
        here = waypoint.transform
        assert waypoint.next(1.1)
        for after in waypoint.next(1.1):
            graph.add_edge((waypoint.road_id, waypoint.lane_id), (after.road_id, after.lane_id))
            assert after.transform.location.distance(here.location) < 1.45
            assert after.transform.get_forward_vector().dot(here.get_forward_vector()) > 0.97
    assert nx.is_strongly_connected(graph)
    assert len(town.roads.spawn_points) >= 200
    assert {"traffic.traffic_light", "traffic.stop", "traffic.speed_limit.50"} <= {sign.type_id for sign in town.signs}


def test_towns_on_offer(tmp_path):
    (tmp_path / "Town10HD.xodr").touch()
    assert list(town_files(tmp_path)) == [BUILT_IN, "Town10HD"]
    assert list(town_files(tmp_path, "ue5")) == ["Town10HD_Opt"]
    assert list(town_files(None, "ue5")) == [BUILT_IN]


def test_a_compressed_town_is_offered_under_its_name_and_reads_the_same(tmp_path):
    text = townplan.opendrive()
    for name in ("My.Town.xodr.gz", "Both.xodr.gz"):
        (tmp_path / name).write_bytes(gzip.compress(text.encode("utf-8-sig")))
    (tmp_path / "Both.xodr").touch()
    towns = town_files(tmp_path)
    assert list(towns) == [BUILT_IN, "Both", "My.Town"]
    assert towns["Both"].name == "Both.xodr"
    assert read_opendrive(towns["My.Town"]) == text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b" " * 2**20) * MAX_OPENDRIVE_MIB * 40, f"more than {MAX_OPENDRIVE_MIB} MiB"),
        (gzip.compress(b"<OpenDRIVE/>")[:-9], "cannot read"),
        (gzip.compress(b"<OpenDRIVE/>")[:10] + b"\xff" * 20, "cannot read"),
        (b"<OpenDRIVE/>", "cannot read"),
    ],
    ids=["10 GiB", "cut short", "damaged", "not gzip"],
)
def test_a_bad_compressed_town_is_refused_by_name(tmp_path, content, cause):
    path = tmp_path / "Town7.xodr.gz"
    path.write_bytes(content)
    with pytest.raises(RefusedError, match=cause) as refusal:
        read_opendrive(path)
    assert str(path) in str(refusal.value)


def test_the_command_line_and_the_list_of_towns_import_nothing_heavy():
    code = "import sys, simulator.cli, simulator.towns; sys.exit(bool({'numpy', 'carla'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("text", ["", "<OpenDRIVE>", "<OpenDRIVE><header/></OpenDRIVE>", "<a><road/></a>"])
def test_a_bad_map_is_refused_by_name(text):
    with pytest.raises(RefusedError, match="Town7"):
        Town("Town7", text, StandinSettings())


def right_turns(town, count):
    """Paths with a point every half metre, from 20 m before a junction, through a right turn."""
    turns = [lane for lane in town.roads.driving if lane.middle.is_junction]
    turns = [lane for lane in turns if np.angle(lane.forward[-1] / lane.forward[0]) > 1.3 and lane.along[-1] < 28]
    for lane in random.Random(0).sample(turns, count):
        before = lane.middle.previous(20)[0].transform
        waypoints = [lane.middle.previous(d)[0] for d in np.arange(20, 0, -0.5)]
        waypoints += [lane.middle.next(d)[0] for d in np.arange(0.01, 25, 0.5)]
        path = np.array([complex(w.transform.location.x, w.transform.location.y) for w in waypoints])
        yield (path[0].real, path[0].imag, before.location.z, 0, before.rotation.yaw, 0), path


def hits_scenery(stage, start, path, ahead_m):
    """Steers by the bearing of the point `ahead_m` along the path; the shorter that is, the harder."""
    car, index = stage.ego(start), 0
    stage.set(car, bodies.HELD_SPEED, 6)
    while index < len(path) - 20 and not stage.contacts:
        at = complex(*stage.pose(car)[:2])
        index += np.abs(path[index : index + 8] - at).argmin()
        bearing = cmath.phase((path[index + 2 * ahead_m] - at) / cmath.rect(1, stage.get(car, bodies.YAW)))
        stage.set(car, bodies.STEER, bearing / (math.pi / 2) * (1.25 if ahead_m == 8 else 3))
        stage.step(0.05)
    return bool(stage.contacts)


@pytest.mark.parametrize("town", TOWNS, indirect=True)
def test_cutting_corners_hits_scenery_and_keeping_the_lane_does_not(town, new_stage):
    turns = list(right_turns(town, 8))
    assert not any(hits_scenery(new_stage(), *turn, ahead_m=2) for turn in turns)
    assert any(hits_scenery(new_stage(), *turn, ahead_m=8) for turn in turns)


@pytest.mark.parametrize("town", TOWNS, indirect=True)
def test_a_car_fits_anywhere_on_any_lane(town):
    solids, _ = town.scenery.solids_near(0j, math.inf)
    poses = [waypoint.transform for waypoint in town.roads.map.generate_waypoints(2.0)]
    cars = np.array(
        [(t.location.x, t.location.y, t.location.z, 2.45, 1.15, 0, math.radians(t.rotation.yaw)) for t in poses]
    )
    tree = shapely.STRtree(shapely.polygons(pairs(footprints(solids))))
    car, solid = tree.query(shapely.polygons(pairs(footprints(cars))), predicate="intersects")
    assert not (np.abs(cars[car, 2] + 0.75 - solids[solid, 2]) < 0.75 + solids[solid, 5]).any()


def driven_poses(start, aside_m):
    """A kinematic car whose middle stays `aside_m` to the right of the centre, from a waypoint along every way on."""
    poses, cars = [], [(start, cmath.rect(1, math.radians(start.transform.rotation.yaw)), None, 0.0)]
    while cars:
        waypoint, heading, before, beyond_m = cars.pop()
        at = waypoint.transform
        middle = complex(at.location.x, at.location.y) + aside_m * cmath.rect(1, math.radians(at.rotation.yaw + 90))
        if before is not None:
            heading = middle - (before - bodies.REAR_M * heading)
            heading /= abs(heading)
        poses.append((middle.real, middle.imag, at.location.z, 2.446, 0.918, 0, cmath.phase(heading)))
        beyond_m += 0.3 * (beyond_m > 0 or (waypoint.road_id, waypoint.section_id) != (start.road_id, start.section_id))
        if beyond_m < 6 and len(poses) < 20_000:
            cars += [(ahead, heading, middle, beyond_m) for ahead in waypoint.next(0.3)]
    return poses


PUBLIC_TOWNS = ["Town01", "Town02", "Town03", "Town04", "Town05", "Town06", "Town10HD", "Town15"]
LARGE_TOWNS = ["Town11", "Town12", "Town13"]


def public_town(shared, name):
    return Town(name, read_opendrive(town_files(shared / "data/all_towns")[name]), StandinSettings())


@pytest.mark.parametrize(
    "name", ["Town07", *(pytest.param(name, marks=pytest.mark.slow) for name in PUBLIC_TOWNS + LARGE_TOWNS)]
)
def test_railings_leave_half_a_metre_to_either_side_and_stand_no_further_off(shared, name):
    town = public_town(shared, name)
    bends = [lane for lane in town.roads.driving if np.abs(lane.curvature).max() > 1 / 25]
    railings = 0
    for lane in random.Random(0).sample(bends, min(len(bends), 250)):
        solids, labels = town.scenery.solids_near(lane.centre[len(lane.z) // 2], lane.along[-1] / 2 + 10)
        cars = np.array([pose for aside_m in (-0.5, 0.5) for pose in driven_poses(lane.first, aside_m)])
        near = np.abs(flat(solids)[:, None] - lane.centre).min(axis=1) < 20
        solids, labels = solids[near], labels[near]
        tree = shapely.STRtree(shapely.polygons(pairs(footprints(solids))))
        car, solid = tree.query(shapely.polygons(pairs(footprints(cars))), predicate="intersects")
        assert not (np.abs(cars[car, 2] + 0.75 - solids[solid, 2]) < 0.75 + solids[solid, 5]).any(), lane.centre[0]
        for railing in solids[(labels == Label.FENCE) & (solids[:, 5] == 0.35)]:
            ends = footprints(railing[None])[0, :2]
            sections = town.roads.near(complex(*railing[:2]), 5)
            centres = np.concatenate([other.centre for section in sections for other in section.driving])
            assert np.abs(ends[:, None] - centres).min(axis=1).max() < 2.1
            railings += 1
    assert railings > 10


def test_a_region_is_the_same_whatever_was_made_before_it():
    text = OddMap(pieces=((300, 0.004), (40, -0.05), (300, -0.006)), slope=0.03).opendrive
    places = [lane.centre[len(lane.z) // 2] for lane in Town("Odd", text, StandinSettings()).roads.driving]

    def visit(order):
        town = Town("Odd", text, StandinSettings())
        return {
            at: (
                town.roads.ground.under(at + np.arange(-90, 90.0), 100)[0].tolist(),
                town.scenery.objects_near(at, 10),
                town.faces_near(at, 0).tolist(),
            )
            for at in order
        }

    assert visit(places) == visit(places[::-1])


def test_what_is_near_a_place_is_what_the_whole_town_has_there(town):
    parts, objects = town.scenery.parts, town.scenery.objects
    faces = np.vstack([faces_of(parts), *(surface_faces(section, 0) for section in town.roads.sections)])
    assert len({tuple(box) for _, box in objects}) == len(objects)
    solids, labels = town.scenery.solids_near(0j, math.inf)
    buildings = shapely.polygons(pairs(footprints(solids[labels == Label.BUILDING])))
    assert len(shapely.STRtree(buildings).query(buildings, predicate="intersects").T) == len(buildings)
    rng = random.Random(0)
    for _ in range(20):
        at, end = (complex(rng.uniform(-300, 700), rng.uniform(-500, 300)) for _ in range(2))
        seen = [
            np.count_nonzero(np.abs(flat(each[:, ANCHOR]) - at) < each[:, REACH])
            for each in (faces, town.faces_near(at, 0))
        ]
        assert seen[0] == seen[1]
        ray = np.array([at.real, at.imag, 1]), np.array([(end - at).real, (end - at).imag, 0])
        hits = [(ray_entries(each, *ray) <= 1).sum() for each in (parts, town.scenery.parts_along(at, end))]
        assert hits[0] == hits[1]


def test_a_picture_and_a_scan_make_only_the_roads_around_them():
    town = Town("Long", OddMap(pieces=((200, 0),) * 200, slope=0.01).opendrive, StandinSettings())
    pose = (20_100, 1.75, 203, 0, 0, 0)
    assert Label.BUILDING in Camera(town, 64, 32, 110).labels(pose, np.zeros((0, FACE_COLUMNS), np.float32))[..., 2]
    assert town.roads.ground.under(np.array([20_100 + 1.75j]), 203)[0] == pytest.approx(201, abs=0.01)
    assert 0 < sum("lanes" in vars(section) for section in town.roads.sections) < 8


def test_a_pedestrian_beside_a_raised_road_has_ground_to_stand_on():
    lane = (("driving", 3.5),)
    town = Town("Odd", OddMap(left=lane, right=lane, heading=0.5, slope=0.1).opendrive, StandinSettings())
    along_m = np.arange(100, 300, 0.7)
    heights, _ = town.roads.ground.under((along_m - 5j) * cmath.rect(1, -0.5), along_m / 10)
    assert heights == pytest.approx(along_m / 10, abs=0.02)


def test_awkward_scenery_is_reported_over_the_lanes_unless_switched_off(town):
    def covering_lanes(town):
        labels, boxes = zip(*town.scenery.objects, strict=True)
        tree = shapely.STRtree(shapely.polygons(pairs(footprints(np.array(boxes)))))
        sides = np.concatenate([lane.edge(1, -0.6) for lane in town.roads.driving])
        return {labels[i] for i in tree.query(shapely.points(pairs(sides)), predicate="within")[1]}

    off = StandinSettings(oversized_fences=False, overhanging_trees=False, parked_cars=False)
    tidy = Town(town.name, town.opendrive, off)
    assert covering_lanes(town) - covering_lanes(tidy) == {Label.FENCE, Label.VEGETATION}
    assert Label.CAR in town.scenery.solids_near(0j, math.inf)[1]
    assert Label.CAR not in tidy.scenery.solids_near(0j, math.inf)[1]


@pytest.mark.parametrize("town", TOWNS, indirect=True)
def test_every_light_has_its_trigger_on_a_lane_before_the_junction(town):
    lights = [sign for sign in town.signs if sign.label == Label.TRAFFIC_LIGHT]
    assert len(lights) == len({mark.id for mark in town.roads.map.get_all_landmarks_of_type("1000001")})
    for light in lights:
        centre = light.at + complex(*light.trigger[:2]) * cmath.rect(1, math.radians(light.pose[4]))
        waypoint = town.roads.map.get_waypoint(carla.Location(centre.real, centre.imag, light.z))
        assert any(after.is_junction for after in waypoint.next(4.0))
