"""Where a car must stop for each traffic light and stop sign of a town, placed as the leaderboard places it.

The labels, the expert and the score all take their stop lines from here.
"""

import math
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import carla
import numpy as np

from collector.geometry import facing, flat, point
from routestore.evidence import LaneId, Light, Pose, StopLine, StopSign
from scoring.rules import LIGHT_REACH_M, MAX_DEVIATION_M
from scoring.stop_signs import trigger_height

_STEP_M = 0.5
_MAX_STEPS_TO_JUNCTION = 400  # a light on a ring road never meets a junction
_TRIGGER_SHARE = 0.9  # the leaderboard looks for lanes in this share of a trigger volume's width


class StopArea(NamedTuple):
    """Where a label draws a light or a stop sign."""

    transform: carla.Transform
    width_m: float


def lane_id(waypoint: carla.Waypoint) -> LaneId:
    return waypoint.road_id, waypoint.lane_id


def _before_junction(waypoint: carla.Waypoint) -> carla.Waypoint:
    for _ in range(_MAX_STEPS_TO_JUNCTION):
        if waypoint.is_junction or not (ahead := waypoint.next(_STEP_M)) or ahead[0].is_junction:
            break
        waypoint = ahead[0]
    return waypoint


def stop_line(waypoint: carla.Waypoint) -> StopLine:
    pose = waypoint.transform
    return StopLine(lane_id(waypoint), pose.location.x, pose.location.y, pose.rotation.yaw, waypoint.lane_width)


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


class TownSignal:
    """A traffic light or a stop sign. Its stop lines are worked out when they are first needed."""

    def __init__(self, actor: carla.TrafficSign, carla_map: carla.Map) -> None:
        self.actor = actor
        self.is_light = "traffic_light" in actor.type_id
        self._map = carla_map
        self._pose, volume = actor.get_transform(), actor.trigger_volume
        self._half_size_m = volume.extent.x, volume.extent.y
        self.trigger = point(_trigger(actor) if self.is_light else trigger_on_road(actor, carla_map))

    @cached_property
    def _lane_ends(self) -> list[carla.Waypoint]:
        """For each lane that a light's trigger volume touches, the last waypoint before a junction."""
        x, y, z = self.trigger
        yaw = math.radians(self._pose.rotation.yaw)
        reach_m = _TRIGGER_SHARE * self._half_size_m[0]
        across = (
            self._map.get_waypoint(carla.Location(x + step * math.cos(yaw), y + step * math.sin(yaw), z))
            for step in np.arange(-reach_m, reach_m).tolist()
        )
        return [_before_junction(next(same_lane)) for _, same_lane in groupby(across, lane_id)]

    @cached_property
    def stop_waypoints(self) -> list[carla.Waypoint]:
        """A light's stop lines, without those that are too far from its trigger volume for the score to enforce.

        Such a line arises where the volume also touches a lane that leads away, to another junction.
        """
        near = []
        for waypoint in self._lane_ends:
            pose = waypoint.transform
            offset = (flat(pose.location) - complex(*self.trigger[:2])) / facing(pose.rotation)
            if abs(offset.real) <= LIGHT_REACH_M and abs(offset.imag) <= LIGHT_REACH_M + waypoint.lane_width:
                near.append(waypoint)
        return near

    @cached_property
    def stop_areas(self) -> list[StopArea]:
        """One for each stop line of a light, or one for the trigger volume of a stop sign."""
        if self.is_light:
            return [StopArea(waypoint.transform, waypoint.lane_width) for waypoint in self.stop_waypoints]
        pose = carla.Transform(carla.Location(*self.trigger), self._pose.rotation)
        return [StopArea(pose, 2 * max(self._half_size_m))]

    def as_light(self) -> Light:
        return Light(self.actor.id, point(self._pose.location), self.trigger, tuple(map(stop_line, self._lane_ends)))

    def as_stop_sign(self) -> StopSign:
        return StopSign(self.actor.id, point(self._pose.location), self.trigger, self._half_size_m)


class TownSignals:
    """The traffic lights and stop signs of one episode."""

    def __init__(self, world: carla.World, carla_map: carla.Map) -> None:
        self._world, self._map = world, carla_map
        self._by_id: dict[int, TownSignal] = {}

    def of(self, actor: carla.TrafficSign) -> TownSignal:
        if actor.id not in self._by_id:
            self._by_id[actor.id] = TownSignal(actor, self._map)
        return self._by_id[actor.id]

    def along(self, path: list[Pose]) -> list[TownSignal]:
        """Those that the ego can reach without being stopped for leaving the route."""
        actors = self._world.get_actors()
        signals = map(self.of, (*actors.filter("*traffic_light*"), *actors.filter("*traffic.stop*")))
        route = np.array([complex(x, y) for x, y, _, _ in path])
        reach_m = MAX_DEVIATION_M + LIGHT_REACH_M
        return [signal for signal in signals if np.abs(route - complex(*signal.trigger[:2])).min() <= reach_m]
