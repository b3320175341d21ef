"""A whole, clean route written without a simulator: a left bend, a wait, and small pictures that move with the car."""

import gzip
import io
import json
import math

import laspy
import numpy as np
import simplejpeg

from routestore import evidence
from routestore.evidence import Header, LaneState, Tick
from routestore.frames import clock
from routestore.records import Drive, RouteRecord, ServerFacts
from routestore.routes import Route
from scoring.results import KINDS

RADIUS_M = 25.0
SPEED = 6.0


def pose_at(along_m):
    """x, y and yaw in radians, on a circle that bends to the left."""
    turned = along_m / RADIUS_M
    return 100 + RADIUS_M * math.sin(turned), 50 - RADIUS_M * (1 - math.cos(turned)), math.remainder(-turned, math.tau)


def picture(along_m, seed=0, brightness=1.0, size=(256, 128)):
    width, height = size
    across, down = np.linspace(0, 9, width)[None, :], np.linspace(0, 1, height)[:, None]
    grey = 60 + 100 * down + 50 * np.sin(across + along_m * 0.37 + seed) + 20 * np.sin(down * 7 + along_m)
    pixels = (brightness * grey[:, :, None] * (1.0, 0.95, 0.9)).clip(0, 255).astype(np.uint8)
    return simplejpeg.encode_jpeg(pixels, 90)


def measurement(along_m, speed, goal_m):
    x, y, yaw = pose_at(along_m)
    cos, sin = math.cos(yaw), math.sin(yaw)

    def ego(other_m):
        px, py, _ = pose_at(other_m)
        return [(px - x) * cos + (py - y) * sin, (py - y) * cos - (px - x) * sin]

    route = [ego(along_m + 2.5 + step) for step in range(20)]
    return {
        "ego_matrix": [[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]],
        "pos_global": [x, y],
        "theta": yaw,
        "speed": speed,
        "target_speed": speed,
        "route": route,
        "route_original": route,
        "target_point": ego(goal_m),
        "target_point_next": ego(goal_m),
        "aim_wp": route[1],
        "command": 4,
        "next_command": 4,
        "augmentation_translation": 0.7,
        "augmentation_rotation": -6.0,
        "steer": -0.14,
        "throttle": 0.5 if speed else 0.0,
        "angle": -0.05,
        "brake": not speed,
        "junction": False,
        "light_hazard": not speed,
        "stop_sign_hazard": False,
    }


def laz(points):
    """Rows of x, y and z."""
    header = laspy.LasHeader(point_format=0)
    header.scales, header.offsets = np.full(3, 0.01), points.min(axis=0) if len(points) else np.zeros(3)
    cloud, file = laspy.LasData(header), io.BytesIO()
    cloud.x, cloud.y, cloud.z = points.T
    cloud.write(file, do_compress=True)
    return file.getvalue()


def sweep(solids=(), seed=0):
    """What a lidar 2.5 m over flat ground sees of upright boxes, each a position, half sizes and a yaw."""
    azimuth = np.linspace(0, math.tau, 360, endpoint=False)[:, None] + np.random.default_rng(seed).uniform(0, 0.02)
    elevation = np.radians(np.linspace(-30, -2, 28))
    beams = np.cos(elevation) * np.exp(1j * azimuth)
    across, down = beams.ravel(), np.broadcast_to(np.sin(elevation), beams.shape).ravel()
    reach_m = -2.5 / down
    for (x, y, z), half, yaw in solids:
        start, along = -complex(x, y) * np.exp(-1j * yaw), across * np.exp(-1j * yaw)
        origin, direction = np.array([start.real, start.imag, 2.5 - z - half[2]]), np.c_[along.real, along.imag, down]
        faces = np.stack([(side * np.array(half) - origin) / direction for side in (-1, 1)])
        enters, leaves = faces.min(axis=0).max(axis=1), faces.max(axis=0).min(axis=1)
        reach_m = np.where((enters > 0) & (enters < leaves), np.minimum(enters, reach_m), reach_m)
    return np.c_[across.real * reach_m, across.imag * reach_m, 2.5 + down * reach_m]


def write_json(path, value):
    path.write_bytes(gzip.compress(json.dumps(value).encode(), mtime=0))


def read_json(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def leaderboard_result(penalty=1.0, route=100.0, status=None, **listed):
    """A record as the leaderboard's evaluator writes it."""
    count = sum(map(len, listed.values()))
    return {
        "index": 0,
        "route_id": "RouteScenario_0_rep0",
        "status": status or ("Completed" if count else "Perfect"),
        "num_infractions": count,
        "infractions": {kind: [] for kind in KINDS} | listed,
        "scores": {"score_route": route, "score_penalty": penalty, "score_composed": route * penalty},
        "meta": {"duration_system": 9.0},
    }


def _speeds(frames, wait_frames, stop_ticks):
    ramp = [SPEED * step / 20 for step in range(20)]
    stop = [SPEED * step / stop_ticks for step in reversed(range(stop_ticks))]
    wait = [*stop, *[0.0] * (5 * wait_frames), *ramp] if wait_frames else []
    return [*ramp, *[SPEED] * 20, *wait, *[SPEED] * (5 * frames)][: 5 * frames]


def _write_frames(folder, along, speeds, seed, brightness):
    for stream in ("measurements", "rgb", "rgb_augmented", "boxes"):
        (folder / stream).mkdir(parents=True)
    car = {"class": "car", "position": [9, 3, 0], "extent": [2, 1, 0.8], "yaw": 0.1, "speed": 3.0, "brake": 0.0}
    for index, (at, speed) in enumerate(zip(along[::5], speeds[::5], strict=True)):
        write_json(folder / f"measurements/{index:04}.json.gz", measurement(at, speed, along[-1]))
        write_json(folder / f"boxes/{index:04}.json.gz", [{"class": "ego_car"}, car])
        (folder / f"rgb/{index:04}.jpg").write_bytes(picture(at, seed, brightness))
        (folder / f"rgb_augmented/{index:04}.jpg").write_bytes(picture(at, seed + 0.5, brightness))


def write_route(
    folder, frames=30, *, ours=True, wait_frames=0, brightness=1.0, seed=0, collisions=(), standin=True, stop_ticks=25
):
    """With `ours`, it has evidence and a record and awaits its verdict. Otherwise it brings another tool's result."""
    speeds = _speeds(frames, wait_frames, stop_ticks)
    along = np.cumsum(np.array(speeds) * clock.TICK_S).tolist()
    _write_frames(folder, along, speeds, seed, brightness)
    if not ours:
        write_json(folder / "results.json.gz", leaderboard_result())
        return folder
    return write_evidence(folder, along, speeds, seed=seed, collisions=collisions, standin=standin)


def write_evidence(folder, along, speeds, *, seed=0, collisions=(), standin=True):
    """And the record. `along` and `speeds` are by tick."""
    path = [(x, y, 0.0, math.degrees(yaw)) for x, y, yaw in map(pose_at, range(int(along[-1]) + 1))]
    log = evidence.EvidenceWriter(folder, Header(path=path, half_length_m=2.45))
    for frame, (at, speed) in enumerate(zip(along, speeds, strict=True)):
        x, y, yaw = pose_at(at)
        velocity, lane = (
            (speed * math.cos(yaw), speed * math.sin(yaw)),
            LaneState((1, -1), False, math.degrees(yaw), -1.75),
        )
        log.add(Tick(frame, frame * clock.TICK_S, (x, y, 0.0), math.degrees(yaw), velocity, 30.0, lane))
    for collision in collisions:
        log.add(collision)
    log.finish(1.0)
    RouteRecord(
        name=folder.name,
        route=Route("Town01", ()),
        attempt=1,
        seed=seed,
        collector="routewarden",
        server=ServerFacts("0.9.16", "0.9.16", standin, ("Town01",)),
        settings={},
        drive=Drive(frames=len(along) // 5),
    ).write(folder)
    return folder


def contents(folder):
    """Every file below a folder, to tell whether anything has changed."""
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
