"""Which box sizes are possible. A server reports impossible ones for dormant actors, and some for two-wheelers."""

from collections.abc import Sequence

from routestore.frames.labels import BoxLabel

# Half sizes in metres: the minimum and maximum of length, width and height. CARLA's vehicles reach from a bicycle of
# 0.75 x 0.18 x 0.5 to a bus of 5.1 x 2 x 2.1, and the rest is room for users' own.
_VEHICLE = ((0.2, 15.0), (0.05, 4.0), (0.2, 4.0))
_WALKER = ((0.05, 2.0), (0.05, 2.0), (0.2, 2.0))
_ANY_SHAPE = ((0.0, 50.0),) * 3  # debris and posters are flat, and so are some trigger volumes
_LIMITS = {
    "car": _VEHICLE,
    "ego_car": _VEHICLE,
    "walker": _WALKER,
    "static": _ANY_SHAPE,
    "traffic_light": _ANY_SHAPE,
    "stop_sign": _ANY_SHAPE,
}
_ANY_MESH = "static.prop.mesh"  # it can hold a building, or nothing


def is_possible(kind: str, extent: Sequence[float]) -> bool:
    """`kind` is a class of `boxes`, and `extent` holds half sizes."""
    return any(extent) and all(low <= half <= high for half, (low, high) in zip(extent, _LIMITS[kind], strict=True))


def fault(box: BoxLabel) -> str | None:
    """Classes that only other tools' language labels read, such as `landmark`, may have any size."""
    if box.kind not in _LIMITS or box.type_id == _ANY_MESH or is_possible(box.kind, box.extent):
        return None
    size = " x ".join(f"{2 * half:.4g}" for half in box.extent)
    return f"{box.type_id or 'a box of class ' + box.kind} measures {size} m"
