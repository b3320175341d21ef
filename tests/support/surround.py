"""The synthetic left bend as any rig records it, with a red car ahead that each camera shows where it stands."""

import math

import cv2
import msgspec
import numpy as np
import simplejpeg
from support import synthetic

from routestore import evidence, result_file
from routestore.frames import streams
from routestore.frames.rig import DepthCamera, RgbCamera, Rig, RigGnss, RigImu, RigLidar, RigRadar, RigVehicle
from routestore.layout import Layout
from routestore.publish import publish
from routestore.records import Drive, ScenarioOutcome, read_record
from scoring import results

CAR = {"class": "car", "id": 7, "type_id": "vehicle.red", "extent": [2, 1, 0.8], "yaw": 0.0, "speed": 0.0, "brake": 1.0}
CAR_AT = (9.0, -1.0, 0.0)
VAN = RigVehicle(blueprint="vehicle.van", extent=(3.0, 1.1, 1.2), centre=(0.0, 0.0, 1.2))
WIDTH, HEIGHT, FOV_DEG, CAMERA_Z = 96, 64, 80.0, 1.6
YAWS = {"back": 180, "left": -60, "ahead": 0, "right": 60, "back-left": -120, "back-right": 120}


def six_cameras(rate_hz):
    lens = {"x": 0.0, "y": 0.0, "z": CAMERA_Z, "width": WIDTH, "height": HEIGHT, "fov_deg": FOV_DEG}
    cameras = tuple(RgbCamera(name=name, yaw=yaw, **lens) for name, yaw in YAWS.items())
    others = (
        DepthCamera(name="far", **lens),
        RigLidar(name="top", x=0.5, y=0.2, z=2.5, points_per_second=10_000, channels=8),
        RigRadar(name="2nose", x=2.0, y=0.0, z=0.5, yaw=90.0),
        RigImu(name="imu", x=0.0, y=0.0, z=0.0, roll=10.0, pitch=20.0, yaw=30.0),
        RigGnss(name="gps", x=0.0, y=0.0, z=0.0),
    )
    return Rig(rate_hz=rate_hz, sensors=cameras + others)


def _picture(camera, along_m):
    """Worked out here with plain trigonometry, to check the product's matrices against."""
    pixels = simplejpeg.decode_jpeg(synthetic.picture(along_m, camera.yaw, size=(camera.width, camera.height)))
    seen = complex(*CAR_AT[:2]) * np.exp(-1j * math.radians(camera.yaw))
    if seen.real > 1:
        focal = camera.width / 2 / math.tan(math.radians(camera.fov_deg / 2))
        at = camera.width / 2 + focal * seen.imag / seen.real, camera.height / 2 + focal * (camera.z - 0.8) / seen.real
        cv2.circle(pixels, tuple(map(int, at)), 3, (255, 0, 0), cv2.FILLED)
    return simplejpeg.encode_jpeg(pixels, 90)


def _write_reading(path, sensor, along_m, index, ticks):
    if isinstance(sensor, RgbCamera):
        path.write_bytes(_picture(sensor, along_m))
    elif isinstance(sensor, DepthCamera):
        cv2.imwrite(str(path), np.full((sensor.height, sensor.width), 1234, np.uint16))
    elif isinstance(sensor, RigLidar):
        path.write_bytes(_CLOUDS[index % 2])
    elif isinstance(sensor, RigRadar):
        np.save(path, np.array([[-3, 0, 0, 10]] * (index % 3), np.float32).reshape(-1, 4))
    elif isinstance(sensor, RigImu):
        synthetic.write_json(path, [{"accelerometer": [1, 2, 9], "gyroscope": [0, 0, -0.25], "compass": 1.0}] * ticks)
    else:
        synthetic.write_json(path, [{"latitude": 48.123456789, "longitude": 11.0, "altitude": 3.0}] * ticks)


_CLOUDS = [synthetic.laz(np.array([[10.0, 3.0, 0.5]] * points)) for points in (2, 5)]


def write_route(folder, rig, seconds=12, *, collisions=(), scenarios=()):
    """Scored, and not yet published."""
    speeds = [synthetic.SPEED * min(tick / 20, 1) for tick in range(20 * seconds)]
    along = (np.cumsum(speeds) * 0.05).tolist()
    for stream in rig.streams:
        (folder / stream.name).mkdir(parents=True)
    log = evidence.read(synthetic.write_evidence(folder, along, speeds, collisions=collisions))
    saved = range(0, len(log.ticks), rig.ticks_per_frame)
    for index, tick in enumerate(saved):
        label = synthetic.measurement(along[tick], speeds[tick], along[-1])
        label |= {"vehicle_hazard": True, "speed_reduced_by_obj_id": 7, "speed_reduced_by_obj_type": "vehicle.red"}
        synthetic.write_json(folder / streams.MEASUREMENTS.file(index), label)
        synthetic.write_json(folder / streams.BOXES.file(index), [CAR | {"position": CAR_AT}])
        for sensor in rig.sensors:
            ticks = rig.ticks_per_frame if index else 1
            _write_reading(folder / sensor.stream.file(index), sensor, along[tick], index, ticks)
    drive = Drive(frames=len(saved), scenarios=tuple(scenarios))
    msgspec.structs.replace(read_record(folder), drive=drive, rig=msgspec.structs.replace(rig, vehicle=VAN)).write(
        folder
    )
    result_file.write(folder, results.score(log, "2.0", folder.name))
    return folder


def dataset(root, rig, seconds=12):
    """One published route, on which a `StaticCutIn` played from 3 s to 5 s."""
    scenario = ScenarioOutcome("StaticCutIn", True, 3 * rig.rate_hz, 5 * rig.rate_hz, actors=(7,), family="cut_in")
    route = Layout(root).destination("standin", "training", "Town01", "Town01_Rep0_a")
    publish(write_route(root / "staged", rig, seconds, scenarios=[scenario]), route)
    return route
