"""Where a route's language labels lie. SimLingo's loader looks for them in two trees beside `data/`."""

import shutil
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from routestore.frames.names import ROUTE_DEPTH

FORMAT = 1
RECEIPT_FILE = "language.json"  # it marks a folder of labels as ours


class LabelKind(NamedTuple):
    name: str
    tree: str  # in place of `data`
    stream: str  # in place of `measurements`

    def folder(self, route: Path) -> Path:
        """For a published route. It holds the receipt and the stream."""
        data = route.parents[ROUTE_DEPTH]
        return data.with_name(self.tree) / route.relative_to(data)


COMMENTARY = LabelKind("commentary", "commentary", "commentary")
QUESTIONS = LabelKind("questions", "drivelm", "vqa")
KINDS = (COMMENTARY, QUESTIONS)


class Receipt(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    made_from: str  # a hash of the drive and of the generators
    eligible: int
    missing: dict[str, list[int]]  # the eligible frames that have no label, by cause

    @property
    def labelled(self) -> int:
        return self.eligible - sum(map(len, self.missing.values()))


def remove(route: Path, kind: LabelKind) -> None:
    """Labels that another tool made stay. The receipt goes last, so a removal that is killed can be repeated."""
    folder = kind.folder(route)
    if (folder / RECEIPT_FILE).is_file():
        if (folder / kind.stream).exists():
            shutil.rmtree(folder / kind.stream)
        shutil.rmtree(folder)
