"""The hazard catalogue: the built-in hazards, the user's own, and how each version follows from the last.

An id is never used again for something else. So a label of any age migrates by following the changes from its id.
"""

import difflib
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, get_args

import msgspec
import tomli
from msgspec import Meta, Struct, field

from curation.label.hazards import (
    BUILT_IN,
    DATASET,
    GIVE_WAY,
    INSTANCE,
    OWN_FAMILY,
    RECORDING,
    SPAN,
    HazardDefinition,
    HazardId,
    level_of,
)
from curation.sources.recording import ActorClass
from routestore import files
from routestore.errors import InputError
from routestore.situations import Daytime, HazardKind, Situation, Sky

_RULE = rf"rule:[^/]+(/({'|'.join(get_args(ActorClass))}))?"
_STAGED = f"staged:({'|'.join(get_args(HazardKind))}|{OWN_FAMILY})"
_CUES = {
    DATASET: "source:(route|standin|bag|any)",
    RECORDING: f"sky:({'|'.join(get_args(Sky))})|daytime:({'|'.join(get_args(Daytime))})",
    SPAN: rf"tag:[A-Z_+]+|{_STAGED}|{_RULE}",
    INSTANCE: f"{_STAGED}|{_RULE}",
}


class CatalogueChange(Struct, frozen=True, forbid_unknown_fields=True):
    """A rename (one id to one), a merge (several to one), a split (one to several) or a retirement (to none)."""

    version: Annotated[int, Meta(ge=2)]
    old: Annotated[tuple[HazardId, ...], Meta(min_length=1)] = field(name="from")
    new: tuple[HazardId, ...] = field(name="to")


class Catalogue(Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    version: Annotated[int, Meta(ge=1, le=1_000_000)]
    # With those that a change has replaced.
    hazards: Annotated[tuple[HazardDefinition, ...], Meta(max_length=2000)] = ()
    changes: Annotated[tuple[CatalogueChange, ...], Meta(max_length=2000)] = ()

    @cached_property
    def _successors(self) -> dict[str, tuple[str, ...]]:
        found: dict[str, tuple[str, ...]] = {}
        for change in sorted(self.changes, key=lambda change: -change.version):
            ends = tuple(dict.fromkeys(end for new in change.new for end in found.get(new, (new,))))
            found |= {old: ends for old in change.old if old not in change.new}
        return found

    @cached_property
    def current(self) -> dict[str, HazardDefinition]:
        """By id. A hazard inherits from those that it replaces, but no cue can tell the parts of a split apart."""
        found = {hazard.id: hazard for hazard in self.hazards if hazard.id not in self._successors}
        for old in self.hazards:
            for end in (ends := self._successors.get(old.id, ())):
                successor = found[end]
                found[end] = msgspec.structs.replace(
                    successor,
                    cues=tuple(dict.fromkeys((*successor.cues, *old.cues))) if len(ends) == 1 else successor.cues,
                    collect=old.collect if len(ends) == 1 and successor.collect == Situation() else successor.collect,
                    critical=successor.critical or old.critical,
                    crash_share=successor.crash_share + old.crash_share / len(ends),
                )
        return dict(sorted(found.items()))

    def knows(self, hazard_id: str) -> bool:
        return hazard_id in self.current or hazard_id in self._successors

    def resolve(self, hazard_id: str) -> tuple[str, ...]:
        """What an id of any version stands for now: nothing if it was retired, and several ids if it was split."""
        return self._successors.get(hazard_id, (hazard_id,))

    def find(self, name: str, place: str) -> tuple[str, ...]:
        """Resolves an id or a type that a user wrote."""
        names = {hazard.type.lower(): hazard.id for hazard in (*self.hazards, *self.current.values())}
        if self.knows(hazard_id := names.get(name.lower(), name.upper())):
            return self.resolve(hazard_id)
        close = difflib.get_close_matches(name, [*names, *self.current], 1)
        remedy = f"Did you mean {close[0]}?" if close else "`routewarden label catalogue` lists the ids and types."
        raise InputError(f"{place}: the catalogue has no hazard {name[:80]!r}. {remedy}")


def _check_hazards(own: Catalogue) -> None:
    seen = set()
    for hazard in own.hazards:
        if hazard.id in seen:
            raise ValueError(f"{hazard.id} is defined twice. Give each hazard an id of its own")
        seen.add(hazard.id)
        for cue in hazard.cues:
            if not re.fullmatch(_CUES[level_of(hazard.id)], cue):
                raise ValueError(f"{hazard.id} cannot have the cue {cue!r}. It must match {_CUES[level_of(hazard.id)]}")


def _check_changes(catalogue: Catalogue) -> None:
    ended: dict[str, int] = {}
    for change in catalogue.changes:
        name = f"the change from {', '.join(change.old)}"
        if change.version > catalogue.version:
            raise ValueError(f"{name} is of version {change.version}. Raise the file's own version to that")
        if len(set(map(level_of, change.old + change.new))) > 1:
            raise ValueError(f"{name} crosses levels, whose labels differ in grain. Retire it, and add a new hazard")
        if len(change.new) > 1 and set(change.old) & set(change.new):
            raise ValueError(f"{name} keeps its id for one part of a split. Give every part a new id")
        for old in set(change.old) - set(change.new):
            if old in ended:
                raise ValueError(f"{old} is replaced twice. Name it under `from` in one change only")
            ended[old] = change.version
    defined = {hazard.id for hazard in catalogue.hazards}
    for change in catalogue.changes:
        for new in change.new:
            if new in ended and ended[new] <= change.version:
                raise ValueError(f"{new} ends in version {ended[new]}, and no id is used again. Choose a new one")
            if new not in ended and new not in defined:
                raise ValueError(f"a change leads to {new}, which is not defined. Add it under [[hazards]]")


def load(path: Path | None) -> Catalogue:
    """The built-in catalogue, with the user's file on top. A hazard there replaces the built-in one of its id."""
    if path is None:
        return Catalogue(1, BUILT_IN)
    try:
        own = msgspec.convert(tomli.loads(files.user_text(path, max_mib=1)), Catalogue)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        hint = " An id is level, trigger and number, such as H3-ANI-01." if "H[0-3]" in str(error) else ""
        raise InputError(f"{path} is no hazard catalogue: {error}.{hint} Mend it there.") from None
    own_types = {hazard.type.lower() for hazard in own.hazards}
    built_in = (hazard for hazard in BUILT_IN if hazard.id not in GIVE_WAY or hazard.type not in own_types)
    hazards = {hazard.id: hazard for hazard in (*built_in, *own.hazards)}
    catalogue = Catalogue(own.version, tuple(hazards.values()), own.changes)
    try:
        _check_hazards(own)
        _check_changes(catalogue)
        types: dict[str, str] = {}
        for hazard in catalogue.current.values():
            if (other := types.setdefault(hazard.type.lower(), hazard.id)) != hazard.id:
                raise ValueError(f"{other} and {hazard.id} are both of type {hazard.type}. Rename or merge them")
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from None
    return catalogue


def with_new_built_ins(stored: Catalogue) -> Catalogue:
    """A label folder remembers its catalogue, and an earlier release knew fewer hazards."""
    types = {hazard.type.lower() for hazard in stored.hazards}
    new = (hazard for hazard in BUILT_IN if not stored.knows(hazard.id) and hazard.type not in types)
    return Catalogue(stored.version, (*stored.hazards, *new), stored.changes)


def check_follows(old: Catalogue, new: Catalogue, place: str) -> None:
    """Refuses a catalogue under which labels of the old one would be lost, or change their meaning unannounced."""
    if new.version < old.version:
        raise InputError(f"{place} is version {new.version}, and the labels are at {old.version}. Use the newer file.")
    for hazard_id in (*old.current, *(each for change in old.changes for each in change.old)):
        if not new.knows(hazard_id):
            raise InputError(
                f"{place} does not say what became of {hazard_id}. Keep it, or name it under `from` in [[changes]]."
            )
    kept = all(key in new.current and new.current[key].type == hazard.type for key, hazard in old.current.items())
    if new.version == old.version and not (kept and set(old.changes) == set(new.changes)):
        raise InputError(f"{place} changes hazards of version {old.version}. Raise its version to {old.version + 1}.")
