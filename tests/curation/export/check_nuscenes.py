"""Runs in the readers' environment: `check_nuscenes.py ROOT DATASET` prints what nuscenes-devkit finds, as JSON."""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from nuscenes import NuScenes
from nuscenes.can_bus.can_bus_api import NuScenesCanBus
from nuscenes.eval.detection.config import config_factory
from nuscenes.eval.detection.evaluate import DetectionEval
from nuscenes.eval.detection.utils import category_to_detection_name
from nuscenes.map_expansion.map_api import NuScenesMap, locations
from nuscenes.utils import splits
from nuscenes.utils.data_classes import LidarPointCloud, RadarPointCloud
from nuscenes.utils.geometry_utils import BoxVisibility, points_in_box, view_points
from pyquaternion import Quaternion

root, dataset = sys.argv[1], Path(sys.argv[2])
nusc, can = NuScenes("v1.0-trainval", root, verbose=False), NuScenesCanBus(root)
town = {name: NuScenesMap(root, name) for name in locations}["boston-seaport"]
NuScenes("v1.0-test", root, verbose=False)
found = {}
SCENERY_WITHOUT_BOXES = range(5, 10)  # fences, poles, lights, signs and trees: `visibility` does not know of them


def note(name, value):
    found.setdefault(name, []).append(float(value))


def grown(box, by_m):
    """Hits lie on a box's faces, and are stored to a centimetre. The bottom is lifted off the road."""
    larger = box.copy()
    larger.wlh = box.wlh + np.array((2 * by_m, 2 * by_m, 0))
    larger.center = box.center + by_m * box.orientation.rotation_matrix[:, 2] * (1 if by_m < 0.06 else 0)
    return larger


def check_lidar(sample):
    path, boxes, _ = nusc.get_sample_data(sample["data"]["LIDAR_TOP"])
    points = LidarPointCloud.from_file(path).points[:3]
    for box in boxes:
        if (claimed := nusc.get("sample_annotation", box.token)["num_lidar_pts"]) >= 20:
            note("lidar_share", points_in_box(grown(box, 0.05), points).sum() / claimed)


def check_radars(sample):
    for channel in (name for name in sample["data"] if name.startswith("RADAR")):
        path, boxes, _ = nusc.get_sample_data(sample["data"][channel])
        points = RadarPointCloud.from_file(path).points
        on_actor = np.zeros(points.shape[1], bool)
        for box in boxes:
            on_actor |= points_in_box(grown(box, 0.3), points[:3])
        near = np.hypot(points[0], points[1]) < 50
        for speed in np.hypot(points[8], points[9])[near & ~on_actor]:
            note("radar_scenery_mps", speed)
        note("radar_on_actors", on_actor.sum())


def check_pictures(sample, colours):
    """The stand-in paints a vehicle in its own colour, so in daylight the pixel at a box's centre has that hue."""
    for channel in (name for name in sample["data"] if name.startswith("CAM")):
        path, boxes, lens = nusc.get_sample_data(sample["data"][channel], BoxVisibility.ALL)
        for box in boxes:
            row = nusc.get("sample_annotation", box.token)
            paint = colours.get(tuple(np.round(row["size"], 2)), [])
            if row["visibility_token"] == "4" and box.center[2] < 45 and paint:
                column, line = view_points(box.center[:, None], lens, True)[:2, 0].astype(int)
                pixel = cv2.imread(path)[line, column, ::-1].astype(float)
                note("paint_error", min(np.abs(pixel / pixel.sum() - each / each.sum()).max() for each in paint))


def check_tags(sample, route, scene):
    """For a rig with a semantic camera named `tags` at the front camera's mount. CARLA's vehicles are 13 to 19."""
    elapsed_s = (sample["timestamp"] - nusc.get("sample", scene["first_sample_token"])["timestamp"]) / 1e6
    frame = round(elapsed_s * json.loads((route / "route.json").read_text())["rig"]["rate_hz"])
    tags = cv2.imread(str(route / f"tags/{frame:04}.png"), cv2.IMREAD_UNCHANGED)
    _, boxes, lens = nusc.get_sample_data(sample["data"]["CAM_FRONT"], BoxVisibility.ALL)
    for box in boxes:
        is_visible = nusc.get("sample_annotation", box.token)["visibility_token"] == "4"
        if is_visible and box.name.startswith("vehicle.") and box.center[2] < 45:
            column, line = view_points(box.center[:, None], lens, True)[:2, 0].astype(int)
            if tags[line, column] not in SCENERY_WITHOUT_BOXES:
                note("centre_is_on_a_vehicle", 13 <= tags[line, column] <= 19)


def colours_by_size(route):
    colours = {}
    for path in sorted(route.glob("boxes/*[05].json.gz")):
        for box in json.loads(gzip.decompress(path.read_bytes())):
            if box["class"] == "car" and np.ptp(box.get("color_rgb") or [0]) > 40:
                length, width, height = 2 * np.array(box["extent"])
                colours.setdefault(tuple(np.round((width, length, height), 2)), set()).add(tuple(box["color_rgb"]))
    return {size: [np.array(each, float) for each in some] for size, some in colours.items()}


def check_ego(scene, sample, messages):
    pose = nusc.get("ego_pose", nusc.get("sample_data", sample["data"]["LIDAR_TOP"])["ego_pose_token"])
    x, y, _ = pose["translation"]
    note("on_drivable_area", bool(town.record_on_point(x, y, "drivable_area")))
    note("on_mask", nusc.get("map", nusc.get("log", scene["log_token"])["map_token"])["mask"].is_on_mask(x, y)[0])
    lanes = town.get_records_in_radius(x, y, 3, ["lane", "lane_connector"])
    centres = np.vstack(list(town.discretize_lanes(lanes["lane"] + lanes["lane_connector"], 0.5).values()))
    alike = np.cos(centres[:, 2] - Quaternion(pose["rotation"]).yaw_pitch_roll[0]) > 0.8
    note("off_lane_m", np.hypot(*(centres[alike, :2] - (x, y)).T).min(initial=9))
    message = next(each for each in messages if each["utime"] == sample["timestamp"])
    assert list(message) == ["accel", "orientation", "pos", "rotation_rate", "utime", "vel"]
    assert (message["pos"], message["orientation"]) == (pose["translation"], pose["rotation"])


def check_can(scene, messages):
    for before, now, after in zip(messages, messages[1:], messages[2:], strict=False):
        velocity = (np.array(after["pos"]) - before["pos"]) / ((after["utime"] - before["utime"]) / 1e6)
        note("can_velocity_error", np.abs(Quaternion(now["orientation"]).inverse.rotate(velocity) - now["vel"]).max())
    rates = {each["utime"]: each["rotation_rate"][2] for each in messages}
    for each in can.get_messages(scene["name"], "steeranglefeedback"):
        if abs(rates[each["utime"]]) > 0.15:
            note("steers_with_the_turn", each["value"] * rates[each["utime"]] > 0)


def own_boxes_score(split):
    results = {}
    for sample in nusc.sample:
        if nusc.get("scene", sample["scene_token"])["name"] in getattr(splits, split):
            rows = results[sample["token"]] = []
            for row in (nusc.get("sample_annotation", token) for token in sample["anns"]):
                name = category_to_detection_name(row["category_name"])
                if name and row["num_lidar_pts"] + row["num_radar_pts"]:
                    own = {key: row[key] for key in ("sample_token", "translation", "size", "rotation")}
                    rest = {"velocity": [0, 0], "detection_score": 1.0, "attribute_name": ""}
                    rows.append(own | rest | {"detection_name": name})
    if not results:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "results.json").write_text(json.dumps({"meta": {}, "results": results}))
        config = config_factory("detection_cvpr_2019")
        evaluation = DetectionEval(nusc, config, f"{folder}/results.json", split, folder, verbose=False)
        present = {box.detection_name for box in evaluation.gt_boxes.all}
        return {name: ap for name, ap in evaluation.evaluate()[0].mean_dist_aps.items() if name in present}


for scene in nusc.scene:
    messages = can.get_messages(scene["name"], "pose")
    route = next(dataset.glob(f"data/*/*/*/*/{nusc.get('log', scene['log_token'])['logfile']}"))
    colours = colours_by_size(route)
    check_can(scene, messages)
    for sample in (each for each in nusc.sample if each["scene_token"] == scene["token"]):
        check_lidar(sample)
        check_radars(sample)
        check_pictures(sample, colours)
        if (route / "tags").is_dir():
            check_tags(sample, route, scene)
        check_ego(scene, sample, messages)
for lane, links in town.connectivity.items():
    for after in links["outgoing"]:
        ends = town.get_arcline_path(lane)[-1]["end_pose"][:2], town.get_arcline_path(after)[0]["start_pose"][:2]
        note("lane_gap_m", np.hypot(*np.subtract(*ends)))
merged, _ = LidarPointCloud.from_file_multisweep(nusc, nusc.sample[-1], "LIDAR_TOP", "LIDAR_TOP", nsweeps=10)
summary = {
    name: {"count": len(values), "min": min(values), "median": np.median(values), "max": max(values)}
    | {"mean": np.mean(values)}
    for name, values in found.items()
}
layers = {layer: len(getattr(town, layer)) for layer in (*town.non_geometric_layers, "lane_connector")}
scores = {split: own_boxes_score(split) for split in ("train", "val")}
print(json.dumps(summary | {"ap": scores, "layers": layers, "points_of_ten_sweeps": merged.nbr_points()}))
