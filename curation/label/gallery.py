"""Each label's key frame with its actor marked, for a label folder's page. `pictures/` keeps them between commands."""

from collections import defaultdict
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

from curation.label import pictures, sources
from curation.label.hazards import RECORDING
from curation.label.records import HazardLabel, LabelSheet, digest
from curation.label.state import LabelState
from routestore import files
from routestore.errors import InputError

MAX_LABELS = 2000  # at about 10 KB each, so that a browser still opens the page at once
_WIDTH_PX = 384
_JPEG_QUALITY = 70


def _picture(sheet: LabelSheet, label: HazardLabel, source: sources.LabelSource, path: Path) -> str | None:
    if not path.is_file() or not path.stat().st_size:
        with suppress(InputError):  # the page is of use without the dataset too
            is_large = sheet.picture_px[0] >= 2 * _WIDTH_PX
            pixels = sources.picture(source.recording(sheet), label.key_frame, halved=is_large)
            if pixels is not None:
                jpeg = pictures.jpeg(pictures.marked(pixels, label.box, _WIDTH_PX), _JPEG_QUALITY)
                files.replace(path, jpeg, durable=False)
    return pictures.jpeg_uri(path.read_bytes()) if path.is_file() else None


def _standing(label: HazardLabel) -> str:
    if label.disputed:
        return "disputed"
    return {"edited": "edited", "labeller": "drawn"}.get(label.origin, "confirmed" if label.reviewed else "")


def entries(root: Path, state: LabelState, source: sources.LabelSource) -> list[dict[str, Any]]:
    """By hazard, the reviewed and the surest first. Past the limit, H1 labels go first, then the commonest."""
    by_hazard: dict[str, list[tuple[LabelSheet, HazardLabel]]] = defaultdict(list)
    for sheet, label in sorted(state.labels(), key=lambda pair: (not pair[1].reviewed, -pair[1].confidence)):
        by_hazard[label.hazard_id].append((sheet, label))
    in_turn = [pair for turn in zip_longest(*by_hazard.values()) for pair in turn if pair]
    shown = sorted(in_turn, key=lambda pair: pair[1].level == RECORDING)[:MAX_LABELS]
    folder, found = root / "pictures", []
    unused = set(folder.glob(f"{'[0-9a-f]' * 16}.jpg"))
    for sheet, label in sorted(shown, key=lambda pair: (-pair[1].level, pair[1].hazard_id)):
        path = folder / f"{digest(sheet.name, sheet.fingerprint, label.key_frame, label.box)}.jpg"
        unused.discard(path)
        also = ", ".join(dict.fromkeys(each.hazard_type for each in label.also))
        facts = (label.cue, _standing(label), "hidden" if label.hidden else "", also and f"also {also}")
        entry = {
            "hazard": f"{label.hazard_id} {label.hazard_type}",
            "of": len(by_hazard[label.hazard_id]),
            "recording": sheet.name,
            "frames": (label.first_frame, label.key_frame, label.last_frame),
            "facts": "; ".join(filter(None, facts)),
            "evidence": label.mitigation_evidence if label.track or label.reviewed else "",
            "picture": _picture(sheet, label, source, path),
        }
        found.append(entry)
    for path in unused:
        path.unlink()
    return found
