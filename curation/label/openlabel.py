"""Labels as ASAM OpenLABEL 1.0: H0 as tags, H1 as contexts, H2 and H3 as actions, and H3's actors as objects."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from curation.label import camera
from curation.label.drive import spans
from curation.label.hazards import INSTANCE, RECORDING, HazardDefinition
from curation.label.records import FORMAT, HazardLabel, LabelSheet, PictureBox, Sighting
from routestore import files

SUFFIX = ".openlabel.json"
Json = dict[str, Any]
_VEHICLE = "vehicle-iso8855"
_CAMERA = "front_camera"
_BLANK = "0" * 16
_CHECKSUM = re.compile(rb'"routewarden_checksum":"([0-9a-f]{16})"')


def _attributes(**values: object) -> Json:
    data: Json = {}
    for name, value in values.items():
        kind = {bool: "boolean", str: "text", tuple: "vec"}.get(type(value), "num")
        if value not in ("", ()):
            data.setdefault(kind, []).append({"name": name, "val": value})
    return data


def _intervals(frames: Iterable[int]) -> list[Json]:
    return [{"frame_start": first, "frame_end": last} for first, last in spans(frames)]


def _described(label: HazardLabel) -> Json:
    return _attributes(
        hazard_id=label.hazard_id,
        hazard_type=label.hazard_type,
        trigger_condition=label.trigger_condition,
        mitigation_evidence=label.mitigation_evidence,
        mitigated=label.mitigated,
        confidence=label.confidence,
        machine_made=label.origin != "labeller",
        origin=label.origin,
        cue=label.cue,
        confirmed_by=label.confirmed_by,
        labelled_by=label.labelled_by,
        disputed=label.disputed,
        candidates=label.candidates,
        key_frame=label.key_frame,
        hidden=label.hidden,
        also=tuple(dict.fromkeys(each.hazard_id for each in label.also)),
    )


def _tag(hazard: HazardDefinition) -> Json:
    data = _attributes(
        hazard_id=hazard.id,
        hazard_type=hazard.type,
        trigger_condition=hazard.trigger_condition,
        mitigation_evidence="The dataset shows no measure against it.",
        mitigated=False,
        confidence=1.0,
        machine_made=True,
        origin="machine",
    )
    return {"type": hazard.type, "ontology_uid": "0", "tag_data": data}


def _bbox(name: str, box: PictureBox, size: tuple[int, int]) -> Json:
    """By its centre and size, in pixels."""
    left, top, right, bottom = (share * pixels for share, pixels in zip(box, size * 2, strict=True))
    values = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
    return {"name": name, "val": [round(value, 1) for value in values], "coordinate_system": _CAMERA}


def _shapes(sighting: Sighting, size: tuple[int, int]) -> Json:
    """ISO 8855 has y to the left, where CARLA has it to the right."""
    actor = sighting.actor
    pose = (actor.position[0], -actor.position[1], camera.middle_height_m(actor), 0, 0, -actor.yaw)
    values = [round(value, 4) for value in (*pose, *(2 * half for half in actor.extent))]
    shapes = {"cuboid": [{"name": "body", "val": values, "coordinate_system": _VEHICLE}]}
    return shapes | ({"bbox": [_bbox("projected", sighting.box, size)]} if sighting.box else {})


def _add_actor(body: Json, label: HazardLabel, action: str, size: tuple[int, int]) -> None:
    """An actor of ground truth is one object, however many labels name it. A drawn one has only its box."""
    name = f"actor {label.actor_id}" if label.track else f"instance {label.id}"
    uid = next((uid for uid, each in body["objects"].items() if each["name"] == name), str(len(body["objects"])))
    body["objects"].setdefault(uid, {"name": name, "type": label.track[0].actor.kind if label.track else "unknown"})
    for frame in label.frames:
        body["frames"][str(frame)].setdefault("objects", {}).setdefault(uid, {})
        body["frames"][str(frame)].setdefault("relations", {})[action] = {}
    for sighting in label.track:
        body["frames"][str(sighting.frame)]["objects"][uid].setdefault("object_data", _shapes(sighting, size))
    if label.box and all(label.box != sighting.box for sighting in label.track):
        data = body["frames"][str(label.key_frame)]["objects"][uid].setdefault("object_data", {})
        data.setdefault("bbox", []).append(_bbox(f"drawn {label.id}", label.box, size))
    body["relations"][action] = {
        "name": f"actor of {label.id}",
        "type": "isSubjectOfAction",
        "rdf_subjects": [{"type": "object", "uid": uid}],
        "rdf_objects": [{"type": "action", "uid": action}],
        "frame_intervals": _intervals(label.frames),
    }


def document(
    sheet: LabelSheet, labels: Sequence[HazardLabel], tags: Sequence[HazardDefinition], catalogue_version: int
) -> Json:
    frames = {str(at): {"frame_properties": {"timestamp": round(at * sheet.period_s, 6)}} for at in range(sheet.length)}
    body: Json = {
        "metadata": {
            "schema_version": "1.0.0",
            "name": sheet.name,
            "tagged_file": sheet.folder,
            "annotator": "routewarden",
            "comment": "SOTIF-oriented hazard labels. Each says in machine_made and origin where it comes from.",
            "routewarden_format": FORMAT,
            "catalogue_version": catalogue_version,
            "routewarden_checksum": _BLANK,
        },
        "ontologies": {"0": f"urn:routewarden:hazard-catalogue:{catalogue_version}"},
        "coordinate_systems": {
            _VEHICLE: {"type": "local_cs", "parent": "", "children": [_CAMERA]},
            _CAMERA: {"type": "sensor_cs", "parent": _VEHICLE, "children": []},
        },
        "streams": {_CAMERA: {"type": "camera"}},
        "tags": {str(number): _tag(hazard) for number, hazard in enumerate(tags)},
        "contexts": {},
        "actions": {},
        "objects": {},
        "relations": {},
        "frame_intervals": _intervals(range(sheet.length)),
        "frames": frames,
    }
    for label in labels:
        kind = "context" if label.level == RECORDING else "action"
        uid = str(len(body[f"{kind}s"]))
        body[f"{kind}s"][uid] = {
            "name": label.id,
            "type": label.hazard_type,
            "ontology_uid": "0",
            "frame_intervals": _intervals(label.frames),
            f"{kind}_data": _described(label),
        }
        for frame in label.frames:
            body["frames"][str(frame)].setdefault(f"{kind}s", {})[uid] = {}
        if label.track or label.level == INSTANCE:
            _add_actor(body, label, uid, sheet.picture_px)
    for uid, actor in body["objects"].items():
        actor["frame_intervals"] = _intervals(
            int(at) for at, frame in frames.items() if uid in frame.get("objects", ())
        )
    return {"openlabel": {key: value for key, value in body.items() if value}}


def _with_checksum(data: bytes, checksum: str) -> bytes:
    return _CHECKSUM.sub(f'"routewarden_checksum":"{checksum}"'.encode(), data, 1)


def _is_untouched(data: bytes) -> bool:
    found = _CHECKSUM.search(data)
    return not data or bool(found and found[1].decode() == xxhash.xxh3_64_hexdigest(_with_checksum(data, _BLANK)))


def write(path: Path, content: Json) -> bool:
    """False, with nothing written, if someone has changed the file since we wrote it."""
    blank = msgspec.json.encode(content)
    data = _with_checksum(blank, xxhash.xxh3_64_hexdigest(blank))
    before = path.read_bytes() if path.exists() else b""
    if before != data:
        if not _is_untouched(before):
            return False
        files.replace(path, data, durable=False)
    return True


def edited(folder: Path) -> list[str]:
    """The names of the files that someone has changed since we wrote them."""
    return sorted(path.name for path in folder.glob(f"*{SUFFIX}") if not _is_untouched(path.read_bytes()))


def withdraw(path: Path) -> None:
    """Removes the file of a recording that has gone, if it is ours and as we wrote it."""
    if path.is_file() and _is_untouched(path.read_bytes()):
        path.unlink()
