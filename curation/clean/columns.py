"""Flattens messages into columns, and holds them in a nameless temporary file until they are written."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

MAX_COLUMNS = 2000
MAX_DEPTH = 32
KEY_END = "\0\uffff"
_BATCH_BYTES = 1 << 19


class Field(NamedTuple):
    """One field of a message type, whatever the encoding."""

    name: str
    type: Any  # of Arrow, and of one item if there are `many`. None for a message, whose fields `inner` gives
    many: bool = False
    length: int = 0  # of an array of numbers, if that is fixed
    convert: Callable[[Any], Any] | None = None  # makes one item fit its type
    inner: Callable[[], Sequence["Field"]] | None = None


class Decoder(NamedTuple):
    decode: Callable[[bytes | memoryview], Any]  # gives an object with the fields as attributes
    fields: Sequence[Field]


class Column(NamedTuple):
    """Each list on the way to a field is one level of lists in its column."""

    name: str  # the path of the field, with dots
    type: Any  # of Arrow
    get: Callable[[Any], Any] | None = None  # None if the name is the path of an attribute
    length: int = 0
    convert: Callable[[Any], Any] | None = None  # of that attribute

    @property
    def getter(self) -> Callable[[Any], Any]:
        get, convert = self.get or attrgetter(self.name), self.convert
        return (lambda message: convert(get(message))) if convert else get

    @property
    def item(self) -> Any:
        kind = self.type
        while pa.types.is_list(kind):
            kind = kind.value_type
        return kind


def _of_value(field: Field) -> Column:
    kind, outer, convert = (
        pa.int64() if pa.types.is_timestamp(field.type) else field.type,
        attrgetter(field.name),
        field.convert,
    )
    if not field.many:
        return Column(field.name, kind, convert=convert)
    return Column(
        field.name, pa.list_(kind), convert and (lambda message: list(map(convert, outer(message)))), field.length
    )


def _inside(field: Field, column: Column) -> Column:
    name, outer, get = f"{field.name}.{column.name}", attrgetter(field.name), column.getter
    if field.many:
        return Column(name, pa.list_(column.type), lambda message: list(map(get, outer(message))))
    return column._replace(name=name, get=column.get and (lambda message: get(outer(message))))


def _keyed_value(key: str) -> Callable[[Any], str]:
    return lambda message: f"{getattr(message, key) or ''}{KEY_END}{message.value or ''}"


def columns_of(fields: Sequence[Field], depth: int = 0) -> list[Column]:
    """The text in a pair of key and value is stored behind the key and KEY_END, so that the key can tell what it is."""
    texts = {field.name for field in fields if field.type == pa.string() and not field.many}
    found: list[Column] = []
    for field in fields:
        if depth > MAX_DEPTH or len(found) > MAX_COLUMNS:
            raise ValueError("too many fields")
        if field.inner:
            found += (_inside(field, column) for column in columns_of(field.inner(), depth + 1))
        elif field.name == "value" and "value" in texts and (keys := sorted(texts & {"key", "name"})):
            found.append(Column("value", pa.string(), _keyed_value(keys[0])))
        else:
            found.append(_of_value(field))
    return found


def _array(values: Sequence[Any], column: Column) -> Any:
    if column.length:
        offsets = np.arange(len(values) + 1, dtype=np.int32) * column.length
        return pa.ListArray.from_arrays(offsets, pa.array(np.concatenate(values), column.item))
    return pa.array(list(map(column.convert, values)) if column.convert else values, column.type)


class Spool:
    """One row a message."""

    def __init__(self, columns: Sequence[Column]) -> None:
        direct = [column for column in columns if column.get is None]
        computed = [column for column in columns if column.get]
        self.columns = [*direct, *computed]
        self._getters = [column.get for column in computed if column.get]
        # With fewer than two names, attrgetter gives no tuple.
        names = [column.name for column in direct]
        self._direct: Callable[[Any], tuple[Any, ...]] = (
            attrgetter(*names) if len(names) > 1 else lambda message: tuple(attrgetter(n)(message) for n in names)
        )
        self._schema = pa.schema([(column.name, column.type) for column in self.columns])
        self._rows: list[tuple[Any, ...]] = []
        self._bytes = self._length = 0
        self._last: Any = None
        self._file = tempfile.SpooledTemporaryFile(_BATCH_BYTES)  # noqa: SIM115
        self._writer = pa.ipc.new_file(pa.PythonFile(self._file, "w"), self._schema)

    def add(self, message: Any, size: int) -> None:
        if not self.columns:
            return
        row = self._direct(message)
        if self._getters:
            row += tuple([get(message) for get in self._getters])
        self._rows.append(row)
        self._bytes += size + 64
        if self._bytes > _BATCH_BYTES:
            self._writer.write_batch(self._batch())

    def _batch(self) -> Any:
        rows, self._rows, self._bytes = self._rows, [], 0
        self._length += len(rows)
        return pa.record_batch(list(map(_array, zip(*rows, strict=True), self.columns)), schema=self._schema)

    def finish(self) -> None:
        """The last batch stays in memory, so a short stream is never read back."""
        self._last = self._batch() if self._rows else None
        self._writer.close()

    def close(self) -> None:
        self._file.close()

    def has(self, *names: str) -> bool:
        """Whether these are columns with one number a message."""
        return set(names) <= {column.name for column in self.columns if pa.types.is_primitive(column.type)}

    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        if names and self._length > len(self._last or ()):
            wanted = [self._schema.get_field_index(name) for name in names]
            options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
            reader = pa.ipc.open_file(pa.PythonFile(self._file, "r"), options=options)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        if names and self._last is not None:
            yield self._last.select(sorted(map(self._schema.get_field_index, names)))

    def array(self, name: str) -> Any:
        kind = self._schema.field(name).type
        # Copies, since a view of one column would keep its whole batch in memory.
        return pa.chunked_array([pa.concat_arrays([batch.column(0)]) for batch in self.batches([name])], kind)

    def numbers(self, name: str) -> NDArray[np.float64]:
        found, start = np.empty(self._length), 0
        for batch in self.batches([name]):
            found[start : (start := start + len(batch))] = batch.column(0).to_numpy(zero_copy_only=False)
        return found
