"""A stream's table on the common timeline, each field resampled in the way that suits it."""

from typing import Any

import numpy as np
import pyarrow as pa

from curation.clean.continuity import Times
from curation.clean.pseudonyms import Scrubber
from curation.clean.resample import Sampler, is_angle
from curation.clean.settings import CleanSettings
from curation.clean.streams import Stream, column_name


def sampler_for(stream: Stream, frames: Times, settings: CleanSettings) -> Sampler:
    times, period_ns = stream.times(), stream.timing.period_ns
    if not period_ns and stream.sensor and len(times) > 1:  # an irregular sensor has gaps all the same
        period_ns = int(np.quantile(np.diff(times), 0.9))
    return Sampler(times, frames, period_ns, settings.max_gap_periods)


def table(stream: Stream, sampler: Sampler, frames: Times, settings: CleanSettings, scrub: Scrubber) -> dict[str, Any]:
    """`row` points into the stream's own table, which also has the lists and the text."""
    whole = stream.kind in ("camera", "lidar", "audio")
    picked, valid = (sampler.nearest, sampler.near) if whole else (sampler.previous, sampler.valid)
    rows = pa.array(stream.order[picked], pa.int64(), mask=~valid)
    found = {"time_ns": frames, "valid": valid, "row": rows}
    found["delta_ns"] = pa.array(stream.times()[picked] - frames, mask=~valid)
    public = set(stream.public())
    smooth = not whole and bool(stream.sensor or stream.timing.period_ns)
    scales = {
        "linear_acceleration": settings.normalise.acceleration_mps2,
        "angular_velocity": settings.normalise.angular_rate_rps,
    }
    for column in stream.spool.columns:
        name, parent = column_name(column.name, scrub), column.name.rpartition(".")[0]
        scalar = pa.types.is_primitive(column.type) or not column.owner
        if column.name not in public or not scalar or name in found or parent == "header" or (whole and column.owner):
            continue
        axes = [f"{parent}.{axis}".lstrip(".") for axis in "xyzw"]
        if not (smooth and pa.types.is_floating(column.type)):
            found[name] = stream.spool.array(column.name).take(rows)
        elif column.owner == "geometry_msgs/msg/Quaternion" and public.issuperset(axes):
            rotations = sampler.slerp(map(stream.numbers, axes))
            found |= {
                column_name(axis, scrub): pa.array(part, mask=~valid)
                for axis, part in zip(axes, rotations.T, strict=True)
            }
        else:
            named = stream.channel.topic.rpartition("/")[2] if column.name == "data" else column.name
            values = (sampler.angle if is_angle(named) else sampler.linear)(stream.numbers(column.name))
            found[name] = pa.array(values, mask=~valid)
            if settings.normalise.imu and stream.kind == "imu" and parent in scales:
                found[f"{name}.normalised"] = pa.array((values / scales[parent]).clip(-1, 1), mask=~valid)
    return found
