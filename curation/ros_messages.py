"""Builds ROS messages of a rosbags type store from the few fields that matter."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np


class Messages:
    """Builds ROS 2 messages. A field that is not given is zero or empty."""

    def __init__(self, store: Any) -> None:
        self.store = store
        self._fields = cache(
            lambda name: [(field, node.name, detail) for field, (node, detail) in store.fielddefs[name][1]]
        )

    def _zero(self, node: str, detail: Any) -> Any:
        if node == "NAME":
            return self._fill(detail, {})
        if node == "BASE":
            return {"string": "", "bool": False}.get(detail[0], 0)
        (inner_node, inner), length = detail
        if inner_node.name == "NAME" or inner[0] == "string":
            return []
        return np.zeros(length if node == "ARRAY" else 0, {"byte": "uint8", "char": "uint8"}.get(inner[0], inner[0]))

    def _fill(self, name: str, given: Any) -> Any:
        fields = self._fields(name)
        if isinstance(given, tuple):
            given = dict(zip((each[0] for each in fields), given, strict=False))
        values = dict(given)
        for field, node, detail in fields:
            if field not in given:
                values[field] = self._zero(node, detail)
            elif node == "NAME" and isinstance(given[field], dict | tuple):
                values[field] = self._fill(detail, given[field])
        return self.store.types[name](**values)

    def make(self, kind: str, /, **fields: Any) -> Any:
        """`kind` is such as `sensor_msgs/Imu`. A nested message is a dict, or a tuple in the order of its fields."""
        return self._fill(kind.replace("/", "/msg/"), fields)


def header(time_ns: int, frame: str) -> dict[str, Any]:
    return {"stamp": divmod(time_ns, 10**9), "frame_id": frame}


def cloud(build: Messages, head: dict[str, Any], points: Any, further: Sequence[str] = ("intensity",)) -> Any:
    """`points` are rows of x, y, z and as many of the `further` fields as they have."""
    names = ("x", "y", "z", *further)[: points.shape[1]]
    fields = [
        build.make("sensor_msgs/PointField", name=name, offset=4 * n, datatype=7, count=1)
        for n, name in enumerate(names)
    ]
    data, step = np.ascontiguousarray(points, "<f4").view(np.uint8).ravel(), 4 * len(names)
    shape = {"height": 1, "width": len(points), "point_step": step, "row_step": len(data), "is_dense": True}
    return build.make("sensor_msgs/PointCloud2", header=head, fields=fields, data=data, **shape)
