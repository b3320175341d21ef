"""Reads the files that users give beside their bags: boxes, labels and the map."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from routestore import files
from routestore.errors import InputError

T = TypeVar("T")
MAX_MIB = 256
_MAX_SPANS = 10


def text_of(path: str) -> str:
    return files.user_text(Path(path), MAX_MIB)


def json_lines(path: str, kind: type[T], example: str) -> Iterator[tuple[int, T]]:
    """Each object with the number of its line."""
    decoder = msgspec.json.Decoder(kind)
    for number, line in enumerate(text_of(path).split("\n"), 1):
        try:
            if line.strip():
                yield number, decoder.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: {error}. Write one object a line, such as {example}") from error


def line_spans(lines: Iterable[int]) -> list[tuple[int, int]]:
    """First and last of each run of consecutive lines."""
    spans: list[tuple[int, int]] = []
    for line in sorted(lines):
        if spans and spans[-1][1] == line - 1:
            spans[-1] = spans[-1][0], line
        else:
            spans.append((line, line))
    return spans


def lines_in_words(lines: Collection[int]) -> str:
    spans = [str(first) if first == last else f"{first}-{last}" for first, last in line_spans(lines)]
    more = " and more" if len(spans) > _MAX_SPANS else ""
    return f"{'line' if len(lines) == 1 else 'lines'} {', '.join(spans[:_MAX_SPANS])}{more}"
