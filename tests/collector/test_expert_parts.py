import cmath
import math
import sys

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from collector.expert import interface
from collector.expert.control import ENGINE_FADE_PER_S, ENGINE_MPS2, Pedals, Steering, curvatures_of
from collector.expert.handling import Handling
from collector.expert.interface import Cause
from collector.expert.limits import Limit
from collector.geometry import Box, Boxes, distances_along, touching
from collector.world import weather
from collector.world.scene import Body
from routestore.errors import InputError
from routestore.frames.clock import TICK_S
from routestore.routes import WeatherKey
from simulator.bodies import Dynamics
from simulator.settings import StandinSettings

CAUSE = Cause("vehicle", 1, "vehicle.test", 0.0)
boxes = st.builds(
    Box,
    st.complex_numbers(max_magnitude=6),
    st.floats(0, 7).map(lambda yaw: cmath.rect(1, yaw)),
    st.builds(complex, st.floats(0.1, 3), st.floats(0.1, 3)),
)
off = st.floats(0.7, 1.3)


def outline(box):
    size = box.half_size
    corners = box.centre + box.heading * np.array([size, size.conjugate(), -size, -size.conjugate()])
    return shapely.Polygon(np.column_stack((corners.real, corners.imag)))


@given(st.lists(boxes, min_size=1, max_size=8), boxes)
def test_boxes_touch_when_their_outlines_do(others, body):
    hit, _ = touching(Boxes.of(others), np.array([body.centre]), np.array([body.heading]), body.half_size)
    for index, other in enumerate(others):
        if index in hit:
            assert outline(other).distance(outline(body)) < 1e-6
        else:
            assert outline(other).intersection(outline(body)).area < 1e-6


@given(gain=off, lag_s=st.floats(0, 0.3), side=st.sampled_from([1, -1]))
def test_steering_holds_the_lane_through_a_junction_turn(gain, lag_s, side):
    bend = 8j * side + 8 * np.exp(1j * side * (np.linspace(0, math.pi / 2, 50) - math.pi / 2))
    way = np.concatenate(([-20], bend, [bend[-1] + 40j * side]))
    line = np.interp(np.arange(70.0), distances_along(way), way)
    steering, centre, heading, wheels, speed = Steering(Handling()), line[0], 1 + 0j, 0.0, 4.4
    for _ in range(260):
        station = int(np.abs(line - centre).argmin())
        local = (centre - line[station]) / (line[station + 1] - line[station])
        assert abs(local.imag) < 0.7
        car = Body(None, 1, "vehicle", Box(centre, heading, 2.45 + 1.06j), 0.0, heading * speed, speed)
        steer, _ = steering.follow(car, line, curvatures_of(line), station + local.real)
        wheels += (steer - wheels) * TICK_S / (lag_s + TICK_S)
        slip = math.atan(1.068 * math.tan(0.3685 * gain * wheels))
        centre += heading * cmath.rect(speed * TICK_S, slip)
        heading *= cmath.rect(1, speed * math.sin(slip) / Handling().rear_axle_m * TICK_S)


@given(speed=st.floats(3, 20), power=off, braking=off, coasting=st.floats(0.2, 4))
def test_pedals_stop_at_a_limit_without_knowing_the_car(speed, power, braking, coasting):
    limit, pedals, station = Limit(speed**2 / 4 + 5, 0.0, 2.0, CAUSE), Pedals(), 0.0
    for _ in range(600):
        allowed, acceleration = limit.allows(station, speed)
        throttle, brake = pedals.hold() if allowed == 0 and speed < 0.3 else pedals.press(speed, min(acceleration, 2))
        speed = max(speed + (9 * power * throttle - coasting - 8 * braking * brake) * TICK_S, 0)
        station += speed * TICK_S
    assert speed == 0
    assert -0.8 <= station - limit.station < 0.4


@given(speed=st.floats(5, 20))
def test_following_leaves_room_for_the_hardest_stop(speed):
    station, lead, lead_speed = 0.0, 40.0, speed
    for tick in range(900):
        lead_speed = max(lead_speed - 9 * TICK_S * (tick > 600), 0)
        lead += lead_speed * TICK_S
        _, acceleration = Limit(lead - 2.5, lead_speed, 2.2, CAUSE).allows(station, speed)
        speed = max(speed + min(max(acceleration, -0.7 * 7.3), 2) * TICK_S, 0)
        station += speed * TICK_S
        assert station < lead
    assert lead - station < 4


def test_weather_is_interpolated_between_its_keys():
    keys = WeatherKey(20, {"cloudiness": 10, "wetness": 40}), WeatherKey(60, {"cloudiness": 90})
    assert [weather.at(keys, percent)["cloudiness"] for percent in (0, 30, 100)] == [10, 30, 90]
    assert weather.at(keys, 40)["wetness"] == 20


def test_an_expert_is_found_by_module():
    assert interface.load("collector.expert.builtin:Expert").__name__ == "Expert"


def test_an_expert_file_can_import_its_sibling(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "gains_of_mine.py").write_text("GAIN = 3")
    (tmp_path / "mine.py").write_text("from gains_of_mine import GAIN\nclass Mine: step = GAIN")
    assert interface.load(f"{tmp_path}/mine.py:Mine").step == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Mine", "names no class. Write it as module:Class"),
        ("no_such_module:Mine", "no_such_module cannot be imported .ModuleNotFoundError"),
        ("{folder}/absent.py:Mine", "absent.py cannot be imported .FileNotFoundError"),
        ("{folder}/broken.py:Mine", "broken.py cannot be imported .SyntaxError"),
        ("{folder}/idle.py:Mine", r"has no class Mine with a method step\(scene\)"),
    ],
)
def test_a_bad_expert_is_named(tmp_path, monkeypatch, name, message):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "broken.py").write_text("class Mine(:")
    (tmp_path / "idle.py").write_text("class Mine: pass")
    with pytest.raises(InputError, match=message):
        interface.load(name.format(folder=tmp_path))


@pytest.mark.parametrize("share", [1.0, 0.7, 0.45])
def test_the_pedals_learn_how_strong_the_engine_is_without_overrating_it(share):
    dynamics, pedals, speed = Dynamics(StandinSettings(power=share)), Pedals(), 0.0
    while speed < 9:
        throttle, brake = pedals.press(speed, 2.8)
        speed += TICK_S * dynamics.acceleration(*np.array([[speed], [throttle], [brake], [1.0]])).item()
    full_mps2 = dynamics.acceleration(*np.array([[5.0], [1.0], [0.0], [1.0]])).item()
    assert 0.8 * full_mps2 < pedals.power * (ENGINE_MPS2 - 5 * ENGINE_FADE_PER_S) < 1.05 * full_mps2
