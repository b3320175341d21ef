"""A label folder. Machine-made labels and labellers' answers are stored apart, so neither overwrites the other."""

import hmac
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from curation import out_folder
from curation.label import catalogue
from curation.label.catalogue import Catalogue
from curation.label.records import FORMAT, HazardLabel, LabelSheet, ReviewTask
from curation.label.settings import AgreementSettings, CoverageSettings, LabelSettings
from curation.risk_settings import RiskSettings
from routestore import files
from routestore.errors import InputError

T = TypeVar("T")
_MARKER = ".routewarden-labels"
_INDEX = "labels.json"


class LabelIndex(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str  # names this folder's projects in Label Studio
    source: str
    catalogue: Catalogue
    traits: tuple[str, ...] = ()  # the `source:` cues that hold for every recording
    sheets: tuple[str, ...] = ()
    risk: RiskSettings = RiskSettings()
    agreement: AgreementSettings = AgreementSettings()
    coverage: CoverageSettings = CoverageSettings()


def _read(path: Path, kind: type[T], remedy: str) -> T:
    if (found := files.read_versioned(path, kind, FORMAT)) is None:
        raise InputError(f"{path} is missing or damaged. {remedy}")
    return found


def sheet_path(root: Path, name: str) -> Path:
    return root / "machine" / f"{name}.json"


class LabelStore:
    def __init__(self, root: Path, index: LabelIndex) -> None:
        self.root, self.index = root, index

    @property
    def catalogue(self) -> Catalogue:
        return self.index.catalogue

    def update(self, **changes: Any) -> None:
        self.index = msgspec.structs.replace(self.index, format=FORMAT, **changes)
        files.replace(self.root / _INDEX, msgspec.json.encode(self.index))

    def alias(self, account: str) -> str:
        """The same for one account throughout this folder, and another in the next."""
        return f"labeller-{hmac.digest(self.index.id.encode(), account.encode(), 'sha256')[:4].hex()}"

    def unnamed(self, label: HazardLabel) -> HazardLabel:
        """For files that travel with a dataset, where the labellers' e-mail addresses do not belong."""
        confirmed, labelled = (tuple(sorted(map(self.alias, who))) for who in (label.confirmed_by, label.labelled_by))
        return msgspec.structs.replace(label, confirmed_by=confirmed, labelled_by=labelled)

    def following(self, path: str) -> Catalogue:
        """The user's catalogue, if one is named and these labels can move to it. With none named, their own."""
        if not path:
            return self.catalogue
        new = catalogue.load(Path(path))
        if self.index.sheets:
            catalogue.check_follows(self.catalogue, new, path)
        return new

    def adopt(self, settings: LabelSettings) -> None:
        """`settings` build on those `remembered`. Stored labels migrate to a new catalogue when they are read."""
        new = self.following(settings.catalogue)
        self.update(catalogue=new, agreement=settings.agreement, coverage=settings.coverage)

    @cached_property
    def sheets(self) -> dict[str, LabelSheet]:
        remedy = "Run `routewarden label auto` again."
        return {name: _read(sheet_path(self.root, name), LabelSheet, remedy) for name in self.index.sheets}

    @cached_property
    def tasks(self) -> dict[str, ReviewTask]:
        remedy = "Restore it, or move it away and run `routewarden label push` and `pull` again."
        return {path.stem: _read(path, ReviewTask, remedy) for path in sorted(self.root.glob("reviews/[!.]*.json"))}

    def save_task(self, task: ReviewTask) -> None:
        if self.tasks.get(task.key) != task:
            files.replace(self.root / "reviews" / f"{task.key}.json", msgspec.json.encode(task))
            self.tasks[task.key] = task


def _index(root: Path) -> LabelIndex | None:
    path = root / _INDEX
    return (
        _read(path, LabelIndex, "Restore it, or delete it and run `routewarden label auto` again.")
        if path.is_file()
        else None
    )


def read(root: Path) -> LabelStore:
    if (index := _index(root)) is None:
        raise InputError(f"{root} holds no labels. Make them with `routewarden label auto SRC --out {root}`.")
    if not index.sheets:
        raise InputError(f"{root} is unfinished. Run `routewarden label auto {index.source} --out {root}` to its end.")
    return LabelStore(root, index)


def remembered(root: Path) -> dict[str, Any]:
    """The settings that a label folder keeps, by dotted key. Each holds until the user gives that setting again."""
    if (index := _index(root)) is None:
        return {}
    tables = {"risk": index.risk, "label.agreement": index.agreement, "label.coverage": index.coverage}
    plain = msgspec.json.decode(msgspec.json.encode(tables))
    return {f"{table}.{key}": value for table, values in plain.items() for key, value in values.items()}


def catalogue_for(root: Path | None, path: str) -> Catalogue:
    """The one that would be in force in `root`, if any, with the user's file at `path`, if any."""
    folder = read(root) if root else LabelStore(Path(), LabelIndex(id="", source="", catalogue=catalogue.load(None)))
    return folder.following(path)


@contextmanager
def opened(root: Path) -> Iterator[LabelStore]:
    """Opens a label folder for writing, and locks it."""
    read(root)
    with out_folder.claimed(root, _MARKER, _INDEX):
        yield read(root)


def check(root: Path, source: Path) -> None:
    """Refuses a folder that cannot take the labels of `source`. Writes nothing."""
    index = _index(root)
    out_folder.check(root, _MARKER, _INDEX)
    if index and index.sheets and (before := Path(index.source)) != source:
        sheets = LabelStore(root, index).sheets.values()
        moved = not before.exists() and any((source / sheet.folder).is_dir() for sheet in sheets)
        if not (moved or (before.exists() and source.exists() and before.samefile(source))):
            raise InputError(f"{root} holds the labels of {before}. Choose another folder for those of {source}.")


@contextmanager
def created(root: Path, source: Path) -> Iterator[LabelStore]:
    """Opens the labels of `source`, or begins them."""
    with out_folder.claimed(root, _MARKER, _INDEX):
        check(root, source)
        fresh = LabelIndex(id=uuid.uuid4().hex[:12], source=str(source), catalogue=catalogue.load(None))
        store = LabelStore(root, _index(root) or fresh)
        store.update()
        yield store
