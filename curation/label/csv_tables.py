"""Reads the tables that users write for `label`: accident weights and predictions."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from routestore import files
from routestore.errors import InputError

_MAX_MIB = 256


def rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each row's place, for messages, and its cells of `columns`. Other columns and empty rows are passed over."""
    content = files.user_text(path, _MAX_MIB)
    delimiter = max(",;\t", key=content.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(content, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    filled = (cells for row in reader if any(cells := [cell.strip() for cell in row]))
    try:
        header = [re.sub(r"[ -]", "_", name.lower()) for name in next(filled, [])]
        if any(header.count(name) != 1 for name in columns):
            raise InputError(f"{path}: the first row must name the columns {', '.join(columns)}, each once.")
        places = [header.index(name) for name in columns]
        for cells in filled:
            place = f"{path}, line {reader.line_num}"
            if len(cells) <= max(places) or any(cells[len(header) :]):
                raise InputError(f"{place}: its cells do not match the header's. Write decimals with a point.")
            yield place, [cells[at] for at in places]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Save it as CSV.") from None
