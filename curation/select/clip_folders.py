"""Writes a clip as a route folder of its own. Only frames are linked, and a linked file is never opened for writing."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import msgspec
import xxhash

from curation.select.selection import KeptClip
from curation.sources.recording import Recording
from routestore import manifest, result_file
from routestore.copying import CopyFile, link
from routestore.frames import folders, names
from routestore.frames.clock import FRAME_S
from routestore.frames.reader import RouteReader
from routestore.frames.streams import file_name
from routestore.records import CLIP_FILE, ScenarioOutcome, read_scenarios

if TYPE_CHECKING:
    from curation.sources.bags import CleanedBag

FORMAT = 2  # format 1 has no scenarios. Its bags have no sensors and no times, and their yaw rate has the other sign.
CONTEXT_BEFORE, CONTEXT_AFTER = 10, 13  # SimLingo's loader takes no sample from so many frames at each end
LOOSE_RUN = "selected"


def context_frames(period_s: float) -> tuple[int, int]:
    """Before and after. At a higher rate the context lasts as long, so that each kept frame has its waypoints."""
    scale = max(1, FRAME_S / period_s)
    return round(CONTEXT_BEFORE * scale), round(CONTEXT_AFTER * scale)


def with_context(recording: Recording, first: int, last: int) -> tuple[int, int]:
    """Context that a route lacks at one end is added at the other, so a loader gets as many samples as were kept."""
    if recording.kind == "bag":
        return first, last
    before, after = context_frames(recording.period_s)
    length = min(last - first + 1 + before + after, recording.length)
    start = max(0, min(first - before, recording.length - length))
    return start, start + length - 1


def place(recording: Recording, first: int, last: int, *, place_is_shared: bool) -> Path:
    """The clip's folder, relative to OUT.

    A route keeps its run, split and group, unless a route of another dataset has the same and the same name.
    """
    parts, span = recording.folder.parts, f"_f{first:04}-{last:04}"
    if recording.kind == "bag":
        return Path("data", "bags", recording.name + span)
    below = parts[-names.ROUTE_DEPTH :]
    loadable = names.is_published(recording.folder) and not names.naming_fault(below) and below[1].startswith("routes_")
    if loadable and not place_is_shared:
        return Path("data", "simlingo", *below[:-1], recording.name + span)
    name = names.loadable_name(recording.folder)
    split = "routes_validation" if "routes_validation" in parts else "routes_training"
    group = f"{name.partition('_')[0]}-{xxhash.xxh32_hexdigest(bytes(recording.folder.parent))}_Repetition0"
    return Path("data", "simlingo", LOOSE_RUN, split, group, name + span)


def _result(source: Path, clip: KeptClip) -> dict[str, Any]:
    """The whole route's result, marked as such. A clip has no evidence, so what rests on that goes under `clip_of`."""
    result = result_file.read(source)
    origin = {"route": clip.route, "first_frame": clip.stored_first_frame, "last_frame": clip.stored_last_frame}
    aside = {key: result.pop(key) for key in ("routewarden", "clip_of") if key in result}
    return result | {"clip_of": origin | {"note": "scores and meta are those of the whole route"} | aside}


def _scenarios(source: Path, numbers: range) -> list[ScenarioOutcome]:
    """Those that play in these frames of the route, cut to them and in the clip's numbering."""
    found = []
    for each in read_scenarios(source):
        if each.span and each.span[0] < numbers.stop and each.span[1] >= numbers.start:
            first, last = max(each.span[0], numbers.start), min(each.span[1], numbers[-1])
            last_frame = None if each.last_frame is None else last - numbers.start
            found.append(msgspec.structs.replace(each, first_frame=first - numbers.start, last_frame=last_frame))
    return found


def _write_route(source: Path, clip: KeptClip, numbers: range, folder: Path, copy_file: CopyFile) -> dict[str, Any]:
    for stream, listed in folders.list_streams(source).items():
        (folder / stream).mkdir()
        suffix = folders.suffix_of(stream, listed)
        for new, old in enumerate(numbers):
            copy_file(f"{source}/{stream}/{file_name(old, suffix)}", f"{folder}/{stream}/{file_name(new, suffix)}")
    result_file.write(folder, _result(source, clip))
    route = RouteReader(source)
    lead_in = max(0, route.lead_in_frames - numbers.start)
    return {"rig": route.rig, "scenarios": _scenarios(source, numbers), "lead_in_frames": lead_in}


def _copy(source: str, destination: str) -> None:
    shutil.copyfile(source, destination)


def write(recording: Recording, clip: KeptClip, root: Path, *, copy: bool) -> None:
    folder, numbers = root / clip.folder, range(clip.stored_first_frame, clip.stored_last_frame + 1)
    copy_file = _copy if copy else link
    folder.mkdir(parents=True)
    if recording.kind == "route":
        facts = _write_route(recording.folder, clip, numbers, folder, copy_file)
    else:
        from curation.select import bag_clips

        facts = bag_clips.write(cast("CleanedBag", recording), numbers, folder, copy_file)
    about = {"format": FORMAT, "period_s": recording.period_s, **msgspec.structs.asdict(clip), **facts}
    (folder / CLIP_FILE).write_bytes(msgspec.json.encode(about))
    (folder / manifest.MANIFEST_FILE).write_bytes(manifest.encode(folder))
