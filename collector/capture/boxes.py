"""The `boxes` label: every actor and stop line near the ego, in the ego's frame."""

import math
from collections.abc import Iterator

import carla
import numpy as np

from collector.capture import lidar
from collector.capture.ego_info import EgoInfo
from collector.capture.encoding import Record
from collector.capture.surroundings import LIGHT, RADIUS_M, SeenActor, Surroundings

_LINE_EXTENT = (1.5, 1.5, 0.5)  # the size that carla_garage's detector learns for a light or a stop sign
_LIGHT_STATES = ("Red", "Yellow", "Green")


def _mover(mover: SeenActor) -> tuple[Record, carla.Transform]:
    fields = mover.body.fields | {"speed": round(mover.velocity.dot(mover.transform.get_forward_vector()), 4)}
    if (control := mover.control) is not None:
        fields.update(brake=round(control.brake, 4), steer=round(control.steer, 4), throttle=round(control.throttle, 4))
    return fields, mover.transform


def _stop_lines(scene: Surroundings) -> Iterator[tuple[Record, carla.Transform]]:
    here = scene.ego.transform.location
    for signal in scene.signals:
        fields = {"class": signal.kind, "id": signal.id, "extent": _LINE_EXTENT, "affects_ego": signal.affects_ego}
        if signal.kind == LIGHT:
            fields["state"] = str(signal.state)
            if fields["state"] not in _LIGHT_STATES:
                continue  # carla_garage takes any light that is not green for a red one
        for line in signal.lines:
            if here.distance(line.transform.location) < RADIUS_M:
                yield fields.copy(), line.transform


def label(scene: Surroundings, cloud: lidar.Cloud | None, ego_info: EgoInfo) -> list[Record]:
    """With a `cloud`, each body says how many of its points lie on it."""
    boxes, poses = zip(*map(_mover, [scene.ego, *scene.others]), *_stop_lines(scene), strict=True)
    matrices = np.array([pose.get_matrix() for pose in poses])
    relative = np.linalg.inv(matrices[0]) @ matrices
    headings = np.arctan2(matrices[:, 1, 0], matrices[:, 0, 0])
    yaws = (headings - headings[0] + math.pi) % math.tau - math.pi
    positions = relative[:, :3, 3]
    columns = (positions.round(4), yaws.round(5), np.linalg.norm(positions, axis=1).round(4), matrices.round(6))
    for box, *values in zip(boxes, *(column.tolist() for column in columns), strict=True):
        box["position"], box["yaw"], box["distance"], box["matrix"] = values
    if cloud is not None:
        for box, mover, to_ego in zip(boxes[1:], scene.others, relative[1:], strict=False):
            to_ego[:3, 3] += to_ego[:3, :3] @ mover.body.centre
            box["num_points"] = lidar.hits(cloud, to_ego, mover.body.extent)
    lights = [(box["distance"], box["state"]) for box in boxes if box["class"] == LIGHT and box["affects_ego"]]
    return [*boxes, ego_info.at(scene.ego.transform.location, min(lights)[1] if lights else "None")]
