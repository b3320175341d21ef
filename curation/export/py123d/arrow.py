"""py123d's Arrow files: the columns begin with the stream's key, and the schema holds its metadata as msgpack."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa

VERSION = "0.7.0"  # of py123d, whose files these are
DATASET = "routewarden"
POSE = pa.list_(pa.float64(), 7)
VECTOR = pa.list_(pa.float64(), 3)
_BATCH_ROWS = 16  # of pictures or clouds in memory at a time


def _array(value: object) -> dict[bytes, Any]:
    if not isinstance(value, np.ndarray):
        raise TypeError(f"msgpack cannot hold {type(value)}")
    return {b"__ndarray__": True, b"dtype": value.dtype.str, b"shape": value.shape, b"data": value.tobytes()}


def packed(value: object) -> bytes:
    return bytes(msgpack.packb(value, default=_array))


def _column(values: Sequence[Any], kind: Any) -> Any:
    if kind != pa.binary():
        return pa.array(values, kind)
    # `pa.array` would copy pictures several times, as its buffer grows.
    offsets = pa.array(accumulate(map(len, values), initial=0), pa.int32()).buffers()[1]
    return pa.Array.from_buffers(kind, len(values), [None, offsets, pa.py_buffer(b"".join(values))])


def write(
    path: Path, columns: Mapping[str, Any], metadata: object, rows: Iterable[Sequence[Any]], *, is_large: bool = False
) -> None:
    """`columns` are types by name. Rows that are `is_large` are written a few at a time."""
    schema, remaining = pa.schema(list(columns.items()), {"metadata": packed(metadata)}), iter(rows)
    with pa.OSFile(bytes(path), "wb") as file, pa.ipc.new_file(file, schema) as writer:
        while batch := list(islice(remaining, _BATCH_ROWS if is_large else None)):
            arrays = [_column(values, kind) for values, kind in zip(zip(*batch), columns.values())]  # noqa: B905
            writer.write_batch(pa.record_batch(arrays, schema=schema))


def cloud(columns: Mapping[str, Any]) -> bytes:
    """x, y, z and further arrays, as an Arrow stream."""
    batch, sink = pa.RecordBatch.from_pydict(columns), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())
