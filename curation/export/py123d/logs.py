"""The folders of a py123d export. A log or a map appears in one rename, when it is whole."""

import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from curation.export import lane_map
from curation.export.formats import RouteJob
from curation.export.ledger import Entry, Ledger
from curation.export.py123d import arrow, ids, streams, town_map
from routestore import files
from routestore.errors import InputError
from routestore.frames.reader import RouteReader


def _log(ledger: Ledger, entry: Entry) -> Path:
    return ledger.out / "logs" / streams.split_name(entry) / entry.name


class Py123d:
    needs_map = True

    def left_out_streams(self, route: RouteReader) -> list[str]:
        ids.of(route)
        return []

    def prepare(self, ledger: Ledger, towns: Collection[str]) -> None:
        """A town's map is there before its first log. It is made anew while no log names its lanes."""
        in_use = {entry.town for entry in ledger.entries().values()}
        for town in sorted(towns):
            path = ledger.out / "maps" / arrow.DATASET / f"{arrow.DATASET}_{town_map.location(town)}.arrow"
            if town not in in_use or not path.exists():
                town_map.write(draft := ledger.draft(".map"), town, lane_map.load(ledger.lanes(town)))
                files.sync(draft)
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(path)

    def write(self, ledger: Ledger, job: RouteJob) -> None:
        draft, log = ledger.draft(job.entry.name), _log(ledger, job.entry)
        streams.LogWriter(job, lane_map.load(ledger.lanes(job.entry.town)), draft).write()
        log.parent.mkdir(parents=True, exist_ok=True)
        if not files.move_into_place(draft, log):
            ledger.forget(job.entry.name)  # or the next run would clear it away
            raise InputError(f"{log} exists, and `export` did not write it. Move it away.")

    def remove(self, ledger: Ledger, entries: Collection[Entry]) -> None:
        for entry in entries:
            shutil.rmtree(draft := ledger.draft(entry.name), ignore_errors=True)
            draft.parent.mkdir(exist_ok=True)
            with suppress(FileNotFoundError):
                _log(ledger, entry).rename(draft)
                shutil.rmtree(draft)

    def publish(self, ledger: Ledger, entries: Collection[Entry]) -> list[str]:
        return [""]

    def sample_ids(self, entry: Entry, frames: Sequence[int]) -> list[str]:
        """What `SceneFilter(scene_uuids=...)` takes."""
        return [str(streams.frame_uuid(entry, frame)) for frame in frames]


FORMAT = Py123d()
