"""Writes a stream's table. All text passes through here, and is changed as its policy says."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute  # loaded on first use otherwise, by each worker anew
import pyarrow.parquet as pq

from curation.clean import clocks
from curation.clean.columns import KEY_END, Column
from curation.clean.privacy import allow_list, ouster
from curation.clean.streams import TopicStream

_GROUP_BYTES = 8 << 20
_GROUP_ROWS = 1 << 18
_OWN_COLUMNS = ("time_ns", "arrival_ns", "duplicate", "out_of_order", "valid", "row", "delta_ns")


def column_name(stream: TopicStream, field: str) -> str:
    return f"message.{field}" if field in _OWN_COLUMNS else stream.policy.field_name(field)


def write_parquet(path: Path, groups: Iterable[dict[str, Any]]) -> None:
    """Each group has the same columns, and there is at least one."""
    path.parent.mkdir(exist_ok=True)
    tables = map(pa.table, groups)
    first = next(tables)
    with pq.ParquetWriter(path, first.schema, compression="zstd", use_dictionary=False) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _each_text(values: Any, change: Callable[[str], str | None]) -> Any:
    if pa.types.is_list(values.type):
        return pa.ListArray.from_arrays(values.offsets, _each_text(values.values, change))
    coded = values.dictionary_encode()
    return pa.array(map(change, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def _treated(stream: TopicStream, column: Column, values: Any) -> Any:
    field = re.sub(r"(^|\.)(data|text)$", "", column.name).rpartition(".")[2] or stream.channel.topic.rpartition("/")[2]

    def text(stored: str) -> str:
        key, _, value = stored.rpartition(KEY_END)
        return stream.policy.pseudonyms.text(value, key or field)

    def name(stored: str) -> str:
        if (found := stream.policy.pseudonyms.name(stored)) != stored:
            stream.note_change(allow_list.RENAMED, [column.name])
        return found

    def calibration(stored: str) -> str | None:
        stream.note_change(allow_list.CALIBRATION, [column.name])
        return ouster.calibration(stored)

    treatment = stream.policy.treatment(column)
    if treatment == "as it is":
        return values
    return _each_text(values.combine_chunks(), {"text": text, "name": name, "calibration": calibration}[treatment])


def _groups(stream: TopicStream, names: list[str]) -> Iterator[tuple[int, Any]]:
    """The number of rows, and those columns of the spool."""
    if not names:
        yield from ((_GROUP_ROWS, None) for _ in range(0, len(stream.readable), _GROUP_ROWS))
    pending, size = [], 0
    for batch in stream.spool.batches(names):
        pending.append(batch)
        if (size := size + batch.nbytes) > _GROUP_BYTES:
            yield sum(map(len, pending)), pa.Table.from_batches(pending)
            pending, size = [], 0
    if pending:
        yield sum(map(len, pending)), pa.Table.from_batches(pending)


def _rows(stream: TopicStream) -> Iterator[dict[str, Any]]:
    start, timing, public = 0, stream.timing, stream.public()
    measured = [name for name in stream.computed if name not in {column.name for column in stream.spool.columns}]
    names = {column.name: column_name(stream, column.name) for column in public}
    for length, group in _groups(stream, [column.name for column in public if column.name not in stream.computed]):
        rows = stream.readable[start : start + length]
        columns = {
            "time_ns": clocks.corrected(timing.times[rows], stream.clock),
            "arrival_ns": stream.arrivals[rows],
            "duplicate": timing.duplicate[rows],
            "out_of_order": timing.out_of_order[rows],
        }
        for column in public:
            if column.name in stream.computed:
                values = stream.computed[column.name].slice(start, length)
            else:
                values = _treated(stream, column, group.column(column.name))
            columns[names[column.name]] = values
        yield columns | {name: stream.computed[name].slice(start, length) for name in measured}
        start += length


def write(stream: TopicStream, path: Path) -> None:
    """Every readable message in the order of the file. Duplicates and late ones are marked, not deleted."""
    write_parquet(path, _rows(stream))
