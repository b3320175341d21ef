"""The label schema, and the records that a label folder stores."""

from typing import Annotated, Literal

import msgspec
import xxhash
from msgspec import Meta, Struct

from curation.label.catalogue import Catalogue
from curation.label.hazards import INSTANCE, MIN_INSTANCE_FRAMES, HazardId, level_of
from curation.sources.recording import Actor
from routestore.situations import Situation

FORMAT = 2
PictureBox = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the picture
WHOLE_PICTURE: PictureBox = (0.0, 0.0, 1.0, 1.0)
Share = Annotated[float, Meta(ge=0, le=1)]


def digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(parts))


def overlap(one: PictureBox, other: PictureBox) -> float:
    """Intersection over union."""
    shared = area(intersection(one, other))
    return shared / (area(one) + area(other) - shared) if shared else 0.0


def intersection(one: PictureBox, other: PictureBox) -> PictureBox:
    return max(one[0], other[0]), max(one[1], other[1]), min(one[2], other[2]), min(one[3], other[3])


def area(box: PictureBox) -> float:
    return max(box[2] - box[0], 0.0) * max(box[3] - box[1], 0.0)


class Sighting(Struct, frozen=True, array_like=True, gc=False):
    frame: int
    actor: Actor
    box: PictureBox | None  # None when it is outside the picture


class HazardLabel(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One hazard in one recording, from `first_frame` to `last_frame` inclusive."""

    id: str
    hazard_id: HazardId
    hazard_type: str
    trigger_condition: str
    mitigation_evidence: str
    mitigated: bool
    first_frame: Annotated[int, Meta(ge=0)]
    last_frame: int
    confidence: Share
    origin: Literal["machine", "edited", "labeller"]  # `edited` is a machine's label that a labeller changed
    cue: str = ""
    key_frame: int
    box: PictureBox | None = None  # in the key frame
    hidden: bool = False  # even there, its actor is behind another or out of view
    track: tuple[Sighting, ...] = ()  # from ground truth
    confirmed_by: tuple[str, ...] = ()  # who submitted the machine's label unchanged
    labelled_by: tuple[str, ...] = ()  # who drew or changed it
    disputed: bool = False  # a labeller voted against it
    candidates: tuple[str, ...] = ()  # its hazard was split into these, and nobody has chosen yet
    also: "tuple[HazardLabel, ...]" = ()  # other hazards that the same event fits, each with its own span

    def __post_init__(self) -> None:
        if self.last_frame < self.first_frame:
            raise ValueError(f"its last frame, {self.last_frame}, is before its first, {self.first_frame}")
        if self.level == INSTANCE and len(self.frames) < MIN_INSTANCE_FRAMES:
            raise ValueError(f"an H3 label needs {MIN_INSTANCE_FRAMES} frames or more, and it has {len(self.frames)}")
        for name in ("hazard_type", "trigger_condition", "mitigation_evidence"):
            if getattr(self, name).strip().lower() in ("", "nan", "null"):
                raise ValueError(f"it has no {name}")

    @property
    def level(self) -> int:
        return level_of(self.hazard_id)

    @property
    def frames(self) -> range:
        return range(self.first_frame, self.last_frame + 1)

    @property
    def reviewed(self) -> bool:
        return bool(self.confirmed_by or self.labelled_by)

    @property
    def actor_id(self) -> int | None:
        return self.track[0].actor.id if self.track else None

    def with_also(self) -> tuple["HazardLabel", ...]:
        """For counting by hazard."""
        return (self, *self.also)

    def meets(self, other: "HazardLabel") -> bool:
        return self.first_frame <= other.last_frame and other.first_frame <= self.last_frame

    def migrated(self, catalogue: Catalogue) -> "HazardLabel | None":
        """Under today's catalogue. None if its hazard was retired."""
        ends = catalogue.resolve(self.hazard_id)
        also = tuple(filter(None, (each.migrated(catalogue) for each in self.also)))
        if len(ends) != 1:
            return msgspec.structs.replace(self, candidates=ends, also=also) if ends else None
        hazard = catalogue.current[ends[0]]
        return msgspec.structs.replace(self, hazard_id=hazard.id, hazard_type=hazard.type, candidates=(), also=also)


class LabelSheet(Struct, frozen=True, kw_only=True):
    """What the machine found in one recording."""

    format: int = FORMAT
    name: str
    kind: Literal["route", "bag"]
    folder: str  # relative to the source
    fingerprint: str  # of the recording: a route that is driven again keeps its name
    recipe: str  # of the catalogue and the rules
    length: int
    period_s: float
    situation: Situation
    picture_px: tuple[int, int]  # width and height; 0 if it has no pictures
    rejected: bool = False  # a drive that the gate kept out of data/; it counts only as coverage before cleaning
    labels: tuple[HazardLabel, ...] = ()
    marked: dict[str, list[tuple[int, int]]] = {}  # spans by failure-mode tag; under "", those flagged by cleaning
    unseen: tuple[str, ...] = ()  # staged hazards that the frames do not bear out


class Review(Struct, frozen=True, kw_only=True):
    """One labeller's answer to one task. No label means that they saw no hazard."""

    labels: tuple[HazardLabel, ...]
    confidence: Share  # that nothing else is there
    updated: str  # ISO 8601, UTC


class ReviewTask(Struct, frozen=True, kw_only=True):
    """A key frame and the frames around it, as labellers were shown them, with all their answers."""

    format: int = FORMAT
    key: str
    recording: str
    fingerprint: str
    length: int
    first_frame: int
    last_frame: int
    key_frame: int
    prelabel: HazardLabel | None
    link: str = ""  # its page in Label Studio
    reviews: dict[str, Review] = {}  # by labeller
