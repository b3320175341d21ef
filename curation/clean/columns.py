"""Flattens messages into columns, and holds them in a nameless temporary file until it is known what may be written."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from rosbags.interfaces import Nodetype
from rosbags.typesys.store import Typestore

MAX_COLUMNS = 2000
KEY_END = "\0\uffff"
_BATCH_BYTES = 1 << 19
_BYTES = {"uint8", "int8", "byte", "char", "octet"}
_ALIASES = {"byte": "int16", "char": "uint8", "octet": "uint8", "float128": "float64", "wstring": "string"}
_TIMES = ("builtin_interfaces/msg/Time", "builtin_interfaces/msg/Duration")


class Column(NamedTuple):
    """Below a list of messages, each field is one flat list."""

    name: str  # the path of the field, with dots
    type: Any  # of Arrow
    owner: str  # the message type that has the field
    get: Callable[[Any], Any] | None = None  # None if the name is the path of an attribute
    length: int = 0  # of an array of numbers, if that is fixed

    @property
    def item(self) -> Any:
        return self.type.value_type if pa.types.is_list(self.type) else self.type


def _arrow(base: str) -> Any:
    return pa.type_for_alias(_ALIASES.get(base, base))


def _nanoseconds(time: Any) -> int:
    return int(time.sec * 10**9 + time.nanosec)


def _inside(name: str, column: Column, many: bool) -> Column:
    outer, inner = attrgetter(name), column.get or attrgetter(column.name)
    column = column._replace(name=f"{name}.{column.name}" if column.name else name)
    if not many:
        return column._replace(get=column.get and (lambda message: inner(outer(message))))
    if pa.types.is_list(column.type):
        return column._replace(get=lambda message: [x for part in outer(message) for x in inner(part)], length=0)
    return column._replace(type=pa.list_(column.type), get=lambda message: [inner(part) for part in outer(message)])


def _bytes_of(name: str) -> Callable[[Any], bytes]:
    return lambda message: bytes(getattr(message, name))


def columns_of(store: Typestore, name: str) -> list[Column]:
    """The text in a pair of key and value is stored behind the key and KEY_END, so that the key can tell what it is."""
    if name in _TIMES:
        return [Column("", pa.int64(), name, _nanoseconds)]
    fields: list[tuple[str, Any]] = list(store.get_msgdef(name).fields)
    texts = {field for field, (node, detail) in fields if node == Nodetype.BASE and detail[0] == "string"}
    found = []
    for field, (node, detail) in fields:
        many = node in (Nodetype.ARRAY, Nodetype.SEQUENCE)
        inner_node, inner = detail[0] if many else (node, detail)
        if inner_node == Nodetype.NAME:
            found += [_inside(field, column, many) for column in columns_of(store, inner)]
        elif many and inner[0] in _BYTES:
            found.append(Column(field, pa.large_binary(), name, _bytes_of(field)))
        elif many:
            length = detail[1] if node == Nodetype.ARRAY and inner[0] != "string" else 0
            found.append(Column(field, pa.list_(_arrow(inner[0])), name, length=length))
        elif field == "value" and field in texts and (keys := sorted(texts & {"key", "name"})):
            pair = attrgetter(keys[0], field)
            found.append(Column(field, pa.string(), name, lambda message, pair=pair: KEY_END.join(pair(message))))  # type: ignore[misc]
        elif field != "structure_needs_at_least_one_member":
            found.append(Column(field, _arrow(inner[0]), name))
        if len(found) > MAX_COLUMNS:
            raise ValueError("too many fields")
    return found


def _array(values: Sequence[Any], column: Column) -> Any:
    if column.length:
        offsets = np.arange(len(values) + 1, dtype=np.int32) * column.length
        return pa.ListArray.from_arrays(offsets, pa.array(np.concatenate(values), column.item))
    return pa.array(values, column.type)


class Spool:
    """One row a message. `extra` are columns whose values the caller works out."""

    def __init__(self, columns: Sequence[Column], extra: Sequence[Column] = ()) -> None:
        direct = [column for column in columns if column.get is None]
        computed = [column for column in columns if column.get]
        self.columns = [*direct, *computed, *extra]
        self._getters = [column.get for column in computed if column.get]
        # With fewer than two names, attrgetter gives no tuple.
        names = [column.name for column in direct]
        self._direct: Callable[[Any], tuple[Any, ...]] = (
            attrgetter(*names) if len(names) > 1 else lambda message: tuple(attrgetter(n)(message) for n in names)
        )
        self._schema = pa.schema([(column.name, column.type) for column in self.columns])
        self._rows: list[tuple[Any, ...]] = []
        self._bytes = self._length = 0
        self._file = tempfile.SpooledTemporaryFile(_BATCH_BYTES)  # noqa: SIM115
        self._writer = pa.ipc.new_file(pa.PythonFile(self._file, "w"), self._schema)

    def add(self, message: Any, size: int, extra: tuple[Any, ...] = ()) -> None:
        row = self._direct(message)
        if self._getters:
            row += tuple([get(message) for get in self._getters])
        self._rows.append(row + extra)
        self._bytes += size + 64
        if self._bytes > _BATCH_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._rows and self.columns:
            arrays = list(map(_array, zip(*self._rows, strict=True), self.columns))
            self._writer.write_batch(pa.record_batch(arrays, schema=self._schema))
        self._length += len(self._rows)
        self._rows, self._bytes = [], 0

    def finish(self) -> None:
        self._flush()
        self._writer.close()

    def close(self) -> None:
        self._file.close()

    def has(self, *names: str) -> bool:
        """Whether these are columns with one value a message."""
        return set(names) <= {column.name for column in self.columns if not pa.types.is_list(column.type)}

    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        if not names:
            return
        wanted = [self._schema.get_field_index(name) for name in names]
        options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
        reader = pa.ipc.open_file(pa.PythonFile(self._file, "r"), options=options)
        for index in range(reader.num_record_batches):
            yield reader.get_batch(index)

    def array(self, name: str) -> Any:
        kind = self._schema.field(name).type
        # Copies, since a view of one column would keep its whole batch in memory.
        return pa.chunked_array([pa.concat_arrays([batch.column(0)]) for batch in self.batches([name])], kind)

    def numbers(self, name: str) -> NDArray[np.float64]:
        found, start = np.empty(self._length), 0
        for batch in self.batches([name]):
            found[start : (start := start + len(batch))] = batch.column(0).to_numpy(zero_copy_only=False)
        return found
