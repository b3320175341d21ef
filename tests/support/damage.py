"""Ways to damage a clean route, each with the kinds of finding that may name it."""

import math
import shutil

import numpy as np
import simplejpeg
from support.synthetic import laz, read_json, sweep, write_json

DAMAGES = {}


def damage(*kinds):
    def register(function):
        DAMAGES[function.__name__] = function, set(kinds)
        return function

    return register


def _files(route, stream):
    return sorted((route / stream).iterdir())


def _camera(route, rng):
    return _files(route, rng.choice(["rgb", "rgb_augmented"]))


def _any_frame_file(route, rng):
    return rng.choice(_files(route, rng.choice(sorted(path.name for path in route.iterdir() if path.is_dir()))))


def _edit(path, change):
    value = read_json(path)
    change(value)
    write_json(path, value)


def _edit_one(route, rng, change):
    _edit(rng.choice(_files(route, "measurements")), change)


def _edit_all(route, change):
    for path in _files(route, "measurements"):
        _edit(path, change)


def _pixels(path):
    return simplejpeg.decode_jpeg(path.read_bytes())


def _paint(path, pixels):
    path.write_bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels.clip(0, 255), np.uint8), 90))


def _fast_frames(route):
    speeds = [read_json(path)["speed"] for path in _files(route, "measurements")]
    return [index for index in range(11, len(speeds) - 2) if min(speeds[index - 1 : index + 3]) > 4]


def _renumber(route, keep):
    for stream in [path for path in route.iterdir() if path.is_dir()]:
        files = sorted(stream.iterdir())
        kept = [files[index].read_bytes() for index in keep]
        for path in files:
            path.unlink()
        for path, data in zip(files, kept, strict=False):
            path.write_bytes(data)


@damage("undecodable")
def empty_file(route, rng):
    _any_frame_file(route, rng).write_bytes(b"")


@damage("undecodable")
def cut_file(route, rng):
    path = _any_frame_file(route, rng)
    path.write_bytes(path.read_bytes()[: rng.randrange(1, path.stat().st_size - 16)])


@damage("undecodable")
def jpeg_with_a_hole(route, rng):
    path = rng.choice(_camera(route, rng))
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + data[-2:])


@damage("undecodable")
def zeroed_file(route, rng):
    path = _any_frame_file(route, rng)
    path.write_bytes(bytes(path.stat().st_size))


@damage("undecodable")
def flipped_bit_in_gzip(route, rng):
    path = rng.choice(_files(route, "measurements"))
    data = bytearray(path.read_bytes())
    data[rng.randrange(len(data) // 2, len(data) - 10)] ^= 1 << rng.randrange(8)
    path.write_bytes(data)


@damage("missing_frame")
def deleted_file(route, rng):
    _any_frame_file(route, rng).unlink()


@damage("missing_stream")
def deleted_stream(route, rng):
    shutil.rmtree(route / rng.choice(["rgb", "rgb_augmented", "measurements"]))


@damage("stray_file")
def stray_file(route, rng):
    (_any_frame_file(route, rng).parent / rng.choice([".DS_Store", "0003.jpg.tmp", "Thumbs.db"])).write_text("x")


@damage("missing_frame")
def stray_folder(route, rng):
    (route / "debug").mkdir()


@damage("jump")
def frame_dropped_and_renumbered(route, rng):
    dropped = rng.choice(_fast_frames(route))
    _renumber(route, [index for index in range(len(_files(route, "rgb"))) if index != dropped])


@damage("jump", "heading")
def frames_swapped(route, rng):
    order, index = list(range(len(_files(route, "rgb")))), rng.choice(_fast_frames(route))
    order[index], order[index + 1] = order[index + 1], order[index]
    _renumber(route, order)


@damage("cadence", "too_short")
def saved_at_half_rate(route, rng):
    _renumber(route, range(0, len(_files(route, "rgb")), 2))


@damage("too_short")
def too_short(route, rng):
    _renumber(route, range(rng.randrange(1, 24)))


@damage("black_frames")
def black_picture(route, rng):
    path = rng.choice(_camera(route, rng))
    _paint(path, _pixels(path) * 0 + rng.randrange(4))


@damage("white_frames")
def burnt_out_picture(route, rng):
    path = rng.choice(_camera(route, rng))
    pixels = _pixels(path)
    pixels[: -len(pixels) // 16] = 255
    _paint(path, pixels)


@damage("blank_frames")
def grey_picture(route, rng):
    path = rng.choice(_camera(route, rng))
    _paint(path, _pixels(path) * 0 + rng.randrange(40, 200))


@damage("noise_frames")
def noise_picture(route, rng):
    path = rng.choice(_camera(route, rng))
    _paint(path, np.random.default_rng(rng.randrange(99)).integers(0, 256, _pixels(path).shape))


@damage("frozen_frames")
def repeated_picture(route, rng):
    files, index = _camera(route, rng), rng.choice(_fast_frames(route))
    shutil.copyfile(files[index], files[index + 1])


@damage("frozen_frames")
def frozen_camera_with_grain(route, rng):
    files, grain = _camera(route, rng), np.random.default_rng(rng.randrange(99))
    still = _pixels(files[5])
    for path in files[5:]:
        _paint(path, still + grain.integers(-1, 2, still.shape))


@damage("picture_size")
def picture_of_another_size(route, rng):
    path = rng.choice(_camera(route, rng))
    _paint(path, _pixels(path)[::2, ::2])


@damage("unshifted_camera")
def shifted_camera_is_a_copy(route, rng):
    shutil.copytree(route / "rgb", route / "rgb_augmented", dirs_exist_ok=True)


@damage("bad_field")
def missing_field(route, rng):
    _edit_one(route, rng, lambda frame: frame.pop(rng.choice(["ego_matrix", "route", "command", "aim_wp", "brake"])))


@damage("undecodable")
def not_a_number(route, rng):
    _edit_one(route, rng, lambda frame: frame.update({rng.choice(["speed", "steer", "theta"]): math.nan}))


@damage("bad_field")
def impossible_value(route, rng):
    values = [("command", -1), ("steer", 35.0), ("theta", 90.0), ("route", []), ("route", [[1, 2, 3]] * 5)]
    _edit_one(route, rng, lambda frame: frame.update([rng.choice(values)]))


@damage("bad_field")
def box_without_extent(route, rng):
    _edit(rng.choice(_files(route, "boxes")), lambda boxes: boxes.append({"class": "walker", "position": [1, 2, 0]}))


@damage("impossible_box")
def box_that_nothing_could_have(route, rng):
    extent = rng.choice([[0, 0, 0], [0.8, 0, 0.6], [0.8, 0.4, 0.001], [1.1, 0.4, 250], [-2, 1, 0.8]])
    bicycle = {"class": "car", "position": [30, 4, 0], "extent": extent, "yaw": 0, "speed": 0, "brake": 0}
    _edit(rng.choice(_files(route, "boxes")), lambda boxes: boxes.append(bicycle))


@damage("misplaced_lidar")
def cloud_from_a_moved_origin(route, rng):
    (route / "lidar").mkdir(exist_ok=True)
    offset = [rng.choice([-4000, 30, 2000]), rng.choice([0, 2000]), 0]
    for index in range(len(_files(route, "rgb"))):
        (route / f"lidar/{index:04}.laz").write_bytes(laz(sweep(seed=index)[::50] + offset))


def label_stop_sign(route, frame, *, z, aside_m=0.0, **fields):
    """Adds a sign to every frame's boxes, with its trigger where the car is on that frame."""
    matrices = [np.array(read_json(path)["ego_matrix"]) for path in _files(route, "measurements")]
    place = matrices[frame] @ [0, aside_m, z, 1]
    sign = {"class": "stop_sign", "id": 99_999, "extent": [1.5, 1.5, 0.5], "yaw": 1.57, "affects_ego": False} | fields
    for path, matrix in zip(_files(route, "boxes"), matrices, strict=True):
        write_json(path, [*read_json(path), sign | {"position": np.linalg.solve(matrix, place)[:3].tolist()}])


@damage("stop_infraction")
def stop_sign_driven_through(route, rng):
    frames = [read_json(path) for path in _files(route, "measurements")]
    slow = np.array([frame["pos_global"] for frame in frames if frame["speed"] < 2])
    clear = [index for index in _fast_frames(route) if np.hypot(*(slow - frames[index]["pos_global"]).T).min() > 14]
    label_stop_sign(
        route, rng.choice([i for i in clear if not frames[i].get("changed_route")]), z=rng.choice([-4.5, 1])
    )


@damage("pose_mismatch")
def matrix_elsewhere(route, rng):
    _edit_one(route, rng, lambda frame: frame["ego_matrix"][0].__setitem__(3, frame["pos_global"][0] + 3))


@damage("pose_mismatch", "heading")
def compass_for_yaw(route, rng):
    _edit_all(route, lambda frame: frame.update(theta=math.remainder(frame["theta"] + math.pi / 2, math.tau)))


@damage("cadence")
def speed_in_kmh(route, rng):
    _edit_all(route, lambda frame: frame.update(speed=frame["speed"] * 3.6))


@damage("never_moves")
def speed_stuck_at_zero(route, rng):
    _edit_all(route, lambda frame: frame.update(speed=0.0))


@damage("route_label")
def route_with_axes_swapped(route, rng):
    _edit_all(route, lambda frame: frame.update(route=[point[::-1] for point in frame["route"]]))


@damage("target_point")
def target_that_never_nears(route, rng):
    _edit_all(route, lambda frame: frame.update(target_point=[30.0, 0.0]))


@damage("pedals")
def braking_all_the_way(route, rng):
    _edit_all(route, lambda frame: frame.update(target_speed=0.0, brake=True, throttle=0.0))


@damage("route_label")
def label_that_points_backwards(route, rng):
    change = rng.choice([{"aim_wp": [-3.0, 0.0]}, {"route_original": [[-2.5, 0.0], [-3.5, 0.0]]}])
    _edit_all(route, lambda frame: frame.update(change))


@damage("picture_size")
def square_pictures(route, rng):
    for path in route.glob("rgb*/*.jpg"):
        pixels = _pixels(path)
        _paint(path, pixels[:, : len(pixels)])


@damage("falling")
def car_in_the_air(route, rng):
    path = rng.choice(_files(route, "measurements")[12:])
    _edit(path, lambda frame: frame["ego_matrix"][2].__setitem__(3, frame["ego_matrix"][2][3] + 6))


@damage("unscored")
def result_deleted(route, rng):
    (route / "results.json.gz").unlink()


@damage("unscored")
def result_cut(route, rng):
    path = route / "results.json.gz"
    path.write_bytes(path.read_bytes()[: rng.randrange(60)])


@damage("unscored")
def placeholder_result(route, rng):
    write_json(route / "results.json.gz", rng.choice([{}, {"scores": {"score_composed": 100.0, "score_route": 100.0}}]))


@damage("unscored")
def score_not_a_number(route, rng):
    _edit(route / "results.json.gz", lambda result: result["scores"].update(score_composed=math.nan))


@damage("unscored")
def penalty_with_nothing_listed(route, rng):
    _edit(route / "results.json.gz", lambda result: result["scores"].update(score_composed=10.0, score_penalty=0.1))


@damage("collisions_vehicle")
def collision_under_a_perfect_score(route, rng):
    def hit(result):
        result["infractions"]["collisions_vehicle"].append("Agent collided")
        result["num_infractions"] += 1

    _edit(route / "results.json.gz", hit)


@damage("unfinished")
def crashed_run(route, rng):
    _edit(route / "results.json.gz", lambda result: result.update(status="Failed - Simulation crashed"))


@damage("misplaced")
def name_that_loaders_refuse(route, rng):
    route.rename(route.with_name(rng.choice(["route_7", "Town01_7", "Town01_Rep0_rgb", "Town01_Rep0_café"])))


@damage("misplaced")
def one_folder_too_high(route, rng):
    route.rename(route.parent.with_name(route.name))
