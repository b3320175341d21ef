"""The traffic lights and stop signs along a route, placed as the leaderboard places them."""

import math
from functools import cached_property
from itertools import groupby

import carla
import numpy as np

from routestore.evidence import LaneId, Light, Pose, StopLine, StopSign
from routestore.routes import Point
from scoring.rules import LIGHT_REACH_M, MAX_DEVIATION_M
from scoring.stop_signs import trigger_height

_MAX_STEPS_TO_JUNCTION = 400  # of 0.5 m; a light on a ring road never meets one


def point(location: carla.Vector3D) -> Point:
    return location.x, location.y, location.z


def lane_id(waypoint: carla.Waypoint) -> LaneId:
    return waypoint.road_id, waypoint.lane_id


def _stop_line(waypoint: carla.Waypoint) -> StopLine:
    for _ in range(_MAX_STEPS_TO_JUNCTION):
        if waypoint.is_junction or not (ahead := waypoint.next(0.5)) or ahead[0].is_junction:
            break
        waypoint = ahead[0]
    at = waypoint.transform
    return StopLine(lane_id(waypoint), at.location.x, at.location.y, at.rotation.yaw, waypoint.lane_width)


def _trigger(actor: carla.TrafficSign) -> carla.Location:
    # `transform` changes its argument, so it gets a copy.
    return carla.Location(actor.get_transform().transform(carla.Location(*point(actor.trigger_volume.location))))


def trigger_on_road(sign: carla.TrafficSign, carla_map: carla.Map) -> carla.Location:
    """The middle of a stop sign's trigger volume, in the world, brought to its road if it lies under or over it.

    CARLA 0.9.16 has these volumes under the ground in Town12, Town13 and Town15. The sign itself stands where it
    should, so its height tells which road is meant where one passes over another.
    """
    trigger = _trigger(sign)
    road = carla_map.get_waypoint(carla.Location(trigger.x, trigger.y, sign.get_transform().location.z))
    if road is not None:
        trigger.z = trigger_height(trigger.z, road.transform.location.z)
    return trigger


class Signal:
    """A light or a stop sign. Its stop lines are worked out when a route first comes near."""

    def __init__(self, actor: carla.Actor, carla_map: carla.Map) -> None:
        self.actor = actor
        self.is_light = "traffic_light" in actor.type_id
        self._map = carla_map
        placed, volume = actor.get_transform(), actor.trigger_volume
        self._position = point(placed.location)
        self._yaw = math.radians(placed.rotation.yaw)
        self._half_size_m = volume.extent.x, volume.extent.y
        self.trigger = point(_trigger(actor) if self.is_light else trigger_on_road(actor, carla_map))

    @cached_property
    def light(self) -> Light:
        (x, y, z), reach_m = self.trigger, 0.9 * self._half_size_m[0]
        across = (
            self._map.get_waypoint(carla.Location(x + step * math.cos(self._yaw), y + step * math.sin(self._yaw), z))
            for step in np.arange(-reach_m, reach_m).tolist()
        )
        lines = tuple(_stop_line(next(same_lane)) for _, same_lane in groupby(across, lane_id))
        return Light(self.actor.id, self._position, self.trigger, lines)

    @property
    def stop_sign(self) -> StopSign:
        return StopSign(self.actor.id, self._position, self.trigger, self._half_size_m)


_known: dict[tuple[int, int], Signal] = {}  # by episode and actor, for the episode last seen


def along(world: carla.World, carla_map: carla.Map, path: list[Pose]) -> list[Signal]:
    """Those that the ego can reach without being stopped for leaving the route."""
    actors, episode = world.get_actors(), world.id
    current = {
        (episode, actor.id): _known.get((episode, actor.id)) or Signal(actor, carla_map)
        for pattern in ("*traffic_light*", "*traffic.stop*")
        for actor in actors.filter(pattern)
    }
    _known.clear()
    _known.update(current)
    route = np.array([complex(x, y) for x, y, _, _ in path])
    reach_m = MAX_DEVIATION_M + LIGHT_REACH_M
    return [each for each in current.values() if np.abs(route - complex(*each.trigger[:2])).min() <= reach_m]
