"""The towns and routes that the user has dropped. They keep their place in the plan, and are not driven."""

from pathlib import Path

import msgspec

from routestore import files
from routestore.layout import Layout
from routestore.plan import Planned

FORMAT = 1


class Dropped(msgspec.Struct, frozen=True):
    format: int = FORMAT
    towns: frozenset[str] = frozenset()
    routes: frozenset[str] = frozenset()  # names, or ids, which stand for all repetitions of a route

    def covers(self, planned: Planned) -> bool:
        if self.routes and (planned.name in self.routes or planned.id in self.routes):
            return True
        return planned.town in self.towns


def _path(layout: Layout) -> Path:
    return layout.root / "state" / "dropped.json"


def load(layout: Layout) -> Dropped:
    return files.read_versioned(_path(layout), Dropped, FORMAT) or Dropped()


def save(layout: Layout, dropped: Dropped) -> None:
    files.replace_with_copy(_path(layout), msgspec.json.encode(dropped, order="deterministic"))
