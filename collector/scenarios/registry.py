"""All scenario types by name: the built-in ones, and a user's. Light to import: plans are checked with it."""

import importlib
import inspect
import pkgutil
import random
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from collector.scenarios.parameters import Attributes, Parameter, Value
from routestore import user_code
from routestore.errors import InputError

if TYPE_CHECKING:
    from collector.scenarios.cues import Cue
    from collector.scenarios.stage import Stage

Script = Iterator["Cue"]
ScriptFunction = Callable[["Stage"], Script]

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")  # it becomes part of a folder's name
_CATALOGUE = Path(__file__).with_name("catalogue")


@dataclass(frozen=True)
class ScenarioType:
    name: str
    family: str
    parameters: Mapping[str, Parameter]
    script: ScriptFunction

    def read(self, given: Mapping[str, Attributes]) -> dict[str, Value]:
        """The value of each parameter. Raises InputError for a bad one, and ignores unknown ones as upstream does."""
        values: dict[str, Value] = {}
        for name, parameter in self.parameters.items():
            try:
                values[name] = parameter.read(given[name]) if name in given else parameter.default
            except ValueError as error:
                raise InputError(f"<{name}> of the scenario {self.name} {error}. Correct it, or remove it.") from None
        return values

    def draw(self, rng: random.Random) -> dict[str, dict[str, str]]:
        """Parameters over their published ranges, in the form that route XML gives them."""
        return {name: drawn for name, parameter in self.parameters.items() if (drawn := parameter.draw(rng))}


def scenario(name: str, family: str, /, **parameters: Parameter) -> Callable[[ScriptFunction], ScenarioType]:
    """Declares a type. It decorates a generator function, which takes a Stage and yields cues."""
    for word in (name, family):
        if not _NAME.fullmatch(word):
            raise ValueError(f"{word!r} cannot name a type or a family; use up to 64 letters, digits and underscores")
    for key, parameter in parameters.items():
        if not isinstance(parameter, Parameter):
            raise TypeError(f"the parameter {key} of {name} must be a Number, Interval, Choice, Blueprint or Location")

    def declare(script: ScriptFunction) -> ScenarioType:
        if not inspect.isgeneratorfunction(script):
            raise TypeError(f"the script of {name} never yields; it needs at least `yield stage.start()`")
        return ScenarioType(name, family, parameters, script)

    return declare


def _declared_in(module: ModuleType) -> list[ScenarioType]:
    return [each for each in vars(module).values() if isinstance(each, ScenarioType)]


@cache
def built_in() -> Mapping[str, ScenarioType]:
    names = sorted(module.name for module in pkgutil.iter_modules([str(_CATALOGUE)]))
    modules = (importlib.import_module(f"collector.scenarios.catalogue.{name}") for name in names)
    return {kind.name: kind for module in modules for kind in _declared_in(module)}


@cache
def load(user_file: str = "") -> Mapping[str, ScenarioType]:
    """`user_file` is the setting `hazards.types`. Raises InputError if it cannot be used."""
    types = dict(built_in())
    if not user_file:
        return types
    problem = f"hazards.types = {user_file!r}"
    declared = _declared_in(user_code.import_place(user_file, problem))
    if not declared:
        raise InputError(f"{problem} declares no type. Put @routewarden.scenario(name, family) on a function in it.")
    for kind in declared:
        if types.setdefault(kind.name, kind) is not kind:
            raise InputError(f"{problem} declares {kind.name}, but that name is taken. Choose another.")
    return types


def families(types: Mapping[str, ScenarioType]) -> dict[str, list[str]]:
    """The names of the types in each family."""
    found: dict[str, list[str]] = {}
    for kind in types.values():
        found.setdefault(kind.family, []).append(kind.name)
    return found
