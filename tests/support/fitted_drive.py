"""Writes a drive that follows a route file, with the pictures of a ready route: fitted_drive.py READY ROUTE_FILE OUT

It has 30 frames for a route of up to 400 m, at whatever speed that takes. It needs only the standard library.
"""

import bisect
import cmath
import gzip
import itertools
import json
import os
import re
import sys

FRAMES = 30
MAX_STEP_M = 14


def _read(path):
    with open(path, "rb") as file:
        return file.read()


def _write(path, data):
    with open(path, "wb") as file:
        file.write(data)


def _spaced(points, count):
    """`count` points at equal distances along a line."""
    along = [0, *itertools.accumulate(abs(b - a) for a, b in itertools.pairwise(points))]
    found = []
    for index in range(count):
        at = along[-1] * index / (count - 1)
        leg = min(bisect.bisect_right(along, at), len(points) - 1)
        share = (at - along[leg - 1]) / (along[leg] - along[leg - 1] or 1)
        found.append(points[leg - 1] + share * (points[leg] - points[leg - 1]))
    return found


def _measurement(path, index):
    here, leg = path[index], min(index, len(path) - 2)
    step = path[leg + 1] - path[leg]
    facing, speed = step / abs(step), 4 * abs(step)

    def ego(point):
        seen = (point - here) / facing
        return [seen.real, seen.imag]

    route = [ego(point) for point in (here + step / 2, here + step, *path[index + 2 : index + 11])]
    cos, sin = facing.real, facing.imag
    turn = cmath.phase((path[leg + 2] - path[leg + 1]) / step) if leg + 2 < len(path) else 0.0
    return {
        "ego_matrix": [[cos, -sin, 0, here.real], [sin, cos, 0, here.imag], [0, 0, 1, 0], [0, 0, 0, 1]],
        "pos_global": [here.real, here.imag],
        "theta": cmath.phase(facing),
        "speed": speed,
        "target_speed": speed,
        "route": route,
        "route_original": route,
        "target_point": ego(path[-1]),
        "target_point_next": ego(path[-1]),
        "aim_wp": route[1],
        "steer": turn / 4,
        "throttle": 0.5,
        "brake": False,
        "light_hazard": False,
    }


def write(ready, route_file, out):
    pairs = re.findall(r'<position x="([^"]+)" y="([^"]+)"', _read(route_file).decode())
    path = [complex(float(x), float(y)) for x, y in pairs]
    length_m = sum(abs(b - a) for a, b in itertools.pairwise(path))
    frames = max(FRAMES, int(length_m / MAX_STEP_M) + 2)
    for _ in range(3):  # each pass evens out the steps that cut a corner
        path = _spaced(path, frames)
    for stream in ("measurements", "boxes", "rgb", "rgb_augmented"):
        os.makedirs(f"{out}/{stream}")
    first = json.loads(gzip.decompress(_read(f"{ready}/measurements/0000.json.gz")))
    for index in range(frames):
        labels = json.dumps(first | _measurement(path, index)).encode()
        _write(f"{out}/measurements/{index:04}.json.gz", gzip.compress(labels, 1, mtime=0))
        _write(f"{out}/boxes/{index:04}.json.gz", _read(f"{ready}/boxes/{index % FRAMES:04}.json.gz"))
        for stream in ("rgb", "rgb_augmented"):
            picture = _read(f"{ready}/{stream}/{index % FRAMES:04}.jpg")
            comment = b"\xff\xfe\x00\x06%04d" % index  # so that no file repeats an earlier one
            _write(f"{out}/{stream}/{index:04}.jpg", picture[:2] + comment + picture[2:])
    result = json.loads(gzip.decompress(_read(f"{ready}/results.json.gz")))
    result["meta"] = {"route_length": length_m, "duration_game": frames / 4, "duration_system": 1.0}
    _write(f"{out}/results.json.gz", gzip.compress(json.dumps(result).encode(), mtime=0))


if __name__ == "__main__":
    write(*sys.argv[1:])
