"""What `export` needs of a format."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from curation.export.ledger import Entry, Ledger
from routestore.frames.labels import Measurement
from routestore.frames.reader import RouteReader


class RouteJob(NamedTuple):
    entry: Entry
    route: RouteReader
    frames: list[Measurement]
    jobs: int | None  # the processes that it may use: more than one only if it is the only route


class Format(Protocol):
    @property
    def needs_map(self) -> bool: ...

    def left_out_streams(self, route: RouteReader) -> list[str]:
        """Those that the format has no place for. Raises InputError for a rig that does not fit."""

    def prepare(self, ledger: Ledger, towns: Collection[str]) -> None:
        """Runs once the towns' lanes are in the ledger, and before any route is written."""

    def write(self, ledger: Ledger, job: RouteJob) -> None:
        """Runs in a worker, beside others."""

    def remove(self, ledger: Ledger, entries: Collection[Entry]) -> None:
        """Their files may be there in full, in part or not at all."""

    def publish(self, ledger: Ledger, entries: Collection[Entry]) -> list[str]:
        """Brings what all routes share up to date. Returns the folders below OUT that a reader opens one by one."""

    def sample_ids(self, entry: Entry, frames: Sequence[int]) -> list[str] | list[int]:
        """How the format's readers know these frames."""
