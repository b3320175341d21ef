"""A stream's table on the common timeline, each field resampled in the way that suits it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from curation.clean import known_types
from curation.clean.resample import Sampler, Timeline, is_angle
from curation.clean.settings import CleanSettings
from curation.clean.streams import TopicStream
from curation.clean.tables import column_name

_BLOCK_FRAMES = 1024
_CAN_IDS = ("id", "can_id", "arbitration_id")


def period_of(stream: TopicStream) -> int | None:
    """A sensor without a period gets its longer intervals for one, so that its gaps are masked too."""
    if stream.timing.period_ns or not stream.sensor or len(stream.order) < 2:
        return stream.timing.period_ns
    return int(np.quantile(np.diff(stream.times()), 0.9))


def _scalars(stream: TopicStream) -> dict[str, Any]:
    """Types by name."""
    columns = (each for each in stream.public() if each.name.rpartition(".")[0] != "header")
    return {each.name: each.type for each in columns if pa.types.is_primitive(each.type)}


def _by_source(stream: TopicStream, sources: Any, timeline: Timeline) -> Iterator[dict[str, Any]]:
    """A row for each frame and each source that has sent since the frame before, with its last message."""
    times, frames = stream.times(), timeline.frames
    columns = {column_name(stream, name): stream.published(name) for name in _scalars(stream)}
    edges = np.append(0, np.searchsorted(times, frames, "right"))
    edges[-1] = np.searchsorted(times, frames[-1] + timeline.period_ns)
    for first in range(0, len(frames), _BLOCK_FRAMES):
        block = edges[first : first + _BLOCK_FRAMES + 1]
        frame = first + np.repeat(np.arange(len(block) - 1), np.diff(block))
        places = np.arange(block[0], block[-1])
        source = sources[stream.order[places]]
        order = np.lexsort((source, frame))
        last = np.ones(len(order), bool)
        last[:-1] = (np.diff(frame[order]) != 0) | (np.diff(source[order]) != 0)
        places, at = places[order[last]], frames[frame[order[last]]]
        rows = stream.order[places].astype(np.int64)
        found = {"time_ns": at, "valid": np.ones(len(rows), bool), "row": rows, "delta_ns": times[places] - at}
        yield found | {name: values.take(rows) for name, values in columns.items()}


def valid(stream: TopicStream, sampler: Sampler) -> Any:
    return sampler.near if _takes_nearest(stream) else sampler.valid


def _takes_nearest(stream: TopicStream) -> bool:
    return stream.kind in ("camera", "lidar", "radar", "audio")


def _resampled(stream: TopicStream, sampler: Sampler, timeline: Timeline, settings: CleanSettings) -> dict[str, Any]:
    picked, absent = sampler.nearest if _takes_nearest(stream) else sampler.previous, ~valid(stream, sampler)
    rows = pa.array(stream.order[picked], pa.int64(), mask=absent)
    found = {"time_ns": timeline.frames, "valid": ~absent, "row": rows}
    found["delta_ns"] = pa.array(stream.times()[picked] - timeline.frames, mask=absent)
    if _takes_nearest(stream):
        return found | {name: values.take(rows) for name, values in stream.computed.items()}
    scalars, smooth = _scalars(stream), bool(stream.sensor or stream.timing.period_ns)
    scales = {
        "linear_acceleration": settings.normalise.acceleration_mps2,
        "angular_velocity": settings.normalise.angular_rate_rps,
    }
    for field, kind in scalars.items():
        name, parent = column_name(stream, field), field.rpartition(".")[0]
        axes = [f"{parent}.{axis}".lstrip(".") for axis in "xyzw"]
        if name in found:
            continue
        if not (smooth and pa.types.is_floating(kind)):
            found[name] = stream.published(field).take(rows)
        elif field in axes and scalars.keys() >= set(axes):
            rotations = sampler.slerp(map(stream.numbers, axes))
            for axis, part in zip(axes, rotations.T, strict=True):
                found[column_name(stream, axis)] = pa.array(part, mask=absent)
        else:
            named = stream.channel.topic.rpartition("/")[2] if field == "data" else field
            values = (sampler.angle if is_angle(named) else sampler.linear)(stream.numbers(field))
            found[name] = pa.array(values, mask=absent)
            if settings.normalise.imu and stream.kind == "imu" and parent in scales:
                found[f"{name}.normalised"] = pa.array((values / scales[parent]).clip(-1, 1), mask=absent)
    return found


def table(
    stream: TopicStream, sampler: Sampler, timeline: Timeline, settings: CleanSettings
) -> Iterator[dict[str, Any]]:
    """Groups of rows. `row` points into the stream's own table, which also has the lists and the text."""
    ids = [name for name in _CAN_IDS if name in _scalars(stream)]
    if known_types.is_can(stream.channel) and ids:
        return _by_source(stream, stream.spool.array(ids[0]).to_numpy(), timeline)
    if stream.sources is not None:
        return _by_source(stream, stream.sources[stream.readable], timeline)
    return iter([_resampled(stream, sampler, timeline, settings)])
