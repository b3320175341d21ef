"""The lanes of real towns, against what CARLA's own map says of them."""

import carla
import msgspec
import numpy as np
import pytest
import shapely

from curation.export.lane_map import LaneMap, unpack
from routestore import opendrive
from routestore.errors import InputError
from routewarden.lane_tracing import trace


@pytest.mark.slow
def test_every_waypoint_is_on_a_lane_of_its_direction_and_on_a_road_without_cracks(shared):
    path = shared / "data/all_towns/Town04.xodr.gz"
    town = msgspec.msgpack.decode(trace(path), type=LaneMap)
    poses = [each.transform for each in carla.Map("Town04", opendrive.read(path)).generate_waypoints(40)]
    assert all(town.lanes_after(pose.location.x, -pose.location.y, -np.radians(pose.rotation.yaw)) for pose in poses)
    points = np.array([(pose.location.x, -pose.location.y) for pose in poses])
    assert town.share_near_lanes(points, 0.1) == 1
    # VAD takes each hole in the union of the road segments for a kerb.
    roads = shapely.union_all([shape for _, shape in town.road_surfaces(range(len(town.lanes)))])
    assert shapely.contains_xy(roads, *points.T).all()
    holes = [shapely.Polygon(hole) for part in shapely.get_parts(roads) for hole in part.interiors]
    centres = shapely.MultiLineString([town.lanes[number].centre for number in town.driving])
    assert not any(hole.intersects(centres) for hole in holes)
    for lane in town.lanes:
        if lane.left_lane is not None:
            assert unpack(lane.left) == pytest.approx(unpack(town.lanes[lane.left_lane].right), abs=0.02)


def test_a_file_that_is_no_opendrive_is_refused(tmp_path):
    (tmp_path / "Town01.xodr").write_text("<html>")
    with pytest.raises(InputError, match="not valid OpenDRIVE"):
        trace(tmp_path / "Town01.xodr")
