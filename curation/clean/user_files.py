"""Reads the files that users give beside their bags: boxes, labels and the map."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from routestore.errors import InputError

T = TypeVar("T")
MAX_BYTES = 256 << 20


def text_of(path: str) -> str:
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB. Split it, and the bags with it.")
        return Path(path).read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from error


def json_lines(path: str, kind: type[T], example: str) -> Iterator[T]:
    decoder = msgspec.json.Decoder(kind)
    for number, line in enumerate(text_of(path).split("\n"), 1):
        try:
            if line.strip():
                yield decoder.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: {error}. Write one object a line, such as {example}") from error
