"""Which hazards of the catalogue a dataset shows, before and after cleaning, and the routes that would add the rest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import get_args

import msgspec
import numpy as np
from msgspec import Struct

from curation.label.catalogue import Catalogue
from curation.label.hazards import DATASET, INSTANCE, MIN_INSTANCE_FRAMES, OWN_FAMILY, HazardDefinition, level_of
from curation.label.records import HazardLabel, LabelSheet, digest
from curation.label.settings import CoverageSettings
from curation.label.state import LabelState
from routestore.situations import Daytime, Order, Situation, Sky

_Key = tuple[str, str, str]  # hazard id, sky, daytime


class Cell(Struct, frozen=True, kw_only=True):
    """One thing to cover, and how many recordings show it."""

    hazard_id: str
    hazard_type: str
    sky: str
    daytime: str
    critical: bool
    before: int
    after: int
    reviewed: int  # of those after, with a label that a labeller confirmed, changed or drew
    covered: bool
    collectable: bool  # `run` can be asked for it

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (f"{self.hazard_id} {self.hazard_type}", self.sky, self.daytime)))


class Coverage(Struct, frozen=True, kw_only=True):
    catalogue_version: int
    denominator: int
    denominator_is: str
    min_recordings: int
    covered_before: int
    covered_after: int
    lost: list[str]  # covered before cleaning, and not after
    labels_lost: dict[str, int]  # by cause
    cells: list[Cell]
    orders: list[Order]


def _agree(one: str, other: str) -> bool:
    """An empty value agrees with any."""
    return not one or not other or one == other


def _keys(catalogue: Catalogue, across: Sequence[str]) -> Iterator[_Key]:
    skies = get_args(Sky) if "sky" in across else ("",)
    daytimes = get_args(Daytime) if "daytime" in across else ("",)
    for hazard_id, hazard in catalogue.current.items():
        if level_of(hazard_id) == INSTANCE:
            tied = hazard.collect  # a hazard of the night is not asked for by day
            for sky, daytime in product(skies, daytimes):
                if _agree(sky, tied.sky) and _agree(daytime, tied.daytime):
                    yield hazard_id, sky, daytime
        elif level_of(hazard_id) != DATASET:
            yield hazard_id, "", ""


def _key(label: HazardLabel, situation: Situation, across: Sequence[str]) -> _Key:
    if label.level != INSTANCE:
        return label.hazard_id, "", ""
    sky = situation.sky if "sky" in across else ""
    daytime = situation.daytime if "daytime" in across else ""
    return label.hazard_id, sky, daytime


def _losses(sheet: LabelSheet, state: LabelState, settings: CoverageSettings) -> Iterator[tuple[HazardLabel, str]]:
    """Each label, with the reason why cleaning removes it. The reason is empty for one that stays."""
    usable = np.ones(sheet.length, bool)
    for tag in ("", *settings.drop_tags):
        for first, last in sheet.marked.get(tag, ()):
            usable[first : last + 1] = False
    labels, overruled = state.settled[sheet.name]
    yield from ((each, "overruled by labellers") for label in overruled for each in label.with_also())
    for label in (each for event in labels for each in event.with_also()):
        left = usable[label.first_frame : label.last_frame + 1].sum()
        whole = left >= (MIN_INSTANCE_FRAMES if label.level == INSTANCE else 1)
        if sheet.rejected:
            yield label, "in rejected drives"
        else:
            yield label, "" if whole else "in flagged or dropped frames"


def _order_fields(hazard: HazardDefinition, sky: str, daytime: str) -> dict[str, str]:
    """The fields of an order that would show it, or none."""
    cues = (cue.replace("staged:", "hazard:").partition(":") for cue in hazard.cues if cue != f"staged:{OWN_FAMILY}")
    cued = next(({kind: value} for kind, _, value in cues if kind in ("hazard", "sky", "daytime")), {})
    own = msgspec.to_builtins(hazard.collect) or cued
    return {name: value for name, value in ({"sky": sky, "daytime": daytime} | own).items() if own and value}


def _towns(state: LabelState) -> dict[str, str]:
    """For each kind of staged hazard, the town that has shown it most. Not every town has room for every kind."""
    seen = Counter(
        (label.cue.removeprefix("staged:"), sheet.situation.town)
        for sheet in state.sheets.values()
        for label in sheet.labels
        if label.cue.startswith("staged:") and sheet.situation.town
    )
    return dict(pair for pair, _ in reversed(seen.most_common()))


def _orders(gaps: Sequence[tuple[dict[str, str], int]], batch: str) -> list[Order]:
    """One route fills several gaps where they do not ask for different things."""
    orders: list[tuple[dict[str, str], int]] = []
    for fields, routes in sorted(gaps, key=lambda wanted: ("hazard" not in wanted[0], -len(wanted[0]))):
        at = next((at for at, (other, _) in enumerate(orders) if other | fields == fields | other), None)
        if at is None:
            orders.append((fields, routes))
        else:
            orders[at] = orders[at][0] | fields, max(orders[at][1], routes)
    return [msgspec.convert({**fields, "routes": routes, "batch": batch}, Order) for fields, routes in orders]


def measure(state: LabelState, catalogue: Catalogue, settings: CoverageSettings) -> Coverage:
    before, after, reviewed = Counter[_Key](), Counter[_Key](), Counter[_Key]()
    lost = Counter[str]()
    for sheet in state.sheets.values():
        losses = [
            (_key(label, sheet.situation, settings.across), label, loss)
            for label, loss in _losses(sheet, state, settings)
            if not label.candidates
        ]
        before.update({key for key, _, _ in losses})
        after.update({key for key, _, loss in losses if not loss})
        reviewed.update({key for key, label, loss in losses if not loss and label.reviewed})
        lost.update(loss for _, _, loss in losses if loss)
    cells, gaps, needed = [], [], settings.min_recordings
    towns = _towns(state)
    for key in _keys(catalogue, settings.across):
        hazard = catalogue.current[key[0]]
        wanted = _order_fields(hazard, *key[1:])
        if wanted and after[key] < needed:
            wanted = {"town": towns[wanted["hazard"]]} | wanted if wanted.get("hazard") in towns else wanted
            gaps.append((wanted, needed - after[key]))
        cell = Cell(
            hazard_id=hazard.id,
            hazard_type=hazard.type,
            sky=key[1],
            daytime=key[2],
            critical=hazard.critical,
            before=before[key],
            after=after[key],
            reviewed=reviewed[key],
            covered=after[key] >= needed,
            collectable=bool(wanted),
        )
        cells.append(cell)
    crossed = f", with H3 across each {' and '.join(sorted(set(settings.across)))}" if settings.across else ""
    return Coverage(
        catalogue_version=catalogue.version,
        denominator=len(cells),
        denominator_is=f"the H1 to H3 hazards of catalogue version {catalogue.version}{crossed}",
        min_recordings=needed,
        covered_before=sum(cell.before >= needed for cell in cells),
        covered_after=sum(cell.covered for cell in cells),
        lost=[cell.name for cell in cells if cell.before >= needed and not cell.covered],
        labels_lost=dict(lost),
        cells=cells,
        # The batch's name changes with the recordings, so a gap that stays open after more driving is ordered again.
        orders=_orders(gaps, f"gaps-{digest(sorted(state.sheets))[:8]}"),
    )
