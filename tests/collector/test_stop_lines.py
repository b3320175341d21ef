from types import SimpleNamespace

import carla
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.straight_roads import opendrive, road

from collector.navigation.stop_lines import trigger_on_road

LEVELS_M = (360.0, 366.0)
OVERPASS = carla.Map("Overpass", opendrive(*([road(z=z)] for z in LEVELS_M)))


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
