"""Every file that we store carries the number of its format. This refuses one that a later release wrote."""

from pathlib import Path

import msgspec

from routestore.errors import InputError


class _Versioned(msgspec.Struct):
    format: int


def number_in(data: bytes) -> int:
    """The format of a JSON object, whatever else it holds. Raises msgspec.DecodeError if it has none."""
    return msgspec.json.decode(data, type=_Versioned).format


def refuse_newer(file: Path | str, found: int, newest: int, advice: str = "") -> None:
    if found > newest:
        raise InputError(f"{file} has format {found}, from a newer routewarden. Upgrade to read it. {advice}".rstrip())
