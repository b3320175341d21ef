"""Where everything lives under DIR."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from routestore.errors import InputError
from routestore.frames.names import RESERVED_WORDS

STANDIN_RUN = "standin"
REAL_RUN = "carla"
TASK_PREFIX = "task-"
RECOVERIES = "recoveries"  # in a student's drive, while that is in staging/
_RECOVERY_MARK = "_takeover"
ATTEMPT_PATTERN = r"Town\w+_Rep\d+_[0-9a-f]{16}(?:_takeover\d+)?\.\d+"  # a drive's folder: <route>.<attempt>
OWN_FOLDERS = ("data", "rejected", "staging", "state", "run", "logs")
OWN_NAMES = (".routewarden", "config.toml", *OWN_FOLDERS)


def recovery_name(planned: str, number: int) -> str:
    return f"{planned}{_RECOVERY_MARK}{number}"


def planned_name(route: str) -> str:
    """Of the planned route that a recovery was cut from. Any other name stays as it is."""
    planned, _, number = route.rpartition(_RECOVERY_MARK)
    return planned if planned and number.isdecimal() else route


class Layout(NamedTuple):
    """The paths of one writer: a lone daemon, or one `task` of an array with its own subfolders."""

    root: Path
    task: int | None = None

    def _own(self, name: str) -> Path:
        return self.root / name if self.task is None else self.root / name / f"{TASK_PREFIX}{self.task}"

    @property
    def marker(self) -> Path:
        """Says that the folder is a dataset, whatever the file holds."""
        return self.root / ".routewarden"

    @property
    def config(self) -> Path:
        return self.root / "config.toml"

    @property
    def config_copy(self) -> Path:
        """config.toml as the last command that stored settings left it."""
        return self.root / "state" / "config.toml.copy"

    @property
    def lock(self) -> Path:
        return self.run / "daemon.lock"

    @property
    def data(self) -> Path:
        return self.root / "data" / "simlingo"

    @property
    def rejected(self) -> Path:
        """Holds a folder `<route>.<attempt>` for each rejected drive."""
        return self.root / "rejected"

    @property
    def student_drives(self) -> Path:
        """Holds the evidence and the record of each finished drive whose recoveries have been published."""
        return self.root / "state" / "drives"

    @property
    def evaluation_marker(self) -> Path:
        return self.root / "state" / "evaluation"

    @property
    def is_evaluation(self) -> bool:
        """Its drives then go to `evaluation`, and none to data/."""
        return os.path.isfile(self.evaluation_marker)

    @property
    def evaluation(self) -> Path:
        return self.root / "evaluation"

    def evaluated_route(self, name: str) -> Path:
        return self.evaluation / "drives" / name

    def evaluated(self) -> list[Path]:
        """The folders of the drives that have a score."""
        return sorted(self.evaluation.glob("drives/Town*")) if self.is_evaluation else []

    @property
    def plan(self) -> Path:
        return self.root / "state" / "plan.json"

    @property
    def maps(self) -> Path:
        """Holds each town's OpenDRIVE. The tasks of an array share it."""
        return self.root / "state" / "maps"

    @property
    def run(self) -> Path:
        return self._own("run")

    @property
    def logs(self) -> Path:
        return self._own("logs")

    @property
    def state(self) -> Path:
        return self._own("state")

    @property
    def staging(self) -> Path:
        return self._own("staging")

    @property
    def events(self) -> Path:
        return self.logs / "events.jsonl"

    @property
    def journal(self) -> Path:
        return self.state / "journal.jsonl"

    @property
    def retries(self) -> Path:
        """The journal of `retry`, which a running daemon follows."""
        return self.root / "state" / "retry.jsonl"

    @property
    def status(self) -> Path:
        return self.state / "status.json"

    @property
    def first_contact(self) -> Path:
        return self.state / "first_contact.json"

    @property
    def route_index(self) -> Path:
        """Of the routes that this writer has published."""
        return self.state / "routes.index"

    def all_indexes(self) -> list[Path]:
        lone = Layout(self.root).route_index
        return [lone, *lone.parent.glob(f"{TASK_PREFIX}*/{lone.name}")]

    def all_journals(self) -> list[Path]:
        state = self.root / "state"
        return sorted(filter(Path.is_file, [*state.glob("*.jsonl"), *state.glob(f"{TASK_PREFIX}*/*.jsonl")]))

    def writers(self) -> list["Layout"]:
        """The lone daemon's layout, then that of every task that has ever run here."""
        tasks = (path.name.removeprefix(TASK_PREFIX) for path in (self.root / "run").glob(f"{TASK_PREFIX}*"))
        numbers = sorted(int(task) for task in tasks if task.isdecimal())
        return [Layout(self.root), *(Layout(self.root, number) for number in numbers)]

    def destination(self, run: str, split: str, group: str, name: str) -> Path:
        return self.data / run / f"routes_{split}" / f"{group}_Repetition0" / name

    def published(self) -> Iterator[os.DirEntry[str]]:
        """Every route folder that training can see."""
        for group in sorted(self.data.glob("*/*/*")):
            if group.is_dir():
                with os.scandir(group) as entries:
                    yield from (entry for entry in entries if entry.is_dir())

    def recoveries_of(self, planned: str) -> list[Path]:
        """Those that are published."""
        return sorted(self.data.glob(f"*/*/*/{planned}{_RECOVERY_MARK}*"))

    def finished(self) -> dict[str, str]:
        """The paths of the routes that are done, by name. For a student's route that is its drive, and no recovery."""
        drives = {path.name: str(path) for path in (*self.student_drives.glob("Town*"), *self.evaluated())}
        return {entry.name: entry.path for entry in self.published() if planned_name(entry.name) == entry.name} | drives


def check_loadable(root: Path) -> None:
    """Refuses a DIR whose absolute path the SimLingo or carla_garage loader cannot read."""
    path = str(root.resolve())
    if not path.isascii():
        problem = "holds a character outside ASCII, on which both loaders fail"
    elif word := next((word for word in RESERVED_WORDS if word in path), None):
        problem = f"holds '{word}', which SimLingo's loader looks for in the whole path"
    elif any(character in path for character in "*?["):
        problem = "holds one of * ? [, which SimLingo's loader reads as a pattern"
    else:
        return
    raise InputError(f"{path}: the path {problem}. Choose another folder.")
