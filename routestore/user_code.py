"""Loads what a setting names as `file.py:name` or `module:name`, and shows errors in that code."""

import contextlib
import importlib
import importlib.util
import sys
import traceback
from itertools import dropwhile
from pathlib import Path
from types import ModuleType

from routestore.errors import InputError

MAX_FRAMES_SHOWN = 30
MAX_TRACEBACK_CHARACTERS = 8000
_CALLERS = ("<frozen ", importlib.__file__, contextlib.__file__, __file__)


def user_traceback(error: BaseException, *callers: str) -> str:
    """The traceback from the user's first frame on, after a line break. Empty if it has no such frame.

    `callers` are our own files or folders that call the user's code.
    """
    shown = traceback.TracebackException.from_exception(error)
    frames = list(dropwhile(lambda frame: frame.filename.startswith(_CALLERS + callers), shown.stack))
    if not frames:
        return ""
    shown.stack = traceback.StackSummary.from_list(frames[-MAX_FRAMES_SHOWN:])
    return "\n" + "".join(shown.format()).rstrip()[-MAX_TRACEBACK_CHARACTERS:]


def _import_file(path: Path) -> ModuleType:
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # last, so that the files beside it shadow nothing
    spec = importlib.util.spec_from_file_location(f"_user_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


def import_place(place: str, problem: str) -> ModuleType:
    """Imports a `file.py` or a module. The message of an InputError begins with `problem`."""
    is_file = place.endswith(".py")
    try:
        return _import_file(Path(place).expanduser().resolve()) if is_file else importlib.import_module(place)
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        cause = f"{type(error).__name__}: {error}"
        remedy = "Correct the path or the file." if is_file else "Install it, or name its file.py."
        raise InputError(f"{problem}: {place} cannot be imported ({cause}). {remedy}{user_traceback(error)}") from error


def load(setting: str, value: str, *, noun: str, forms: str) -> object:
    """What `value` names. For the messages, `noun` says what that should be, and `forms` how to write it."""
    problem = f"{setting} = {value!r}"
    place, _, name = value.rpartition(":")
    parts = name.split(".")
    if not place or not all(part.isidentifier() for part in parts):
        raise InputError(f"{problem} names no {noun}. Write it as {forms}.")
    found: object = import_place(place, problem)
    for part in parts:
        if not hasattr(found, part):
            raise InputError(f"{problem}: {place} has no {noun} {name}. Correct the name.")
        found = getattr(found, part)
    return found
