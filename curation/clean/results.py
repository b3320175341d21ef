"""What `clean` writes under OUT, and what its reports say."""

from typing import Literal

from msgspec import Struct, field

FORMAT = 2  # format 1 has no segments, and was written without the allow-list
MARKER_FILE = "clean.json"
BAGS_FOLDER = "bags"
BAG_FILE = "bag.json"
TIMELINE_FILE = "timeline.parquet"
FRAMES_FILE = "timeline.jsonl"  # the same rows, for `select` and `label` where pyarrow is not installed

Kind = Literal["camera", "lidar", "radar", "imu", "gnss", "odometry", "audio", "signal", "unknown"]
SENSORS: tuple[Kind, ...] = ("camera", "lidar", "radar", "imu", "gnss", "odometry")


class ClockFit(Struct, frozen=True, kw_only=True):
    """recorder's time = stamp - offset_ns - skew_ppm * (stamp - reference_ns) / 1e6"""

    method: Literal["given", "latency", "motion", "arrival"]
    reference_ns: int
    offset_ns: int
    skew_ppm: float
    lag_ns: int  # the shortest time from stamp to recorder at the reference, before any correction
    ambiguous: bool  # the offset cannot be told from latency
    residual_ns: int
    noise_ns: int  # how much of the residual the jitter of arrival can explain
    within_tolerance: bool

    @property
    def latency_ns(self) -> int:
        """The lag that is left after the correction."""
        return self.lag_ns + self.offset_ns


class Gap(Struct, frozen=True):
    after_ns: int
    before_ns: int
    missing: int


class StreamReport(Struct, kw_only=True):
    type: str
    kind: Kind
    messages: int
    declared: int | None = None
    missing: int = 0
    duplicates: int = 0
    out_of_order: int = 0
    unreadable: int = 0
    bad_stamps: int = 0
    period_ns: int | None = None
    gaps: list[Gap] = []  # the longest
    clock: ClockFit | None = None
    valid_share: float | None = None  # of the timeline
    name: str = ""  # of its tables and its media folder
    media: dict[str, int] = {}  # how many were written, measured, screened for faces, and so on
    left_out: dict[str, list[str]] = {}  # fields, by reason
    changed: dict[str, list[str]] = {}  # fields, by what was done to them
    to_keep: dict[str, str] = {}  # by reason or change, the setting that would write those fields as they are
    error: str = ""


class Segment(Struct, frozen=True):
    """A part of the timeline without a long pause."""

    start_ns: int
    frames: int


class MotionSources(Struct):
    """Where the timeline's signals come from, as `topic:field`. Empty if the bag has none."""

    speed: str = ""
    speed_unit: str = ""  # of the source
    speed_checked_against: str = ""  # the topic whose poses agree with it
    yaw_rate: str = ""
    yaw_rate_unit: str = ""
    yaw_rate_checked_against: str = ""


class Flag(Struct, frozen=True):
    """A label to review."""

    label: str
    start_ns: int
    end_ns: int
    reason: str


class BagReport(Struct, kw_only=True):
    """Damaged means that the part which could be read is published; broken, that nothing is."""

    format: int = FORMAT
    path: str  # under OUT only a file name of known words; the caller of `clean` gets the whole path
    status: Literal["clean", "findings", "damaged", "broken"]
    error: str = ""
    name: str = ""  # of its folder under OUT/bags
    source: str = ""  # changes with the size or date of the bag's files
    content: str = ""  # the same for a copy of the bag
    size_bytes: int = 0
    start_ns: int = 0
    period_ns: int = 0
    frames: int = 0
    segments: list[Segment] = []
    motion: MotionSources = field(default_factory=MotionSources)
    streams: dict[str, StreamReport] = {}
    left_out: dict[str, int] = {}  # attachments and metadata records, which are never written
    findings: list[str] = []
    tags: dict[str, int] = {}  # frames with exactly that tag or combination
    labels: int = 0
    labels_unchecked: int = 0  # a rule applies, and the signal or the map that it needs is not there
    flags: list[Flag] = []
    patterns_used: dict[str, list[int]] = {}  # the places in clean.privacy.keep and drop of those that matched
    lines_used: dict[str, list[tuple[int, int]]] = {}  # spans of lines in the files of labels and boxes
    pseudonyms: list[str] = []  # the kinds that were given
    original_names: dict[str, str] = {}  # by pseudonym. Empty under OUT, and for a bag of an earlier call


class Report(Struct, kw_only=True):
    format: int = FORMAT
    privacy: list[str]  # what was left out or let through, in sentences
    findings: list[str] = []  # about the user's files and patterns
    tolerance_ms: float
    bags: list[BagReport]
