"""A label folder. The machine's labels and the labellers' lie apart, so that neither can overwrite the other."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from curation.label import catalogue, folders
from curation.label.catalogue import Catalogue
from curation.label.records import FORMAT, Sheet, Task
from curation.label.settings import AgreementSettings, CoverageSettings
from routestore import files
from routestore.errors import InputError

T = TypeVar("T")
_MARKER = ".routewarden-labels"
_INDEX = "labels.json"


class Index(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str  # names this folder's projects in Label Studio
    source: str
    catalogue: Catalogue
    traits: tuple[str, ...] = ()  # the `source:` cues that hold for every recording
    sheets: tuple[str, ...] = ()
    agreement: AgreementSettings = AgreementSettings()
    coverage: CoverageSettings = CoverageSettings()


def _read(path: Path, kind: type[T], remedy: str) -> T:
    if (found := files.read_versioned(path, kind, FORMAT)) is None:
        raise InputError(f"{path} is missing or damaged. {remedy}")
    return found


def sheet_path(root: Path, name: str) -> Path:
    return root / "machine" / f"{name}.json"


class Store:
    def __init__(self, root: Path, index: Index) -> None:
        self.root, self.index = root, index

    @property
    def catalogue(self) -> Catalogue:
        return self.index.catalogue

    def update(self, **changes: Any) -> None:
        self.index = msgspec.structs.replace(self.index, **changes)
        files.replace(self.root / _INDEX, msgspec.json.encode(self.index))

    def adopt(self, path: str) -> None:
        """Puts the user's catalogue in force, if one is named. Stored labels migrate when they are read."""
        if path and (new := catalogue.load(Path(path))) != self.catalogue:
            if self.index.sheets:
                catalogue.check_follows(self.catalogue, new, path)
            self.update(catalogue=new)

    @cached_property
    def sheets(self) -> dict[str, Sheet]:
        remedy = "Run `routewarden label auto` again."
        return {name: _read(sheet_path(self.root, name), Sheet, remedy) for name in self.index.sheets}

    @cached_property
    def tasks(self) -> dict[str, Task]:
        remedy = "Restore it, or move it away and run `routewarden label push` and `pull` again."
        return {path.stem: _read(path, Task, remedy) for path in sorted(self.root.glob("reviews/[!.]*.json"))}

    def save_task(self, task: Task) -> None:
        if self.tasks.get(task.key) != task:
            files.replace(self.root / "reviews" / f"{task.key}.json", msgspec.json.encode(task))
            self.tasks[task.key] = task


def read(root: Path) -> Store:
    if not (root / _INDEX).is_file():
        raise InputError(f"{root} holds no labels. Make them with `routewarden label auto SRC --out {root}`.")
    return Store(root, _read(root / _INDEX, Index, "Restore it, or delete it and run `routewarden label auto` again."))


@contextmanager
def opened(root: Path) -> Iterator[Store]:
    """For changing. A folder that was copied without its hidden marker is still ours."""
    read(root)
    (root / _MARKER).touch()
    with folders.claimed(root, _MARKER):
        yield read(root)


@contextmanager
def created(root: Path, source: Path) -> Iterator[Store]:
    """Opens the labels of `source`, or begins them."""
    with folders.claimed(root, _MARKER) if not (root / _INDEX).is_file() else opened(root):
        if not (root / _INDEX).is_file():
            Store(root, Index(id=uuid.uuid4().hex[:12], source=str(source), catalogue=catalogue.load(None))).update()
        store = read(root)
        before = Path(store.index.source)
        if store.index.sheets and before.exists() and not before.samefile(source):
            raise InputError(f"{root} holds the labels of {before}. Choose another folder for those of {source}.")
        yield store
