"""SimLingo's two generators, unmodified, in a process and a working folder of their own.

They take a frame's scenario from its folder's name and from a route file, and find other files by replacing words in
its path. So they never see the dataset's own paths, but only short relative ones that are made for them here.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement

import xxhash

from routestore.errors import HostNotReadyError, InputError
from routestore.frames import decoding
from routestore.frames.streams import BOXES, file_name
from routestore.language_files import KINDS, LabelKind
from routewarden.language import in_checkout
from routewarden.language.in_checkout import DATASET, SOURCES

_TEMPLATES = "data/augmented_templates"
# The generator opens the first, which its repository lacks. The second has the phrases that it looks up.
_PHRASE_FILES = ("commentary.json", "commentary_subsentence.json")
_ROUTE_FILE = "data/simlingo/a/b/0.xml"
_ROUTE = "simlingo/a/b/Town00/Town00_Rep0_0_route{}"
_ENVIRONMENT = {
    "PYTHONDONTWRITEBYTECODE": "1",  # the checkout is not ours to write in
    "PYTHONBREAKPOINT": "0",  # one of their branches starts the debugger
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_EXIT_S = 30.0
_PACKAGES = "numpy 1.x, opencv-python, pillow, shapely, tqdm, ujson, carla and torch"


class Checkout(NamedTuple):
    folder: Path
    python: str
    phrases: Path
    digest: str  # of the generators' code and phrases


def find_checkout(folder: Path, python: str) -> Checkout:
    folder = folder.resolve()
    sources = [folder / SOURCES / part / f"{main}.py" for part, main, *_ in in_checkout.GENERATORS.values()]
    choices = [folder / _TEMPLATES / name for name in _PHRASE_FILES]
    phrases = next(filter(Path.is_file, choices), choices[-1])
    if missing := next((path for path in (*sources, phrases) if not path.is_file()), None):
        raise InputError(
            f"--checkout: {folder} has no {missing.relative_to(folder)}. Name a clone of github.com/RenzKa/simlingo."
        )
    program = shutil.which(os.path.expanduser(python or sys.executable))
    if program is None:
        raise InputError(f"{python} cannot be run. Give --python the interpreter of SimLingo's environment.")
    content = b"".join(path.read_bytes() for path in (*sorted((folder / SOURCES).rglob("*.py")), phrases))
    # A virtual environment is lost if the link to its interpreter is followed.
    return Checkout(folder, os.path.abspath(program), phrases, xxhash.xxh3_64_hexdigest(content))


class Generators:
    """Close it after use. Its process also ends when ours does."""

    def __init__(self, checkout: Checkout, scratch: Path) -> None:
        self._work = Path(tempfile.mkdtemp(dir=scratch))
        self._scenarios: Sequence[str] = ()
        self._log = self._work / "errors.log"
        (self._work / _TEMPLATES).mkdir(parents=True)
        (self._work / _TEMPLATES / _PHRASE_FILES[0]).symlink_to(checkout.phrases)
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [checkout.python, in_checkout.__file__, checkout.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._work,
                env=os.environ | _ENVIRONMENT,
            )
        if self._answer() is None:
            raise InputError(
                f"{checkout.python} cannot load SimLingo's generators: {self._last_words()}\n"
                f"Give --python the interpreter of SimLingo's environment. They need {_PACKAGES}."
            )

    def _answer(self) -> str | None:
        """None if the process has ended."""
        assert self._process.stdout
        for line in self._process.stdout:
            if line.startswith(b'"'):  # a wrapper around the interpreter may print a greeting
                return str(json.loads(line))
        return None

    def _last_words(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_S)
        self.close()
        lines = self._log.read_text(errors="replace").strip().splitlines()
        status = self._process.returncode
        return lines[-1] if lines and status > 0 else f"the process ended with status {status}"

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._process:
            pass

    @contextmanager
    def route(self, scenarios: Sequence[str]) -> Iterator[Path]:
        """Yields an empty folder for the route. It is shown once under the name of each of its scenario types."""
        self._scenarios = scenarios
        folder, routes = self._work / "route", Element("routes")
        folder.mkdir()
        for number, name in enumerate(scenarios):
            listed = SubElement(SubElement(routes, "route", id=str(number)), "scenarios")
            SubElement(SubElement(listed, "scenario", type=name), "trigger_point", x="0", y="0", z="0")
            link = self._work / DATASET / "data" / _ROUTE.format(number)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(folder)
        (self._work / _ROUTE_FILE).parent.mkdir(parents=True, exist_ok=True)
        ElementTree(routes).write(self._work / _ROUTE_FILE)
        try:
            yield folder
        finally:
            shutil.rmtree(folder)
            shutil.rmtree(self._work / DATASET)
            for kind in KINDS:
                (self._work / DATASET / kind.tree).mkdir(parents=True)

    def label(self, kind: LabelKind, frame: int, scenario: str, place: str) -> bytes | str:
        """The label as JSON, or else why there is none. `place` is the route's folder within its dataset."""
        route = _ROUTE.format(self._scenarios.index(scenario))
        shown = f"{DATASET}/data/{route}"
        request = {"kind": kind.name, "boxes": f"{shown}/{BOXES.file(frame)}", "seed": f"{place} {frame}"}
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        error = self._answer()
        if error is None:
            raise HostNotReadyError(
                f"SimLingo's generators stopped at frame {frame} of {place}: {self._last_words()}\n"
                "The finished routes are kept. Check the memory and the room in TMPDIR, and run the command again."
            )
        output = self._work / DATASET / kind.tree / route / kind.stream / file_name(frame, BOXES.suffix)
        if not output.is_file():
            return (
                f"The generator failed: {error}" if error else "The generator passed over it, as for a score below 98"
            )
        # A label names its picture.
        return decoding.unzip(output.read_bytes()).replace(shown.encode(), json.dumps(place)[1:-1].encode())
