"""`selection.json`: what was kept, and why."""

from msgspec import Struct

from curation.select.signals import ValueSignals
from curation.sources.find import LeftOut

FORMAT = 2  # format 1 has no `sampling`
SELECTION_FILE = "selection.json"


class KeptClip(Struct, frozen=True, kw_only=True):
    """Frames have the source's numbers, and both ends are included."""

    route: str  # the name of the route's or bag's folder
    first_frame: int
    last_frame: int
    signals: ValueSignals  # at the peak
    reason: str
    value: float
    peak_frame: int
    random: bool
    source: str  # that folder, relative to SRC
    folder: str  # the clip's own, relative to OUT
    stored_first_frame: int  # which is 0000 in that folder: the clip with its context
    stored_last_frame: int


class Round(Struct, frozen=True):
    """The models that were fitted to the samples of one round."""

    samples: int
    error_m: float  # on all candidates


class SampleSummary(Struct, frozen=True, kw_only=True):
    """Of the frames in `samples.json`."""

    kept_share: float  # frames_kept over the selection's frames_seen
    frames_kept: int
    candidates: int  # the frames that have the future which a loader reads
    recordings: int  # that gave a sample
    kinds: dict[str, tuple[int, int]]  # of each kind of frame, the samples and the candidates
    rounds: list[Round]  # all but the last


class Selection(Struct, kw_only=True):
    """The fields that are not about SRC or `sampling` are about the clips."""

    format: int = FORMAT
    source: str
    keep: float
    kept_share: float  # frames_kept over frames_seen
    frames_seen: int
    frames_kept: int  # in the clips, without their context
    frames_stored: int  # with it
    recordings: int
    cold_start: bool
    model: str
    recalibrated: bool
    threshold: float
    threshold_quantile: float  # the share of scored frames below it
    floor_share: float  # of all frames, to be drawn at random
    dropped_still: int
    dropped_duplicate: int
    sampling: SampleSummary
    clips: list[KeptClip]
    left_out: list[LeftOut]
