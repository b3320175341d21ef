"""Runs in the readers' environment: `check_py123d.py OUT DATASET` compares what py123d reads with the source's files.

The change of axes is worked out here once more, without routewarden. It prints what it has compared, as JSON.
"""

import gzip
import json
import os
import sys
from collections import Counter
from pathlib import Path

import cv2
import laspy
import numpy as np
from numpy.testing import assert_allclose

os.environ["PY123D_DATA_ROOT"] = sys.argv[1]

from py123d.api import SceneFilter
from py123d.api.scene.arrow.arrow_scene_builder import ArrowSceneBuilder
from py123d.common.execution.sequential_executor import SequentialExecutor
from py123d.datatypes import MapLayer
from shapely import Point

MIRROR = np.diag([1.0, -1.0, 1.0, 1.0])
STRIDE = 7
compared = Counter()


def stored(route, stream, frame):
    return json.loads(gzip.decompress((route / stream / f"{frame:04}.json.gz").read_bytes()))


def in_world(ego_matrix, points):
    """From rows in CARLA's ego frame."""
    return (np.c_[points, np.ones(len(points))] @ (MIRROR @ ego_matrix).T)[:, :3]


def from_imu(ego, points):
    return np.c_[points, np.ones(len(points))] @ ego.imu_se3.transformation_matrix.T[:, :3]


def check_boxes(scene, frame, labels, matrix):
    read = {each.attributes.track_token: each for each in scene.get_box_detections_se3_at_iteration(frame)}
    bodies = [box for box in labels if box["class"] in ("car", "walker", "static")]
    assert len(read) == len(bodies)
    for box in bodies:
        own = read[str(box["id"])].bounding_box_se3
        assert_allclose(own.center_se3.array[:3], in_world(matrix, [box["centre"]])[0], atol=1e-3)
        assert_allclose(own.center_se3.rotation_matrix, (MIRROR @ box["matrix"] @ MIRROR)[:3, :3], atol=1e-4)
        assert_allclose((own.length, own.width, own.height), 2 * np.array(box["extent"]), atol=0.011)
        assert_allclose(read[str(box["id"])].velocity_3d.array, np.array(box["velocity"]) * (1, -1, 1))
        compared["boxes"] += 1


def check_lights(scene, frame, labels, matrix):
    town, lights = scene.get_map_api(), scene.get_traffic_light_detections_at_iteration(frame)
    starts = [(town.get_map_object_in_layer(each.lane_id, MapLayer.LANE), each.status.name) for each in lights]
    for box in (box for box in labels if box["class"] == "traffic_light"):
        line = Point(in_world(matrix, [box["centre"]])[0, :2])
        states = {state for lane, state in starts if lane.shapely_polygon.distance(line) < 1}
        assert box["state"].upper() in states, (frame, box, states)
        compared["lights"] += 1


def check_cameras(scene, frame, route, sensors, matrix):
    for camera_id, about in scene.get_camera_metadatas().items():
        camera, mount = scene.get_camera_at_iteration(frame, camera_id), sensors[about.camera_name]
        assert np.array_equal(camera.image, cv2.imread(str(route / f"{about.camera_name}/{frame:04}.jpg"))[:, :, ::-1])
        yaw, pose = np.radians(mount["yaw"]), camera.camera_to_global_se3.transformation_matrix
        eye = np.array([mount["x"], mount["y"], mount["z"]])
        ends = in_world(matrix, [eye, eye + np.array((np.cos(yaw), np.sin(yaw), 0)), eye - (0, 0, 1)])
        assert_allclose([pose[:3, 3], pose[:3, 3] + pose[:3, 2], pose[:3, 3] + pose[:3, 1]], ends, atol=1e-4)
        assert_allclose(about.intrinsics.camera_matrix, mount["intrinsics"])
        compared["pictures"] += 1
    for camera_id, about in scene.get_camera_depth_metadatas().items():
        steps = cv2.imread(str(route / f"{about.camera_name}/{frame:04}.png"), cv2.IMREAD_UNCHANGED)
        mount, depth = sensors[about.camera_name], scene.get_camera_depth_at_iteration(frame, camera_id)
        assert_allclose(about.decode_depth(depth.image), steps * (mount["range"] / (2 ** mount["bits"] - 1)), rtol=1e-5)
        compared["depth"] += 1


def check_clouds(scene, frame, route, sensors, matrix):
    ego = scene.get_ego_state_se3_at_iteration(frame)
    for lidar_id, about in scene.get_lidar_metadatas().items():
        cloud, source = (
            scene.get_lidar_at_iteration(frame, lidar_id),
            laspy.read(route / f"{about.lidar_name}/{frame:04}.laz"),
        )
        assert_allclose(from_imu(ego, cloud.point_cloud_3d), in_world(matrix, source.xyz), atol=1e-3)
        assert np.array_equal(cloud.channel, source.user_data)
        compared["sweeps"] += 1
    for radar_id, about in scene.get_radar_metadatas().items():
        scan, mount = scene.get_radar_at_iteration(frame, radar_id), sensors[about.radar_name]
        velocity, azimuth, altitude, depth = np.load(route / f"{about.radar_name}/{frame:04}.npy").T
        level = depth * np.cos(altitude) * np.exp(1j * (azimuth + np.radians(mount["yaw"])))
        points = np.c_[level.real, level.imag, depth * np.sin(altitude)] + [mount[axis] for axis in "xyz"]
        assert_allclose(from_imu(ego, scan.point_cloud_3d), in_world(matrix, points), atol=1e-3)
        assert np.array_equal(scan.point_cloud_features["radial_velocity"], velocity)
        compared["radar_points"] += len(points)


def check_frame(scene, frame, route, rig):
    label, labels = stored(route, "measurements", frame), stored(route, "boxes", frame)
    matrix, ego = np.array(label["ego_matrix"]), scene.get_ego_state_se3_at_iteration(frame)
    sensors = {each["name"]: each for each in rig["sensors"]}
    assert_allclose(ego.center_se3.array[:3], in_world(matrix, [rig["vehicle"]["centre"]])[0], atol=1e-4)
    assert_allclose(ego.imu_se3.rotation_matrix, (MIRROR @ matrix @ MIRROR)[:3, :3], atol=1e-5)
    assert abs(ego.dynamic_state_se3.velocity_3d.x - label["speed"]) < 0.2
    check_boxes(scene, frame, labels, matrix)
    check_lights(scene, frame, labels, matrix)
    check_cameras(scene, frame, route, sensors, matrix)
    check_clouds(scene, frame, route, sensors, matrix)
    felt, imu = stored(route, "imu", frame)[-1], scene.get_modality_at_iteration(frame, "imu")
    assert_allclose(imu.linear_acceleration.array, np.array(felt["accelerometer"]) * (1, -1, 1))
    assert abs(imu.angular_velocity.z - ego.dynamic_state_se3.angular_velocity.z) < 0.1
    assert list(scene.get_modality_at_iteration(frame, "gnss").lla) == list(stored(route, "gnss", frame)[-1].values())
    assert scene.get_custom_modality_at_iteration(frame, "measurements").data == label
    assert scene.get_custom_modality_at_iteration(frame, "boxes").data == {"boxes": labels}
    for name in (name for name, each in sensors.items() if each["type"] in ("semantics", "instances")):
        png = scene.get_custom_modality_at_iteration(frame, name).data["png"]
        assert png == (route / f"{name}/{frame:04}.png").read_bytes()
        compared["label_pictures"] += 1
    near = scene.get_map_api().get_map_objects_in_radius(ego.center_se3.point_2d, 1.0, [MapLayer.LANE])
    assert near[MapLayer.LANE]
    compared["frames"] += 1


for scene in ArrowSceneBuilder().get_scenes(SceneFilter(datasets=["routewarden"]), SequentialExecutor()):
    route = next(Path(sys.argv[2]).glob(f"data/*/*/*/*/{scene.log_name}"))
    assert scene.split == ("routewarden_val" if "routes_validation" in route.parts else "routewarden_train")
    count = len(os.listdir(route / "measurements"))
    assert scene.number_of_iterations == count
    files = {path.stem for path in Path(sys.argv[1], "logs", scene.split, scene.log_name).iterdir()}
    assert set(scene.get_all_modality_metadatas()) == files - {"sync"}
    for frame in (*range(0, count, STRIDE), count - 1):
        check_frame(scene, frame, route, json.loads((route / "route.json").read_text())["rig"])
    for layer in scene.get_map_api().available_map_layers:
        compared[layer.name.lower()] += len(list(scene.get_map_api().get_all_map_objects_in_layer(layer)))
    compared["logs"] += 1
print(json.dumps(compared))
