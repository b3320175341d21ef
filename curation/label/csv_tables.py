"""Reads the tables that users write for `label`: accident weights and predictions."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from routestore import files
from routestore.errors import InputError

_MAX_MIB = 256


def _refuse_split_numbers(table: Sequence[tuple[str, list[str]]], at: int, width: int) -> None:
    """A comma in a number that is not in quotes makes two cells of it, and the next column may swallow the second."""
    following = [cells[at + 1] if len(cells) > at + 1 else None for _, cells in table]
    is_numeric_column = at + 1 < width and all(
        each is not None and not re.search(r"[^\d\s.,%-]", each) for each in following
    )
    shortest = min((len(cells) for _, cells in table), default=0)  # a program may pad every row alike
    for (place, cells), after in zip(table, following, strict=True):
        may_be_split = cells[at].isdecimal() and re.fullmatch(r"[0-9]+(\.[0-9]+)? ?%?", after or "")
        if may_be_split and (len(cells) > max(shortest, width) or not is_numeric_column):
            raise InputError(
                f"{place}: {cells[at][:20]},{str(after)[:20]} is ambiguous, since it may be one number or two cells. "
                "Put the number in quotes, or write it without a comma."
            )


def rows(path: Path, columns: Sequence[str], numeric: str = "") -> Iterator[tuple[str, list[str]]]:
    """Each row's place, for messages, and its cells of `columns`. Other columns and empty rows are passed over.

    `numeric` names a column whose numbers may have commas in them.
    """
    content = files.user_text(path, _MAX_MIB)
    delimiter = max(",;\t", key=content.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(content, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    filled = (cells for row in reader if any(cells := [cell.strip() for cell in row]))
    try:
        header = [re.sub(r"[ -]", "_", name.lower()) for name in next(filled, [])]
        if any(header.count(name) != 1 for name in columns):
            raise InputError(f"{path}: the first row must name the columns {', '.join(columns)}, each once.")
        places = [header.index(name) for name in columns]
        table: Iterable[tuple[str, list[str]]] = ((f"{path}, line {reader.line_num}", cells) for cells in filled)
        if numeric and delimiter == ",":
            table, at = list(table), header.index(numeric)
            named = max(column for column, name in enumerate(header, 1) if name)
            _refuse_split_numbers([row for row in table if len(row[1]) > at], at, named)
        for place, cells in table:
            if len(cells) <= max(places) or any(cells[len(header) :]):
                raise InputError(f"{place}: its cells do not match the header's. Put a cell with a comma in quotes.")
            yield place, [cells[at] for at in places]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Save it as CSV.") from None
