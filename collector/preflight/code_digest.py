"""A checksum of the user's code that shapes drives: an expert, scenario types, a command or a checkout.

Nothing is imported.
"""

import ast
import hashlib
import importlib.util
import os
import re
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import xxhash

from collector.external import checkout
from collector.settings import CollectorSettings
from routestore.errors import InputError
from routestore.processes import command

MAX_FILES = 500
MAX_FILE_BYTES = 4 << 20
_CODE_SUFFIXES = (".py", ".sh", ".bash", ".toml", ".yaml", ".yml")  # a command's other files may be its output
_MODEL_SUFFIXES = (".pth", ".pt", ".ckpt", ".safetensors", ".onnx")
_SCRIPT_NAME = re.compile(rb"(?<![\w./-])[\w./-]{1,500}\.(?:py|sh|bash)\b")


def short_digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


def _content(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(MAX_FILE_BYTES).replace(b"\r\n", b"\n")
    return b""


def _module_files(root: Path, name: str) -> list[Path]:
    """The files below `root` that importing `name` runs."""
    parts = name.split(".")
    places = (root.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1))
    candidates = (Path(f"{place}{ending}") for place in places for ending in (".py", "/__init__.py"))
    return list(filter(os.path.isfile, candidates))


@lru_cache(MAX_FILES)
def _imports(source: bytes) -> list[ast.Import | ast.ImportFrom]:
    """An external collector's code is checked before each route, and parsed again only after a change."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]


def _imported(file: Path, source: bytes, roots: list[Path]) -> Iterator[Path]:
    for node in _imports(source):
        if isinstance(node, ast.Import):
            names, bases = [alias.name for alias in node.names], roots
        else:
            names = [".".join(filter(None, (node.module, alias.name))) for alias in node.names]
            bases = list(file.parents[node.level - 1 : node.level]) if node.level else roots
        yield from (found for base in bases for name in names for found in _module_files(base, name))


def _called(script: Path, source: bytes, workdir: Path) -> Iterator[Path]:
    """The scripts that a shell script names.

    A name counts from the working directory, or else from the script's own folder, as it does after `$(dirname $0)`.
    """
    if script.suffix not in (".sh", ".bash") and not source.startswith(b"#!"):
        return
    for name in map(os.fsdecode, _SCRIPT_NAME.findall(source)):
        for place in (workdir / name, script.parent / name.lstrip("/")):
            if os.path.isfile(place):
                yield place
                break


def _sources(files: list[Path], roots: list[Path], workdir: Path | None = None) -> Iterator[bytes]:
    """The content of these files and of the Python files below `roots` that they import, nearest first.

    With a `workdir`, the scripts that a shell script names count too.
    """
    waiting, seen, import_roots = deque(files), set(files), list(roots)
    while waiting:
        file = waiting.popleft()
        source = _content(file)
        yield source
        if file.suffix == ".py":
            used = list(_imported(file, source, import_roots))
        else:
            used = list(_called(file, source, workdir)) if workdir else []
            import_roots += (script.parent for script in used)  # a Python script imports from its own folder
        for other in used:
            if other not in seen and len(seen) < MAX_FILES:
                seen.add(other)
                waiting.append(other)


def _python(place: str) -> list[bytes]:
    """Of a `file.py` or a module."""
    if place.endswith(".py"):
        file = Path(os.path.realpath(os.path.expanduser(place)))
        return list(_sources([file], [file.parent])) if os.path.isfile(file) else []
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(place.partition(".")[0]):
            root = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or "")).parent
            # Beside an installed package lie other people's libraries, which are not the expert.
            return list(_sources(_module_files(root, place), [] if root.name.endswith("-packages") else [root]))
    return []


def _command(line: str, workdir: Path) -> Iterator[bytes]:
    """A script counts by its content and a program by its name, so that both may move."""
    words = command.split("collector.command", line)
    for index, word in enumerate(words):
        file = workdir / word.rpartition("=")[2]
        if os.path.isfile(file) and (word.endswith(_CODE_SUFFIXES) or (index == 0 and _content(file)[:2] == b"#!")):
            yield from _sources([file], [file.parent], workdir)
            continue
        yield os.fsencode(os.path.basename(word) if index == 0 else word)
        if index and words[index - 1] == "-m":
            yield from _sources(_module_files(workdir, f"{word}.__main__"), [workdir])


def _recorded(settings: CollectorSettings, parts: Iterable[bytes]) -> str:
    """The checksum to record. `OLD:NEW` vouches for one edit, and `OLD` alone for every edit."""
    found = short_digest(parts)
    old, _, new = settings.code_digest.partition(":")
    return old if old and new in ("", found) else found


def of(settings: CollectorSettings, workdir: str, scenario_types: str = "") -> str | None:
    """None if the user brings no code, and for code that cannot be found, which other checks report."""
    if settings.command:
        parts = list(_command(settings.command, Path(workdir)))
    elif settings.checkout:
        agent = Path(settings.checkout, checkout.AGENT)
        parts = list(_sources([agent], [agent.parent, Path(settings.checkout)])) if os.path.isfile(agent) else []
    else:
        places = (settings.expert.rpartition(":")[0], scenario_types)
        parts = [source for place in places if place for source in _python(place)]
    return _recorded(settings, parts) if parts else None


@lru_cache(MAX_FILES)
def _whole_checksum(path: Path, *_version: int) -> bytes:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(MAX_FILE_BYTES):
            digest.update(block)
    return digest.digest()


def _checkpoint(path: Path) -> bytes:
    """All of it counts, since two models with a frozen backbone begin alike. It is read again only after a change."""
    with suppress(OSError):
        status = path.stat()
        return _whole_checksum(path, status.st_ino, status.st_size, status.st_ctime_ns)
    return b""


def of_agent(settings: CollectorSettings, workdir: str) -> str:
    """Of its code and its config. A part of the config that names a file, as a checkpoint, counts by the content.

    Bench2Drive's agents join several parts with `+`, and carla_garage's name a folder of checkpoints.
    """
    parts = _python(settings.agent)
    for word in settings.agent_config.split("+"):
        place = Path(workdir, word)
        files = sorted(place.iterdir()) if word and os.path.isdir(place) else [place]
        files = list(filter(os.path.isfile, files))[:MAX_FILES]
        models = [file for file in files if file == place or file.suffix in _MODEL_SUFFIXES]
        parts += map(_checkpoint, models) if models else [os.fsencode(word)]
    return _recorded(settings, parts)


def require(expected: str | None, settings: CollectorSettings, workdir: str, scenario_types: str = "") -> None:
    """Refuses code that has been edited since the run began."""
    if expected and (found := of(settings, workdir, scenario_types)) not in (expected, None):
        raise InputError(
            "The code of the expert, the scenario types or the external collector has changed since this run began. "
            "Undo the change, or if it does not alter the data, run again with "
            f"--set collector.code_digest={expected}:{found}. A .toml or .yaml file that the command names counts as "
            "code. If the collector itself writes one, leave out the colon and what follows."
        )


def require_agent(described: str, settings: CollectorSettings, workdir: str) -> None:
    """`described` ends in the agent's checksum. Training that goes on may overwrite a checkpoint at any time."""
    if not described.endswith(found := of_agent(settings, workdir)):
        raise InputError(
            "The agent's code or checkpoint has changed since this run began. Put the first back, or use the new "
            "one in another folder. If the change does not alter its driving, run again with "
            f"--set collector.code_digest={described.rpartition(' ')[2]}:{found}."
        )
