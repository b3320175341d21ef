import gzip
import io
import json
import math
import os
import threading
import weakref
from queue import SimpleQueue
from types import SimpleNamespace

import carla
import cv2
import laspy
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.capture import encoding, lidar, motion_sensors, mounting, sensors, writer
from collector.capture.measurements import Measurer
from collector.capture.sensors import SensorBuffer, SensorError
from collector.expert.interface import Cause, Decision
from collector.first_contact.streams import check_mounts
from collector.navigation.signals import RouteLight
from collector.world.actor_boxes import ActorBox
from routestore.frames import decoding
from routestore.frames.presets import GARAGE, PRESETS
from routestore.frames.rig import RigImu


class Reading:
    def __init__(self, frame):
        self.frame = frame


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(sensors, "LATE_S", 0.01)
    monkeypatch.setattr(sensors, "OVERTAKEN_S", 0.01)


@given(st.permutations(range(10, 31)))
def test_claimed_readings_are_found_in_whatever_order_they_came(order):
    buffer = SensorBuffer(["rgb"])
    for frame in (10, 15, 20):
        buffer.claim(frame, [("rgb", frame)])
    for frame in order:
        buffer.deliver("rgb", Reading(frame))
    assert [buffer.take("rgb", frame).frame for frame in (10, 15, 20)] == [10, 15, 20]


@pytest.mark.parametrize(("period", "last_tick"), [(1, 12), (5, 20), (5, 24)])
def test_sensors_are_idle_only_once_their_last_due_reading_has_come(period, last_tick):
    buffer = SensorBuffer(["rgb"])
    for frame in (10, 10 + period):
        buffer.deliver("rgb", Reading(frame))
    buffer.close()
    assert not buffer.wait_until_idle(last_tick, 0)
    threading.Timer(0.01, buffer.deliver, ("rgb", Reading(10 + 2 * period))).start()
    assert buffer.wait_until_idle(last_tick, 10)


def test_readings_that_nobody_claims_are_let_go():
    buffer, alive = SensorBuffer(["rgb"]), weakref.WeakSet()
    for reading in map(Reading, range(100)):
        alive.add(reading)
        buffer.deliver("rgb", reading)
    assert sorted(reading.frame for reading in alive) == [97, 98, 99]


def test_a_reading_is_not_late_while_the_simulation_stands_still(impatient):
    buffer = SensorBuffer(["rgb"])
    buffer.claim(5, [("rgb", 5)])
    threading.Timer(0.2, buffer.deliver, ("rgb", Reading(5))).start()
    assert buffer.take("rgb", 5).frame == 5


def test_the_last_reading_of_a_drive_is_not_awaited_for_ever(impatient):
    buffer = SensorBuffer(["rgb"], " Try this.")
    buffer.claim(5, [("rgb", 5)])
    buffer.close()
    with pytest.raises(SensorError, match=r"no rgb reading for simulation frame 5\. Try this\."):
        buffer.take("rgb", 5)


def test_a_sensor_is_silent_until_its_second_reading():
    buffer = SensorBuffer(["rgb", "lidar"])
    for frame in (7, 8):
        assert buffer.silent(0) == ["rgb", "lidar"]
        buffer.deliver("rgb", Reading(frame))
    assert buffer.silent(0) == ["lidar"]


@pytest.mark.parametrize(("left", "right"), [((3, 8), (4, 9)), ((3, 9), (3, 9)), ((7, 8), (7, 8))])
def test_a_cadence_other_than_every_fifth_tick_together_is_refused(left, right):
    buffer = SensorBuffer(["left", "right"])
    for stream, frames in (("left", left), ("right", right)):
        for frame in frames:
            buffer.deliver(stream, Reading(frame))
    with pytest.raises(SensorError, match="do not render together every 5 ticks"):
        buffer.phase(["left", "right"], 5)


def test_a_stalled_disk_holds_the_caller_back_and_loses_nothing(tmp_path):
    disk, submitted = threading.Event(), threading.Semaphore(0)
    queue = writer.FrameWriter(tmp_path)

    def drive():
        for number in range(20):
            queue.submit(lambda number=number: [(f"{number:04}", b"%d" % number)] if disk.wait() else [])
            submitted.release()

    caller = threading.Thread(target=drive, daemon=True)
    caller.start()
    assert all(submitted.acquire(timeout=60) for _ in range(writer.BACKLOG_FRAMES + 1))
    assert not submitted.acquire(timeout=0.1)
    disk.set()
    caller.join()
    queue.close()
    assert [int(path.read_bytes()) for path in sorted(tmp_path.iterdir())] == list(range(20))


def test_encoders_give_way_to_the_drive_until_the_backlog_grows(tmp_path):
    normal, queue, begun, go_on = os.nice(0), writer.FrameWriter(tmp_path), threading.Event(), threading.Event()
    niceness = SimpleQueue()

    def encode():
        begun.set()
        go_on.wait()
        niceness.put(os.nice(0))
        return b""

    queue.submit(lambda: [("file", encode)])
    assert begun.wait(60)
    for _ in range(writer.BACKLOG_FRAMES):
        queue.submit(lambda: [("file", encode)])
    go_on.set()
    found = [niceness.get(timeout=60) for _ in range(1 + writer.BACKLOG_FRAMES)]
    queue.close()
    low = min(normal + 10, 19)
    assert (found, os.nice(0)) == ([low, normal, normal, low, low], normal)


@given(st.integers(0, 2**32))
def test_hits_are_all_the_points_on_a_box_in_any_pose(seed):
    rng = np.random.default_rng(seed)
    pose = carla.Transform(carla.Location(*rng.uniform(-60, 60, 3)), carla.Rotation(*rng.uniform(-180, 180, 3)))
    to_ego, extent = np.array(pose.get_matrix()), rng.uniform(0.2, 6, 3)
    on_faces = rng.choice([-1, 1], (3, 50)) * extent[:, None] * [[1], [1], [rng.uniform(0, 0.4)]]
    local = np.hstack([on_faces, on_faces * [[1.5], [1], [1]], on_faces * [[1], [1.5], [1]]])
    cloud = (to_ego[:3, :3] @ local + to_ego[:3, 3:]).astype(np.float32)
    assert lidar.hits(cloud, to_ego, tuple(extent)) == 50


def test_an_error_on_the_last_frame_surfaces_on_closing(tmp_path):
    queue = writer.FrameWriter(tmp_path)
    queue.submit(lambda: [("no/such/folder", b"")])
    with pytest.raises(FileNotFoundError):
        queue.close()


def test_json_keeps_true_nulls_and_takes_numpy_values():
    value = {"id": None, "note": "null", "inner": [None], "speed": np.float64(1.5), "route": np.eye(2)}
    text = gzip.decompress(encoding.json_gz(value, "file"))
    assert json.loads(text) == value | {"route": [[1, 0], [0, 1]]}


@pytest.mark.parametrize("bad", [math.nan, [[0, math.inf]], np.float32("-inf"), np.array([1, math.nan])])
def test_json_refuses_what_is_not_finite(bad):
    with pytest.raises(ValueError, match="file: 'speed' is not finite"):
        encoding.json_gz([{"id": None}, {"speed": bad}], "file")


def test_depth_is_linear_up_to_fifty_metres():
    metres = np.array([0, 0.2, 10, 33.3, 49.8, 50, 51, 1000])
    codes = np.rint(metres / 1000 * (2**24 - 1)).astype(int)
    bgra = np.stack([codes >> 16, codes >> 8 & 255, codes & 255, np.full(8, 255)], axis=1).astype(np.uint8)
    camera = msgspec.structs.replace(GARAGE.sensor("depth"), width=8, height=1)
    png = encoding.picture(SimpleNamespace(raw_data=bgra.tobytes(), width=8, height=1), camera, 95).content
    assert cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED).tolist() == [
        [0, 1, 51, 170, 254, 255, 255, 255]
    ]


@pytest.mark.parametrize("count", [1, 6000, 60_001])
def test_laz_keeps_every_point_to_half_a_centimetre(count):
    cloud = np.random.default_rng(count).uniform(-85, 85, (3, count)).astype(np.float32)
    assert np.abs(laspy.read(io.BytesIO(lidar.laz(cloud))).xyz.T - cloud).max() <= 0.00505


def test_a_far_light_affects_the_ego_once_the_expert_slows_for_it():
    signals = SimpleNamespace(lights=[RouteLight(SimpleNamespace(id=5), 90.0, 2.0)], stop_signs=[])
    measurer, scene = Measurer(None, signals, (0.0, 0.0)), SimpleNamespace(station=0.0)
    own, another_roads = (Cause("light", actor_id, "traffic.traffic_light", 90.0) for actor_id in (5, 6))
    assert measurer.affecting(scene, Decision(0, 0, 0, 9, 1, (another_roads,))) == set()
    assert measurer.affecting(scene, Decision(0, 0, 0, 9, 1, (own,))) == {5}


def test_readings_that_a_moving_origin_spoils_are_not_saved():
    def pose_at(frame):
        return carla.Transform(carla.Location(x=2000 + (0.05 * frame) ** 2))  # 2 m/s2

    def reading(x):
        return SimpleNamespace(accelerometer=carla.Vector3D(x, 0, 9.81), gyroscope=carla.Vector3D(), compass=math.nan)

    imu = RigImu(name="imu", x=1, y=0, z=1)
    saved = motion_sensors.imu_readings(imu, {7: reading(2.5), 8: reading(-800_000)}, pose_at)
    assert [each.accelerometer[0] for each in saved] == pytest.approx([2.5, 2], abs=0.2)
    assert saved[0].compass == pytest.approx(math.pi / 2)
    scan = SimpleNamespace(raw_data=np.float32([[40_000, 0, 0, 9], [30, 0.2, 0, 9]]).tobytes())
    assert decoding.radar(motion_sensors.radar_npy(scan)).shape == (0, 4)


def test_the_backlog_grows_only_by_frames_whose_readings_have_not_come(tmp_path):
    gate, frames = threading.Event(), writer.FrameWriter(tmp_path, late_frames=20)

    def stuck():
        gate.wait()
        return []

    for arrived in [False] * 12 + [True] * (writer.BACKLOG_FRAMES + 1):
        frames.submit(stuck, lambda arrived=arrived: arrived)
    one_more = threading.Thread(target=frames.submit, args=[stuck])
    one_more.start()
    one_more.join(0.1)
    assert one_more.is_alive()
    gate.set()
    one_more.join()
    frames.close()


def test_a_preset_stays_outside_a_larger_vehicle_and_a_rig_file_is_taken_as_written():
    def no_physics():
        raise RuntimeError

    actor = SimpleNamespace(type_id="vehicle.lorry", get_physics_control=no_physics)
    lorry = SimpleNamespace(actor=actor, known_box=lambda: ActorBox((0, 0, 1.7), (4, 1.4, 1.7)))
    for preset in PRESETS.values():
        rig = mounting.on_vehicle(preset, lorry, is_default_vehicle=False)
        assert all(sensor.z > 3.4 for sensor in (*rig.cameras, *rig.lidars))
        for camera in rig.cameras:  # at the edge, so that the roof hides no road
            assert max(abs(camera.x) / 4, abs(camera.y) / 1.4) == pytest.approx(1, abs=1e-3)
        assert rig.front_camera.x == 4
        assert rig.twin is None or rig.twin.pivot_x == 0
        assert all(radar.x > 3.6 for radar in rig.radars if abs(radar.yaw) < 50)
        own = msgspec.structs.replace(preset, name="")
        own = mounting.on_vehicle(own, lorry, is_default_vehicle=False)
        assert own.sensors == preset.sensors
        assert (check_mounts(rig), [result.outcome for result in check_mounts(own)]) == ([], ["warning"])
