"""Turns the message of a lidar or radar into points with named fields."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import recfunctions
from numpy.typing import NDArray

Points = NDArray[Any]

_ROS_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "u1"), 1))
_FOXGLOVE_TYPES = dict(enumerate(("u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"), 1))
_PADDING = ("", "_")


@lru_cache(maxsize=64)
def _layout(fields: tuple[tuple[str, int, str | None, int], ...], step: int) -> tuple[np.dtype[Any], list[str]]:
    usable: dict[str, tuple[Any, int]] = {}
    malformed = []
    for name, offset, kind, count in fields:
        item = kind and np.dtype((kind, (count,)) if count > 1 else kind)
        if isinstance(item, np.dtype) and name not in (*usable, *_PADDING) and offset + item.itemsize <= step:
            usable[name] = item, offset
        elif name not in _PADDING:
            malformed.append(name)
    formats, offsets = zip(*usable.values(), strict=True)
    layout = np.dtype({"names": list(usable), "formats": list(formats), "offsets": list(offsets), "itemsize": step})
    return layout, malformed


def _ros_cloud(message: Any) -> tuple[Points, list[str]]:
    order, step = ">" if message.is_bigendian else "<", message.point_step
    fields = tuple(
        (each.name, each.offset, order + _ROS_TYPES[each.datatype] if each.datatype in _ROS_TYPES else None, each.count)
        for each in message.fields
    )
    if not fields and not len(message.data):  # some radars send this when they see nothing
        return np.empty(0, [(axis, "f4") for axis in "xyz"]), []
    layout, malformed = _layout(fields, step)
    if message.height * message.width * step > len(message.data):
        raise ValueError("too few bytes")
    strides = max(message.row_step, message.width * step), step
    points = np.ndarray((message.height, message.width), layout, message.data, strides=strides)
    return points.ravel(), malformed


def _foxglove_cloud(message: Any) -> tuple[Points, list[str]]:
    fields = tuple((each.name, each.offset, _FOXGLOVE_TYPES.get(each.type), 1) for each in message.fields)
    layout, malformed = _layout(fields, message.point_stride)
    return np.frombuffer(message.data, layout), malformed


def _joined(required: dict[str, Any], optional: dict[str, Any]) -> tuple[Points, list[str]]:
    length = len(required["x"])
    fields = {name: values for name, values in optional.items() if len(values) == length and name not in required}
    points = np.empty(length, [(name, "f4") for name in (*required, *fields)])
    for name, values in (required | fields).items():
        points[name] = values
    return points, [name for name, values in optional.items() if len(values) and name not in fields]


def _sweep(message: Any) -> tuple[Points, list[str]]:
    """`range` is as measured. x and y are NaN where it lies outside the scanner's limits."""
    measured = ranges = np.asarray(message.ranges, np.float64)
    if hasattr(message, "start_angle"):
        angles = np.linspace(message.start_angle, message.end_angle, len(ranges))
    else:
        angles = message.angle_min + message.angle_increment * np.arange(len(ranges))
        ranges = np.where((ranges >= message.range_min) & (ranges <= message.range_max), ranges, np.nan)
    axes = {"x": ranges * np.cos(angles), "y": ranges * np.sin(angles), "z": np.zeros(len(ranges))}
    return _joined(axes, {"intensity": message.intensities, "range": measured})


class PointDecoder:
    """One for each topic, since a Velodyne's decoder learns the model from its first packets."""

    def __init__(self) -> None:
        self._velodyne: Any = None

    def _packets(self, message: Any) -> Points:
        """`time` is in seconds after the header's stamp."""
        import velodyne_decoder as velodyne

        self._velodyne = self._velodyne or velodyne.ScanDecoder(velodyne.Config(timestamp_first_packet=True))
        stamp = message.header.stamp
        times = [each.stamp.sec + each.stamp.nanosec / 1e9 for each in message.packets]
        packets = [velodyne.VelodynePacket(time, each.data) for time, each in zip(times, message.packets, strict=True)]
        first = message.packets[0].stamp
        try:
            points: Points = self._velodyne.decode(velodyne.PacketVector(packets), as_pcl_structs=True)[1]
        except RuntimeError as error:
            raise ValueError("the packets cannot be decoded") from error
        points = recfunctions.repack_fields(points)
        points["time"] += first.sec - stamp.sec + (first.nanosec - stamp.nanosec) / 1e9
        return points

    def points(self, message: Any) -> tuple[Points, list[str]]:
        """Also the names of fields that do not fit what the message says of them."""
        if hasattr(message, "point_step"):
            return _ros_cloud(message)
        if hasattr(message, "point_stride"):
            return _foxglove_cloud(message)
        if hasattr(message, "ranges"):
            return _sweep(message)
        if hasattr(message, "packets"):
            return self._packets(message), []
        axes = {axis: [getattr(point, axis) for point in message.points] for axis in "xyz"}
        return _joined(axes, {channel.name: channel.values for channel in message.channels})
