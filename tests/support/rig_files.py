"""Rig files for tests."""

import json
import random

CAMERAS = ("rgb", "depth", "semantics", "instances")


def sensor(name, kind, **fields):
    lens = {"width": 256, "height": 128, "fov": 90} if kind in CAMERAS else {}
    return {"name": name, "type": kind, "x": 0.5, "y": 0, "z": 2} | lens | fields


def text_of(sensors, twin=None, **top):
    def lines(table):
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())

    twin_table = "" if twin is None else f"[twin]\n{lines(twin)}"
    return lines(top) + twin_table + "".join(f"[[sensors]]\n{lines(each)}" for each in sensors)


def random_rig(seed):
    """Every type of sensor, each turned about all three axes. Five seeds in a row have all the rates."""
    rng = random.Random(seed)

    def mount(low_m, high_m, tilt_deg):
        limits = {"x": 1.5, "y": 0.8, "yaw": 180, "pitch": tilt_deg, "roll": rng.choice([tilt_deg, 180])}
        return {key: round(rng.uniform(-limit, limit), 2) for key, limit in limits.items()} | {
            "z": round(rng.uniform(low_m, high_m), 2)
        }

    def lens():
        return {"width": rng.randint(200, 420), "height": rng.randint(200, 320), "fov": rng.randint(60, 130)}

    kinds = [*CAMERAS, *rng.choices(CAMERAS, k=rng.randint(0, 2))]
    sensors = [sensor(f"{kind}-{number}", kind, **mount(2, 3, 12), **lens()) for number, kind in enumerate(kinds)]
    for number, turn in enumerate([{"pitch": 0, "roll": 0}, {}]):
        spin = {"rotation_hz": rng.choice([5, 10, 20]), "channels": rng.choice([16, 32]), "points_per_second": 150_000}
        beams = {"upper_fov": 15, "lower_fov": -25, "drop_off": rng.random() < 0.5}
        sensors.append(sensor(f"lidar{number}", "lidar", **mount(2, 3, 12) | turn, **spin, **beams))
    beams = {"horizontal_fov": 120, "vertical_fov": 20, "points_per_second": 20_000}
    sensors.append(sensor("radar", "radar", **mount(0.5, 1, 5) | {"x": 2.6, "yaw": rng.randint(0, 50)}, **beams))
    sensors += [sensor("imu", "imu", **mount(0, 1, 80)), sensor("gnss", "gnss", **mount(0, 2, 80))]
    twin = {"max_translation": 1.5, "max_rotation": 25, "cameras": ["rgb-0", "depth-1"]}
    return text_of(sensors, twin, rate_hz=(2, 4, 5, 10, 20)[seed % 5])
