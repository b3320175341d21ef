"""Writes what curation has learnt as a settings file for `routewarden run DIR --config FILE`."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import tomlkit

from routestore import files
from routestore.situations import Focus, Order


def write(path: Path, key: str, entries: Sequence[Focus] | Sequence[Order], comment: str) -> None:
    """`key` is `focus` or `orders`, in the table [plan]. `comment` is one line of our own words."""
    listed = tomlkit.array().multiline(True)
    listed.extend(msgspec.to_builtins(entries))
    document = tomlkit.document().add(tomlkit.comment(comment))
    document["plan"] = {key: listed}
    files.replace(path, tomlkit.dumps(document).encode())
