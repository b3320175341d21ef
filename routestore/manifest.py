"""A route's checksums, so that an audit need not decode it."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec
import xxhash

from routestore.records import Finding

FORMAT = 1
MANIFEST_FILE = "manifest.json"


class Manifest(msgspec.Struct):
    format: int
    xxh3: dict[str, str]  # path within the route, to its 64-bit digest


def _files(route: Path) -> Iterator[str]:
    for folder, _, names in os.walk(route):
        prefix = "" if folder == str(route) else os.path.relpath(folder, route) + "/"
        yield from (prefix + name for name in names if prefix + name != MANIFEST_FILE)


def _digest(route: Path, name: str) -> str:
    with open(f"{route}/{name}", "rb", buffering=0) as file:
        return xxhash.xxh3_64_hexdigest(file.readall())


def encode(route: Path) -> bytes:
    return msgspec.json.encode(Manifest(FORMAT, {name: _digest(route, name) for name in sorted(_files(route))}))


def verify(route: Path) -> list[Finding] | None:
    """What differs from the manifest; None if the route has none."""
    try:
        listed = msgspec.json.decode((route / MANIFEST_FILE).read_bytes(), type=Manifest).xxh3
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return [Finding("manifest", f"the manifest is unreadable: {error}", MANIFEST_FILE)]
    findings = [
        Finding("stray_file", "not in the manifest", name) for name in sorted(set(_files(route)) - listed.keys())
    ]
    for name, digest in listed.items():
        try:
            if _digest(route, name) != digest:
                findings.append(Finding("changed_file", "changed since it was published", name))
        except OSError as error:
            findings.append(Finding("missing_file", f"in the manifest, but: {error.strerror}", name))
    return findings
