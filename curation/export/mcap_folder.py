"""A dataset as ROS 2 bags: OUT/<split>/<route>.mcap."""

from collections.abc import Collection, Sequence
from pathlib import Path

from curation.export import mcap
from curation.export.formats import RouteJob
from curation.export.ledger import Entry, Ledger
from routestore.frames.reader import RouteReader


def _file(ledger: Ledger, entry: Entry) -> Path:
    return ledger.out / entry.split / f"{entry.name}.mcap"


class McapFolder:
    needs_map = False

    def left_out_streams(self, route: RouteReader) -> list[str]:
        return [stream.name for stream in route.rig.birds_eye_streams]

    def prepare(self, ledger: Ledger, towns: Collection[str]) -> None:
        """The bags share nothing."""

    def write(self, ledger: Ledger, job: RouteJob) -> None:
        path = _file(ledger, job.entry)
        path.parent.mkdir(exist_ok=True)
        mcap.write(job.route, job.frames, ledger.draft(job.entry.name), path)

    def remove(self, ledger: Ledger, entries: Collection[Entry]) -> None:
        for entry in entries:
            _file(ledger, entry).unlink(missing_ok=True)

    def publish(self, ledger: Ledger, entries: Collection[Entry]) -> list[str]:
        return [""]

    def sample_ids(self, entry: Entry, frames: Sequence[int]) -> list[int]:
        """Their times, in nanoseconds."""
        return [mcap.START_NS + frame * 10**9 // entry.rate_hz for frame in frames]


FORMAT = McapFolder()
