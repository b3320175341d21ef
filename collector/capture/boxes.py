"""The `boxes` label: every actor and stop line near the ego, and whatever the expert slows for, in the ego's frame."""

import math
from collections.abc import Iterator

import carla
import numpy as np
from msgspec.structs import replace

from collector.capture import lidar
from collector.capture.ego_info import EgoInfoReader
from collector.capture.surroundings import LIGHT, RADIUS_M, SeenActor, Surroundings
from collector.capture.visibility import PlacedBoxes, Visibility
from collector.geometry import point
from routestore.frames.decoding import Cloud
from routestore.frames.labels import BoxLabel, EgoInfo

_LINE_EXTENT = (1.5, 1.5, 0.5)  # the size that carla_garage's detector learns for a light or a stop sign
_LIGHT_STATES = ("Red", "Yellow", "Green")


def _actor(actor: SeenActor) -> tuple[BoxLabel, carla.Transform]:
    box = replace(actor.body.label, speed=round(actor.velocity.dot(actor.transform.get_forward_vector()), 4))
    x, y, z = point(actor.velocity)
    box.velocity = round(x, 4), round(y, 4), round(z, 4)
    if (control := actor.control) is not None:
        box.brake = round(control.brake, 4)
        box.steer = round(control.steer, 4)
        box.throttle = round(control.throttle, 4)
    return box, actor.transform


def _stop_lines(scene: Surroundings) -> Iterator[tuple[BoxLabel, carla.Transform]]:
    here = scene.ego.transform.location
    for signal in scene.signals:
        state = str(signal.state) if signal.kind == LIGHT else None
        if state and state not in _LIGHT_STATES:
            continue  # carla_garage takes any light that is not green for a red one
        for line in signal.lines:
            if signal.is_cause or here.distance(line.transform.location) < RADIUS_M:
                box = BoxLabel(
                    kind=signal.kind,
                    id=signal.id,
                    extent=_LINE_EXTENT,
                    affects_ego=signal.affects_ego,
                    state=state,
                    position=(0.0, 0.0, 0.0),
                    yaw=0.0,
                )
                if state and signal.affects_ego:
                    x, y, z, _ = (np.array(scene.ego.transform.get_inverse_matrix()) @ (*signal.pole, 1)).tolist()
                    box.pole = round(x, 4), round(y, 4), round(z, 4)
                yield box, line.transform


def of(scene: Surroundings, cloud: Cloud | None = None, visibility: Visibility | None = None) -> list[BoxLabel]:
    """With a `cloud`, each actor's box says how many of the points lie on it."""
    placed = [*map(_actor, [scene.ego, *scene.others]), *_stop_lines(scene)]
    boxes = [box for box, _ in placed]
    matrices = np.array([pose.get_matrix() for _, pose in placed])
    world_to_ego = np.linalg.inv(matrices[0])
    relative = world_to_ego @ matrices
    headings = np.arctan2(matrices[:, 1, 0], matrices[:, 0, 0])
    yaws = (headings - headings[0] + math.pi) % math.tau - math.pi
    positions = relative[:, :3, 3]
    columns = (positions.round(4), yaws.round(5), np.linalg.norm(positions, axis=1).round(4), matrices.round(6))
    for box, *values in zip(boxes, *(column.tolist() for column in columns), strict=True):
        box.position, box.yaw, box.distance, box.matrix = values
    actors = 1 + len(scene.others)
    centres = np.array([actor.body.centre for actor in (scene.ego, *scene.others)])
    relative[:actors, :3, 3] += np.einsum("nij,nj->ni", relative[:actors, :3, :3], centres)
    for box, centre in zip(boxes, relative[:, :3, 3].round(4).tolist(), strict=True):
        box.centre = centre
    if cloud is not None:
        for box, to_ego in zip(boxes[1:actors], relative[1:], strict=False):
            box.num_points = lidar.hits(cloud, to_ego, box.extent)
    if visibility and len(boxes) > 1:
        extents = np.array([box.extent for box in boxes])
        solid = PlacedBoxes(
            np.concatenate([relative[1:actors], world_to_ego @ scene.scenery.to_world]),
            np.concatenate([extents[1:actors], scene.scenery.extent]),
        )
        shares = visibility.of(PlacedBoxes(relative[1:], extents[1:]), solid)
        for box, share in zip(boxes[1:], shares.round(2).tolist(), strict=True):
            box.visibility = share
    return boxes


def label(
    scene: Surroundings, cloud: Cloud | None, visibility: Visibility, ego_info: EgoInfoReader
) -> list[BoxLabel | EgoInfo]:
    boxes = of(scene, cloud, visibility)
    return [*boxes, ego_info.describe(boxes)]
