"""Reads and writes `results.json.gz` as plain data. What it means is for `scoring` to say."""

import gzip
from pathlib import Path
from typing import Any

import msgspec

from routestore import files
from routestore.frames import decoding
from routestore.records import RESULTS_FILE


class UnscoredError(Exception):
    """The route has no result that can be trusted."""


def write(folder: Path, result: msgspec.Struct | dict[str, Any], *, durable: bool = False) -> None:
    """The same record always gives the same bytes."""
    files.replace(folder / RESULTS_FILE, gzip.compress(msgspec.json.encode(result), mtime=0), durable=durable)


def read(folder: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(decoding.unzip(decoding.read(f"{folder}/{RESULTS_FILE}")), type=dict[str, Any])
    except FileNotFoundError:
        raise UnscoredError("there is no result") from None
    except (OSError, msgspec.DecodeError, ValueError, RecursionError) as error:
        raise UnscoredError(f"the result is unreadable: {error}") from error
