"""The record of the first-contact check: what a server did in a staged scene with a known answer."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from routestore import files

FORMAT = 1


class Conditions(Struct, frozen=True):
    """What a result holds for. If any of it changes, the check is made again."""

    server_version: str
    far_from_origin: bool  # on a large map, beyond where the server moves its origin
    sensors: str
    render_every_tick: bool
    wait_for_pictures: bool


class CheckResult(Struct, frozen=True):
    """A `warning` is something that could not be measured, or a failure that these settings do not depend on."""

    name: str
    outcome: Literal["ok", "warning", "failed"]
    message: str


class FirstContactReport(Struct, frozen=True):
    conditions: Conditions
    town: str
    time: float  # seconds since 1970
    results: tuple[CheckResult, ...]

    @property
    def failures(self) -> list[CheckResult]:
        return [result for result in self.results if result.outcome == "failed"]

    @property
    def passed(self) -> bool:
        """A check that could not measure the pictures is worth making again."""
        return not self.failures and any(each.name == "pictures" and each.outcome == "ok" for each in self.results)


class _ContactsFile(Struct):
    contacts: list[FirstContactReport]
    format: int = FORMAT


def load(path: Path) -> list[FirstContactReport]:
    """The latest check under each set of conditions. Empty if the file is missing or damaged."""
    stored = files.read_versioned(path, _ContactsFile, FORMAT)
    return stored.contacts if stored else []


def add(path: Path, contact: FirstContactReport) -> None:
    others = [other for other in load(path) if other.conditions != contact.conditions]
    files.replace(path, msgspec.json.format(msgspec.json.encode(_ContactsFile([*others, contact]))))
