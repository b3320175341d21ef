"""The labelling form: its config, a pre-label as its results, and a labeller's results as validated labels."""

import math
import zlib
from collections import defaultdict
from statistics import fmean
from typing import Annotated, Any
from xml.etree import ElementTree

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from curation.label import arbitration
from curation.label.catalogue import Catalogue
from curation.label.hazards import DATASET, INSTANCE, RECORDING, level_of
from curation.label.records import (
    WHOLE_PICTURE,
    HazardLabel,
    PictureBox,
    Review,
    ReviewTask,
    area,
    intersection,
    overlap,
)

Json = dict[str, Any]
_STARS = 5
_UNRATED = 3
_SAME_ACTOR = 0.3  # the least overlap of a redrawn box with the pre-label's
_COLOURS = ("#d2402f", "#2f6fde", "#178a5b", "#b97400", "#8552d6", "#c2338f", "#0b8793")
_STARS_MEAN = "1 star: sure. 5 stars: a guess."
_Rating = Annotated[int, Meta(ge=0, le=_STARS)] | None


class _FormResult(Struct):
    from_name: str
    value: Json
    id: str = ""


class _Rectangle(Struct):
    x: float
    y: float
    width: float
    height: float
    rectanglelabels: tuple[str]
    rotation: float = 0.0


def _add(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, attributes)


def _choice(hazard_id: str, hazard_type: str) -> str:
    return f"{hazard_id} {hazard_type}"


def config(catalogue: Catalogue) -> str:
    view = ElementTree.Element("View")
    _add(view, "Text", name="about", value="$about")
    _add(view, "Image", name="image", value="$image", zoom="true", zoomControl="true", maxWidth="100%")
    labels = _add(view, "RectangleLabels", name="hazard", toName="image", canRotate="false", opacity="0.1")
    for hazard in (hazard for hazard in catalogue.current.values() if level_of(hazard.id) != DATASET):
        colour = _COLOURS[zlib.crc32(hazard.id.encode()) % len(_COLOURS)]
        hint = hazard.trigger_condition.replace("$", "\N{FULLWIDTH DOLLAR SIGN}")  # `$name` would ask for task data
        _add(labels, "Label", value=_choice(hazard.id, hazard.type), hint=hint, background=colour)
    region = _add(view, "View", visibleWhen="region-selected")
    each = {"toName": "image", "perRegion": "true"}
    _add(region, "Header", value=f"Uncertainty. {_STARS_MEAN}", size="5")
    _add(region, "Rating", name="uncertainty", maxRating=str(_STARS), required="true", **each)
    _add(region, "Header", value="First and last frame. If empty, those named above.", size="5")
    for name in ("first_frame", "last_frame"):
        _add(region, "Number", name=name, min="0", **each)
    _add(region, "Header", value="Trigger condition. If empty, the catalogue's.", size="5")
    _add(region, "TextArea", name="trigger_condition", editable="true", maxSubmissions="1", **each)
    _add(region, "Header", value="Was it mitigated, and what shows that?", size="5")
    choices = _add(region, "Choices", name="mitigated", showInline="true", required="true", **each)
    for answer in ("yes", "no"):
        _add(choices, "Choice", value=answer)
    _add(region, "TextArea", name="mitigation_evidence", editable="true", maxSubmissions="1", required="true", **each)
    otherwise = _add(view, "View", visibleWhen="no-region-selected")
    _add(otherwise, "Header", value=f"If you see no hazard: your uncertainty. {_STARS_MEAN}", size="5")
    _add(otherwise, "Rating", name="absence", toName="image", maxRating=str(_STARS))
    _add(view, "Header", value="The frames around it, by number", size="5")
    _add(view, "Image", name="strip", value="$strip", zoom="true", maxWidth="100%")
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode")


def results(label: HazardLabel, width_px: int, height_px: int) -> list[Json]:
    """All but the rating, which is the labeller's own. A hazard with no actor has the whole picture as its box."""
    left, top, right, bottom = (100 * share for share in label.box or WHOLE_PICTURE)
    box = {"x": left, "y": top, "width": right - left, "height": bottom - top, "rotation": 0}
    region = {"id": label.id, "to_name": "image", "original_width": width_px, "original_height": height_px}
    fields = (
        ("hazard", "rectanglelabels", "rectanglelabels", [_choice(label.hazard_id, label.hazard_type)]),
        ("first_frame", "number", "number", label.first_frame),
        ("last_frame", "number", "number", label.last_frame),
        ("trigger_condition", "textarea", "text", [label.trigger_condition]),
        ("mitigated", "choices", "choices", ["yes" if label.mitigated else "no"]),
        ("mitigation_evidence", "textarea", "text", [label.mitigation_evidence]),
    )
    return [
        region | {"from_name": name, "type": kind, "value": box | {key: value}} for name, kind, key, value in fields
    ]


def _field(fields: dict[str, Json], name: str, key: str, kind: Any) -> Any:
    try:
        return msgspec.convert(fields.get(name, {}).get(key), kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"its {name} will not do: {error}" if name in fields else f"it has no {name}") from None


def _confidence(stars: int | None) -> float:
    return round(1 - ((stars or _UNRATED) - 1) / _STARS, 3)


def _box(drawn: _Rectangle) -> PictureBox:
    edges = drawn.x / 100, drawn.y / 100, (drawn.x + drawn.width) / 100, (drawn.y + drawn.height) / 100
    if not all(map(math.isfinite, edges)) or min(edges) < -0.01 or max(edges) > 1.01 or drawn.rotation:
        raise ValueError("its box is turned, or lies outside the picture")
    if not area(box := intersection(edges, WHOLE_PICTURE)):
        raise ValueError("its box is empty")
    return round(box[0], 4), round(box[1], 4), round(box[2], 4), round(box[3], 4)


def _names(prelabel: HazardLabel, catalogue: Catalogue) -> set[str]:
    """The ids that it may have been shown under."""
    ends = catalogue.resolve(prelabel.hazard_id)
    ids = (each for change in catalogue.changes for each in change.old + change.new)
    return {prelabel.hazard_id, *(each for each in ids if catalogue.resolve(each) == ends)}


def _label(region: str, fields: dict[str, Json], task: ReviewTask, catalogue: Catalogue) -> HazardLabel:
    drawn = msgspec.convert(fields["hazard"], _Rectangle)
    hazard_id, _, hazard_type = drawn.rectanglelabels[0].partition(" ")
    if not catalogue.knows(hazard_id) or level_of(hazard_id) == DATASET:
        raise ValueError(f"{drawn.rectanglelabels[0][:80]!r} is no hazard of the catalogue that a frame can show")
    hazard = next((hazard for hazard in catalogue.hazards if hazard.id == hazard_id), None)
    first, last = (_field(fields, name, "number", int | None) for name in ("first_frame", "last_frame"))
    first, last = task.first_frame if first is None else first, task.last_frame if last is None else last
    if level_of(hazard_id) == RECORDING:
        first, last = 0, task.length - 1
    if not 0 <= first <= task.key_frame <= last < task.length:
        raise ValueError(f"frames {first} to {last} must hold frame {task.key_frame}, and end by {task.length - 1}")
    trigger, evidence = (
        " ".join(_field(fields, name, "text", list[str] | None) or ()).strip()
        for name in ("trigger_condition", "mitigation_evidence")
    )
    if (shown := task.prelabel) and trigger == shown.trigger_condition and hazard_id not in _names(shown, catalogue):
        trigger = ""  # the labeller chose another hazard, and left the first one's text
    if (mitigated := _field(fields, "mitigated", "choices", list[str])) not in (["yes"], ["no"]):
        raise ValueError("mitigated must be yes or no")
    box = _box(drawn)
    return HazardLabel(
        id=region,
        hazard_id=hazard_id,
        hazard_type=hazard.type if hazard else hazard_type,
        trigger_condition=trigger or (hazard.trigger_condition if hazard else hazard_type),
        mitigation_evidence=evidence,
        mitigated=mitigated == ["yes"],
        first_frame=first,
        last_frame=last,
        confidence=_confidence(_field(fields, "uncertainty", "rating", _Rating)),
        origin="labeller",
        key_frame=task.key_frame,
        box=None if level_of(hazard_id) != INSTANCE and area(box) > 0.99 else box,
    )


def _traced(label: HazardLabel, prelabel: HazardLabel | None, catalogue: Catalogue) -> HazardLabel:
    """What comes from a pre-label stays marked as the machine's, even if its box was deleted and drawn again."""
    if prelabel is None:
        return label
    now, shown = label.migrated(catalogue) or label, prelabel.migrated(catalogue) or prelabel
    if not shown.candidates and arbitration.is_unchanged(now, shown):
        return replace(prelabel, hazard_id=label.hazard_id, confidence=label.confidence)
    near = overlap(label.box or WHOLE_PICTURE, prelabel.box or WHOLE_PICTURE) >= _SAME_ACTOR
    if label.id == prelabel.id or (near and now.hazard_id in (shown.hazard_id, *shown.candidates)):
        return replace(
            label,
            origin="edited",
            cue=prelabel.cue,
            track=prelabel.track if near else (),
            also=prelabel.also if near else (),
        )
    return label


def review(raw: object, updated: str, task: ReviewTask, catalogue: Catalogue) -> Review:
    """Raises ValueError, saying what is wrong. The server itself accepts almost anything."""
    regions: dict[str, dict[str, Json]] = defaultdict(dict)
    stars = None
    try:
        for result in msgspec.convert(raw, Annotated[list[_FormResult], Meta(max_length=1000)]):
            if result.from_name == "absence":
                stars = msgspec.convert(result.value.get("rating"), _Rating)
            elif regions[result.id].setdefault(result.from_name, result.value) != result.value:
                raise ValueError(f"a region has two values for {result.from_name[:80]}")
        if any("hazard" not in fields for fields in regions.values()):
            raise ValueError("a region has no hazard")
        drawn = [_label(region, fields, task, catalogue) for region, fields in regions.items()]
    except msgspec.ValidationError as error:
        raise ValueError(f"it is not of this form: {error}") from None
    labels = tuple(_traced(label, task.prelabel, catalogue) for label in drawn)
    confidence = round(fmean(label.confidence for label in labels), 3) if labels else _confidence(stars)
    return Review(labels=labels, confidence=confidence, updated=updated)
