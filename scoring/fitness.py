"""Whether a stored route is fit to train on. This is the only part of `scoring` that `curation` uses."""

from pathlib import Path

from routestore import manifest, ownership
from routestore.frames import folders, names
from routestore.records import RECORD_FILE, Finding
from routestore.result_file import UnscoredError
from scoring import motion, results
from scoring.settings import ScoringSettings
from scoring.verdict import Inspection, unfit_reason

MIN_SPEED_MPS = motion.MOVING_MPS  # a route is unfit unless the car holds more than this for two frames


def _fault(folder: Path, frames: int, unpaired: list[Finding]) -> Finding | None:
    if unfit := unfit_reason(results.read(folder), frames, folders.stored_rig(folder)):
        return Finding(*unfit)
    changes = manifest.verify(folder)
    # Nothing trains on the record, so a change to it alone is no damage. The route is then decoded in full.
    if damage := [change for change in changes or () if change.file != RECORD_FILE] or unpaired:
        return damage[0]
    # A matching manifest is enough only under data/, since rejected routes have one too.
    if changes == [] and names.is_published(folder):
        return None
    verdict = Inspection(folder, ScoringSettings()).verdict()
    if verdict.outcome != "accepted":
        return Finding(verdict.reason, verdict.message)
    # A drive that `drop` or `retry` has taken out of data/ is sound. So may be one that waits for its verdict.
    if ownership.withheld_in(folder):
        return Finding("withheld", "it lies in its dataset's rejected/ or staging/, which training must not see")
    return None


def check(folder: Path) -> int | Finding:
    """The number of frames of a route that is fit to train on, or else why it is not. Changes nothing."""
    try:
        frames, unpaired = folders.pair_frames(folders.list_streams(folder), folders.stored_rig(folder))
        return _fault(folder, frames, unpaired) or frames
    except UnscoredError as error:
        return Finding("unscored", str(error))
    except OSError as error:
        return Finding("unreadable", str(error))
