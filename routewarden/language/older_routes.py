"""Routes of version 0.2.0 lack the lane fields. The collector's own code adds them here, from the town's map."""

from functools import lru_cache
from pathlib import Path

import carla

from collector.capture.car_lanes import pose_of
from collector.capture.colour_names import colour_name
from collector.capture.ego_info import EgoInfoReader
from routestore import opendrive
from routestore.errors import InputError
from routewarden.language.scenario_names import NotLabelledError
from routewarden.language.translation import Frame

_MIN_AGREEMENT = 0.9  # of the frames. Where lanes overlap, rounding can decide which is the nearest.


@lru_cache(1)  # routes come in the order of their towns, and a large map takes a gigabyte
def _open(path: Path) -> carla.Map:
    try:
        return carla.Map(opendrive.town_name(path), opendrive.read(path))
    except (ValueError, RuntimeError, IndexError, OverflowError) as error:
        raise InputError(f"{path} cannot be read as OpenDRIVE: {error}. Give --maps the server's own file.") from error


def with_lane_fields(frames: list[Frame], town: str, map_file: Path | None) -> list[Frame]:
    if map_file is None:
        raise NotLabelledError(f"It is of version 0.2.0, and needs its map. Give --maps a folder with {town}.xodr")
    town_map = _open(map_file)
    lanes = [town_map.get_waypoint(pose_of(frame.boxes[0])[0]) for frame in frames]
    agreeing = sum(
        lane is not None and (lane.road_id, lane.lane_id) == (frame.road.road_id, frame.road.lane_id)
        for lane, frame in zip(lanes, frames, strict=True)
    )
    if agreeing < _MIN_AGREEMENT * len(frames):
        raise NotLabelledError(f"It was not driven on the roads of {map_file}. Give --maps the server's own file")
    for box in (box for frame in frames for box in frame.boxes if box.color_rgb):
        box.color_name = colour_name(box.color_rgb or ())
    reader = EgoInfoReader(town_map)
    return [frame._replace(road=reader.describe(frame.boxes)) for frame in frames]
