"""Writes a clip as a route folder of its own. Only frames are linked, and a linked file is never opened for writing."""

import shutil
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from curation.select.selection import FORMAT, KeptClip
from curation.sources.recording import Recording
from routestore import manifest, result_file
from routestore.copying import link
from routestore.frames import folders, names
from routestore.frames.clock import FRAME_S
from routestore.frames.reader import RouteReader
from routestore.frames.streams import file_name
from routestore.records import CLIP_FILE

CONTEXT_BEFORE, CONTEXT_AFTER = 10, 13  # SimLingo's loader takes no sample from so many frames at each end
LOOSE_RUN = "selected"


def with_context(recording: Recording, first: int, last: int) -> tuple[int, int]:
    """Context that a route lacks at one end is added at the other, so a loader gets as many samples as were kept."""
    if recording.kind == "bag":
        return first, last
    # At a higher rate the context lasts as long, so that each kept frame has its future waypoints.
    before, after = (round(each * max(1, FRAME_S / recording.period_s)) for each in (CONTEXT_BEFORE, CONTEXT_AFTER))
    length = min(last - first + 1 + before + after, recording.length)
    start = max(0, min(first - before, recording.length - length))
    return start, start + length - 1


def place(recording: Recording, first: int, last: int) -> Path:
    """The clip's folder, relative to OUT. A route keeps its run, split and group."""
    parts, span = recording.folder.parts, f"_f{first:04}-{last:04}"
    if recording.kind == "bag":
        return Path("data", "bags", recording.name + span)
    below = parts[-names.ROUTE_DEPTH :]
    if names.is_published(recording.folder) and not names.naming_fault(below) and below[1].startswith("routes_"):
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


def write(recording: Recording, clip: KeptClip, root: Path, *, copy: bool) -> None:
    folder, numbers = root / clip.folder, range(clip.stored_first_frame, clip.stored_last_frame + 1)
    copy_file = shutil.copyfile if copy else link
    folder.mkdir(parents=True)
    if recording.kind == "route":
        for stream, listed in folders.list_streams(recording.folder).items():
            (folder / stream).mkdir()
            suffix = folders.suffix_of(stream, listed)
            for new, old in enumerate(numbers):
                source = f"{recording.folder}/{stream}/{file_name(old, suffix)}"
                copy_file(source, f"{folder}/{stream}/{file_name(new, suffix)}")
        result_file.write(folder, _result(recording.folder, clip))
    else:
        (folder / "pictures").mkdir()
        for new, old in enumerate(numbers):
            if picture := recording.picture(old):
                copy_file(str(picture), f"{folder}/pictures/{file_name(new, picture.suffix)}")
        frames = islice(recording.frames(), numbers.start, numbers.stop)
        renumbered = [msgspec.structs.replace(frame, index=new) for new, frame in enumerate(frames)]
        (folder / "frames.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(renumbered))
    about = {"format": FORMAT, "period_s": recording.period_s, **msgspec.structs.asdict(clip)}
    if recording.kind == "route":
        about["rig"] = RouteReader(recording.folder).rig
    (folder / CLIP_FILE).write_bytes(msgspec.json.encode(about))
    (folder / manifest.MANIFEST_FILE).write_bytes(manifest.encode(folder))
