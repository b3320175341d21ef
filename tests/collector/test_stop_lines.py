from types import SimpleNamespace

import carla
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.maps import TOWN90
from support.straight_roads import opendrive, road

from collector.navigation.planner import Planner
from collector.navigation.roads import LEFT, oncoming_lane
from collector.navigation.signals import RouteSignals
from collector.navigation.stop_lines import TownSignal, trigger_on_road
from routestore.routes import Route

LEVELS_M = (360.0, 366.0)
OVERPASS = carla.Map("Overpass", opendrive(*([road(z=z)] for z in LEVELS_M)))
PLANNER = Planner(carla.Map("Town90", TOWN90))
APPROACHES = [
    lane
    for lane in PLANNER.roads.lanes.values()
    if len(lane.points) > 60 and oncoming_lane(lane.waypoints[-10], LEFT) and lane.successors[0].is_junction
]


@given(road_z=st.sampled_from(LEVELS_M), pole_m=st.floats(0, 2.5), trigger_m=st.floats(-400, 400))
def test_a_trigger_at_any_depth_comes_to_the_road_of_its_sign(road_z, pole_m, trigger_m):
    sign = SimpleNamespace(
        get_transform=lambda: carla.Transform(carla.Location(100, 5, road_z + pole_m)),
        trigger_volume=carla.BoundingBox(carla.Location(-3, -3.25, trigger_m - pole_m), carla.Vector3D(1.5, 1, 1)),
    )
    trigger = trigger_on_road(sign, OVERPASS)
    assert (trigger.x, trigger.y) == (97, 1.75)
    assert -0.501 < trigger.z - road_z < 2.501
    if 0 < trigger_m < 2:
        assert trigger.z == pytest.approx(road_z + trigger_m, abs=0.001)


@given(lane=st.sampled_from(APPROACHES), setback=st.integers(2, 8), half_width_m=st.floats(4, 6))
def test_label_expert_and_score_agree_on_a_light_whose_volume_also_covers_the_other_lane(lane, setback, half_width_m):
    pose = lane.waypoints[-setback].transform
    pose.rotation.yaw += 90
    volume = carla.BoundingBox(carla.Location(), carla.Vector3D(half_width_m, 1, 1))
    actor = SimpleNamespace(id=1, type_id="traffic.traffic_light", get_transform=lambda: pose, trigger_volume=volume)
    light = TownSignal(actor, PLANNER.roads.map)
    course = PLANNER.plan(Route("Town90", (), tuple((at.real, at.imag, 0.0) for at in lane.points[[5, -1]].tolist())))
    expert = RouteSignals(SimpleNamespace(along=lambda _: [light]), course)

    labelled = {complex(area.transform.location.x, area.transform.location.y) for area in light.stop_areas}
    scored = {complex(line.x, line.y) for line in light.as_light().lines}
    junction = complex(lane.exit.transform.location.x, lane.exit.transform.location.y)
    assert labelled == {each.line for each in expert.by_lane.values()}
    assert labelled == {line for line in scored if abs(line - junction) < 15} != scored
    [own] = expert.lights
    assert abs(course.points[round(own.station)] - junction) < 1.5
