"""The `boxes` label: every actor and stop line near the ego, in the ego's frame."""

import math

import carla
import numpy as np

from collector import lidar
from collector.census import LIGHT, RADIUS_M, Mover, Scene
from collector.encoding import Record

_LINE_EXTENT = (1.5, 1.5, 0.5)  # the size that carla_garage's detector learns for a light or a stop sign
_LIGHT_STATES = ("Red", "Yellow", "Green")
_LONGEST_ROAD_M = 2000


def _motion(mover: Mover) -> Record:
    fields = {"speed": round(mover.velocity.dot(mover.transform.get_forward_vector()), 4)}
    if (control := mover.control) is not None:
        fields.update(brake=round(control.brake, 4), steer=round(control.steer, 4), throttle=round(control.throttle, 4))
    return fields


class Labeller:
    def __init__(self, town: carla.Map) -> None:
        self._town = town
        self._junction_ahead: dict[tuple[int, int], carla.Location | None] = {}

    def label(self, scene: Scene, cloud: lidar.Cloud | None) -> list[Record]:
        """With a `cloud`, each body says how many of its points lie on it."""
        here = scene.ego.transform.location
        movers = [scene.ego, *scene.others]
        boxes = [mover.body.fields | _motion(mover) for mover in movers]
        poses = [mover.transform for mover in movers]
        light_state, light_distance = "None", math.inf
        for signal in scene.signals:
            fields = {"class": signal.kind, "id": signal.id, "extent": _LINE_EXTENT, "affects_ego": signal.affects_ego}
            if signal.kind == LIGHT:
                fields["state"] = str(signal.state)
                if fields["state"] not in _LIGHT_STATES:
                    continue  # carla_garage takes any light that is not green for a red one
            for line in signal.lines:
                if (distance := here.distance(line.transform.location)) < RADIUS_M:
                    boxes.append(fields.copy())
                    poses.append(line.transform)
                    if signal.kind == LIGHT and signal.affects_ego and distance < light_distance:
                        light_state, light_distance = str(signal.state), distance

        matrices = np.array([pose.get_matrix() for pose in poses])
        relative = np.linalg.inv(matrices[0]) @ matrices
        headings = np.arctan2(matrices[:, 1, 0], matrices[:, 0, 0])
        yaws = (headings - headings[0] + math.pi) % math.tau - math.pi
        positions = relative[:, :3, 3]
        columns = (positions.round(4), yaws.round(5), np.linalg.norm(positions, axis=1).round(4), matrices.round(6))
        for box, *values in zip(boxes, *(column.tolist() for column in columns), strict=True):
            box["position"], box["yaw"], box["distance"], box["matrix"] = values
        if cloud is not None:
            for box, mover, to_ego in zip(boxes[1:], scene.others, relative[1:].copy(), strict=False):
                to_ego[:3, 3] += to_ego[:3, :3] @ mover.body.centre
                box["num_points"] = lidar.hits(cloud, to_ego, mover.body.extent)
        return [*boxes, self._ego_info(here, light_state)]

    def _ego_info(self, here: carla.Location, light_state: str) -> Record:
        waypoint = self._town.get_waypoint(here)
        junction = here if waypoint.is_junction else self._next_junction(waypoint)
        return {
            "class": "ego_info",
            "id": -1,  # PlanT's loader reads the id of every entry
            "road_id": waypoint.road_id,
            "lane_id": waypoint.lane_id,
            "is_in_junction": waypoint.is_junction,
            "distance_to_junction": None if junction is None else round(here.distance(junction), 4),
            "traffic_light_state": light_state,
        }

    def _next_junction(self, waypoint: carla.Waypoint) -> carla.Location | None:
        """Where this lane enters a junction, if one comes at or soon after the end of its road."""
        key = waypoint.road_id, waypoint.lane_id
        if key not in self._junction_ahead:
            beyond_m = 0
            for _ in range(_LONGEST_ROAD_M):
                if waypoint.is_junction or beyond_m > RADIUS_M or not (ahead := waypoint.next(1.0)):
                    break
                waypoint = ahead[0]
                beyond_m += waypoint.road_id != key[0]
            self._junction_ahead[key] = waypoint.transform.location if waypoint.is_junction else None
        return self._junction_ahead[key]
