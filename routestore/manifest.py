"""A route's checksums, so that an audit need not decode it."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec
import xxhash

from routestore import files
from routestore.records import Finding

FORMAT = 2
GATE = 2  # the version of the checks: raise it when they can find something in a route that they passed before
MANIFEST_FILE = "manifest.json"


class Manifest(msgspec.Struct):
    format: int
    xxh3: dict[str, str]  # path within the route, to its 64-bit digest
    gate: int = 1  # the version of the checks that the route passed; format 1 does not say


def _files(route: Path) -> Iterator[str]:
    for folder, _, names in os.walk(route):
        prefix = "" if folder == str(route) else os.path.relpath(folder, route) + "/"
        paths = (prefix + name for name in names)
        # An `update` that is killed can leave its draft behind.
        yield from (path for path in paths if path != MANIFEST_FILE and not path.startswith(f".{MANIFEST_FILE}."))


def _digest(route: Path, name: str) -> str:
    with open(f"{route}/{name}", "rb", buffering=0) as file:
        return xxhash.xxh3_64_hexdigest(file.readall())


def encode(route: Path) -> bytes:
    """For a route that the present checks have judged."""
    digests = {name: _digest(route, name) for name in sorted(_files(route))}
    return msgspec.json.encode(Manifest(FORMAT, digests, GATE))


def _read(route: Path) -> Manifest:
    return msgspec.json.decode((route / MANIFEST_FILE).read_bytes(), type=Manifest)


def is_outdated(route: Path) -> bool:
    """Whether the route has a manifest from before the present checks."""
    try:
        return _read(route).gate < GATE
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return False


def update(route: Path) -> None:
    """Notes that a route has passed the present checks. Its checksums stay as they are."""
    files.replace(route / MANIFEST_FILE, msgspec.json.encode(Manifest(FORMAT, _read(route).xxh3, GATE)))


def verify(route: Path) -> list[Finding] | None:
    """What differs from the manifest.

    None if only decoding can tell whether the route is sound: it has no manifest, or matches an outdated one.
    """
    try:
        manifest = _read(route)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return [Finding("manifest", f"the manifest is unreadable: {error}", MANIFEST_FILE)]
    listed = manifest.xxh3
    findings = [
        Finding("stray_file", "not in the manifest", name) for name in sorted(set(_files(route)) - listed.keys())
    ]
    for name, digest in listed.items():
        try:
            if _digest(route, name) != digest:
                findings.append(Finding("changed_file", "changed since it was published", name))
        except OSError as error:
            findings.append(Finding("missing_file", f"in the manifest, but: {error.strerror}", name))
    return findings if findings or manifest.gate >= GATE else None
