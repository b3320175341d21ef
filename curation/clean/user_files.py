"""Reads the files that users give beside their bags: boxes, labels and the map."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from routestore import files
from routestore.errors import InputError

T = TypeVar("T")
MAX_MIB = 256


def text_of(path: str) -> str:
    return files.user_text(Path(path), MAX_MIB)


def json_lines(path: str, kind: type[T], example: str) -> Iterator[T]:
    decoder = msgspec.json.Decoder(kind)
    for number, line in enumerate(text_of(path).split("\n"), 1):
        try:
            if line.strip():
                yield decoder.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: {error}. Write one object a line, such as {example}") from error
