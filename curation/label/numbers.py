"""Reads a column of numbers as a spreadsheet of any locale writes it. The whole column decides what a comma means."""

import math
import re
from collections.abc import Sequence

from routestore.errors import InputError

_OTHER_SEPARATORS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_MAX_LETTERS = 40


def _read(text: str, decimal: str, thousands: str) -> float | None:
    grouped = rf"[1-9][0-9]{{0,2}}(?P<mark>[{thousands}{_OTHER_SEPARATORS}])([0-9]{{2,3}}(?P=mark)){{0,3}}[0-9]{{3}}"
    number = rf"(?P<whole>{grouped}|[0-9]{{0,15}})([{decimal}](?P<part>[0-9]*))?(?P<power>[eE][+-]?[0-9]{{1,2}})?"
    found = re.fullmatch(number, text) if len(text) <= _MAX_LETTERS else None
    if not found or not (found["whole"] or found["part"]):
        return None
    return float(f"{re.sub('[^0-9]', '', found['whole'])}.{found['part'] or 0}{found['power'] or ''}")


def weights(cells: Sequence[tuple[str, str]]) -> list[float]:
    """From each cell's place and text. Only the ratios matter, so two readings that agree on them are one."""
    in_percent = all(text.endswith("%") for _, text in cells)
    texts = [text.removesuffix("%").rstrip() if in_percent else text for _, text in cells]
    with_point, with_comma = ([_read(text, *marks) for text in texts] for marks in ((".", ","), (",", ".")))
    rows = list(zip(cells, with_point, with_comma, strict=True))
    for (place, text), point, comma in rows:
        if point is None and comma is None:
            raise InputError(f"{place}: {text[:40]!r} is no weight. Write a plain number of 0 or more, such as 12.5.")
    if None in with_point and None in with_comma:
        (place, text), (other_place, other) = cells[with_point.index(None)], cells[with_comma.index(None)]
        raise InputError(
            f"{place}: {text!r} needs a decimal comma, and {other!r} a decimal point ({other_place}). Use one of them."
        )
    factors = [(cell, point / comma) for cell, point, comma in rows if point and comma]
    if None not in with_point + with_comma and any(not math.isclose(each, factors[0][1]) for _, each in factors):
        place, text = next(cell for cell, factor in factors if not math.isclose(factor, 1))
        as_decimal = re.sub("[.,][0-9]+", r"\g<0>0", text)
        raise InputError(
            f"{place}: {text!r} is ambiguous, since its mark may be a decimal one or separate thousands. "
            f"Write {re.sub('[.,]', '', text)} or {as_decimal}."
        )
    return [value or 0.0 for value in (with_comma if None in with_point else with_point)]
