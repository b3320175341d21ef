"""A route's checksums, so that an audit need not decode it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import xxhash

from routestore import files
from routestore.frames import file_bytes
from routestore.records import Finding

FORMAT = 2
GATE = 2  # the version of the checks: raise it when they can find something in a route that they passed before
MANIFEST_FILE = "manifest.json"
MAX_MANIFEST_BYTES = 64 << 20
READ_ONLY = 0o555  # a mask for a file's mode
_BLOCK_BYTES = 1 << 20

Digests = dict[str, str]  # path within the route, to its 64-bit digest
digest_of = xxhash.xxh3_64_hexdigest


class Manifest(msgspec.Struct):
    format: int
    xxh3: Digests
    gate: int = 1  # the version of the checks that the route passed; format 1 does not say


def _entries(folder: str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """All but folders and the manifest, each with its path within the route. Links are not followed."""
    with os.scandir(folder) as scan:
        entries = list(scan)
    for entry in entries:
        name = prefix + entry.name
        # An `update` that is killed can leave its draft behind.
        if name == MANIFEST_FILE or name.startswith(f".{MANIFEST_FILE}."):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _entries(entry.path, f"{name}/")
        else:
            yield name, entry


def not_plain(route: Path) -> list[Finding]:
    """Symbolic links, pipes and devices."""
    odd = (name for name, entry in _entries(str(route)) if not entry.is_file(follow_symlinks=False))
    message = "a link or a special file, whose content can change from outside the route"
    return [Finding("not_plain", message, name) for name in sorted(odd)]


def digest(path: str | os.PathLike[str]) -> str:
    state = xxhash.xxh3_64()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(_BLOCK_BYTES):
            state.update(block)
    return state.hexdigest()


def loose_digests(route: Path) -> Digests:
    """The checksums of the files that lie in no subfolder."""
    return {name: digest(entry) for name, entry in _entries(str(route)) if "/" not in name}


def encode(route: Path, judged: Digests | None = None) -> bytes:
    """The manifest of a route that has passed the present checks. Without `judged`, its files are read now."""
    if judged is None:
        judged = {name: digest(entry) for name, entry in _entries(str(route))}
    return msgspec.json.encode(Manifest(FORMAT, dict(sorted(judged.items())), GATE))


def _read(route: Path) -> Manifest:
    """Raises FileNotFoundError if there is none, and ValueError for one that is damaged."""
    try:
        return msgspec.json.decode(file_bytes.read(route / MANIFEST_FILE, MAX_MANIFEST_BYTES), type=Manifest)
    except FileNotFoundError:
        raise
    except (OSError, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def is_outdated(route: Path) -> bool:
    """Whether the route has a manifest from before the present checks."""
    with suppress(FileNotFoundError, ValueError):
        return _read(route).gate < GATE
    return False


def is_unchanged(route: Path, name: str) -> bool:
    """Whether one file is still what it was when the route was published."""
    with suppress(OSError, ValueError):
        return (route / name).is_file() and _read(route).xxh3.get(name) == digest(route / name)
    return False


def update(route: Path) -> None:
    """Notes that a route has passed the present checks. Its checksums stay as they are."""
    path = route / MANIFEST_FILE
    files.replace(path, encode(route, _read(route).xxh3))
    path.chmod(path.stat().st_mode & READ_ONLY)


def differences(route: Path, listed: Digests) -> list[Finding]:
    present = dict(_entries(str(route)))
    findings = [Finding("stray_file", "not in the manifest", name) for name in sorted(present.keys() - listed.keys())]
    for name, expected in listed.items():
        try:
            if name not in present or not present[name].is_file():
                findings.append(Finding("missing_file", "in the manifest, but there is no such file", name))
            elif digest(present[name]) != expected:
                findings.append(Finding("changed_file", "changed since it was checked", name))
        except OSError as error:
            findings.append(Finding("missing_file", f"in the manifest, but: {error.strerror}", name))
    return findings


def verify(route: Path) -> list[Finding] | None:
    """What differs from the manifest.

    None if only decoding can tell whether the route is sound: it has no manifest, or matches an outdated one.
    """
    try:
        manifest = _read(route)
    except FileNotFoundError:
        return None
    except ValueError as error:
        return [Finding("manifest", f"the manifest is unreadable: {error}", MANIFEST_FILE)]
    findings = differences(route, manifest.xxh3)
    return findings if findings or manifest.gate >= GATE else None
