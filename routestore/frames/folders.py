"""Finds route folders and lists their frames, without opening a file. It is light to import."""

import os
from collections.abc import Iterator
from pathlib import Path

from routestore.errors import InputError
from routestore.frames import presets
from routestore.frames.presets import KNOWN_STREAMS
from routestore.frames.rig import Rig
from routestore.frames.streams import MEASUREMENTS, REQUIRED, RGB, RGB_AUGMENTED, FrameStream, file_name
from routestore.records import RECORD_FILE, RESULTS_FILE, Finding, RouteRecord, read_clip_rig, read_record

MAX_DEPTH = 64
_FOUR_DIGIT_FRAMES = 10_000

Listing = dict[str, list[str]]  # the sorted file names in each subfolder of a route


def find(root: Path, *, leaves_at: int | None = None) -> Iterator[Path]:
    """Route folders at any depth, in order. Links are followed, each folder once.

    A folder at depth `leaves_at` with no route below it counts as a route too, even if its files are gone.
    """
    seen: set[tuple[int, int]] = set()

    def walk(folder: Path, depth: int) -> Iterator[Path]:
        if depth > MAX_DEPTH:
            raise InputError(f"{folder}: nested over {MAX_DEPTH} folders deep. Name a folder nearer to the routes.")
        folders: set[str] = set()
        files: set[str] = set()
        try:
            status = folder.stat()
            with os.scandir(folder) as entries:
                for entry in entries:
                    (folders if entry.is_dir() else files).add(entry.name)
        except FileNotFoundError:
            return
        except OSError as error:
            raise InputError(f"{folder}: {error.strerror}. Make it readable, or move it away.") from error
        if MEASUREMENTS.name in folders or {RGB.name, RGB_AUGMENTED.name} <= folders:
            yield folder
        elif (status.st_dev, status.st_ino) not in seen:
            seen.add((status.st_dev, status.st_ino))
            found = False
            for name in sorted(folders):
                for route in walk(folder / name, depth + 1):
                    found = True
                    yield route
            if not found and (depth == leaves_at or {RESULTS_FILE, RECORD_FILE} & files):
                yield folder

    return walk(root, 0)


def is_route(folder: str | Path) -> bool:
    return os.path.isdir(f"{folder}/{MEASUREMENTS.name}")


def count_frames(folder: str | Path) -> int:
    """A quick count, which checks nothing. It is 0 for a folder that is gone or cannot be read."""
    try:
        return len(os.listdir(f"{folder}/{MEASUREMENTS.name}"))
    except OSError:
        return 0


def stored_rig(folder: Path) -> Rig | None:
    """The rig that our collector mounted for a route, or for the route of a clip. Another tool's route has none."""
    if record := read_record(folder):
        return record.own_rig
    rig = read_clip_rig(folder)
    return rig if rig and rig.vehicle else None


def rig_of(folder: Path) -> Rig:
    """The rig in a route's record or a clip's, or else the one that its folders suggest."""
    return rig_with(read_record(folder), folder)


def rig_with(record: RouteRecord | None, folder: Path) -> Rig:
    """`rig_of`, for a caller that has read the record."""
    if rig := record.own_rig if record else read_clip_rig(folder):
        return rig
    return presets.for_folders([name for name in KNOWN_STREAMS if os.path.isdir(f"{folder}/{name}")])


def known_streams(rig: Rig | None) -> dict[str, FrameStream]:
    return KNOWN_STREAMS | {stream.name: stream for stream in rig.streams} if rig else KNOWN_STREAMS


def required_streams(rig: Rig | None) -> tuple[FrameStream, ...]:
    """Those that the frames are counted by."""
    return (MEASUREMENTS, *(stream for stream in rig.streams if stream.kind == "rgb")) if rig else REQUIRED


def list_streams(folder: Path) -> Listing:
    with os.scandir(folder) as entries:
        return {entry.name: sorted(os.listdir(entry)) for entry in entries if entry.is_dir()}


def suffix_of(stream: str, names: list[str], rig: Rig | None = None) -> str:
    """For a stream that we do not know, it is the suffix of its last file."""
    if known := known_streams(rig).get(stream):
        return known.suffix
    _, dot, suffix = names[-1].partition(".") if names else ("", "", "")
    return dot + suffix


def pair_frames(listing: Listing, rig: Rig | None = None) -> tuple[int, list[Finding]]:
    """The number of frames, and a finding for each stream that lacks some of them or holds other files."""
    required = [listing.get(stream.name, []) for stream in required_streams(rig)]
    stems = (name.partition(".")[0] for names in required for name in names)
    # A fifth digit counts only in a route that has run out of four, since a stray file must not add 90,000 frames.
    digits = (4, 5) if max(map(len, required)) >= _FOUR_DIGIT_FRAMES else (4,)
    last = max((int(stem) for stem in stems if len(stem) in digits and stem.isdecimal()), default=-1)
    count = max(last + 1, min(map(len, required)))
    absent = [stream.name for stream in required_streams(rig) if stream.name not in listing]
    findings = [Finding("missing_stream", "the folder is missing", name) for name in absent]
    for stream, names in sorted(listing.items()):
        suffix = suffix_of(stream, names, rig)
        wanted = {file_name(index, suffix) for index in range(count)}
        if missing := sorted(wanted.difference(names)):
            message = f"{len(missing)} of {count} frames are missing from {stream}/"
            findings.append(Finding("missing_frame", message, f"{stream}/{missing[0]}"))
        if stray := sorted(set(names) - wanted):
            span = f"{file_name(0)}-{file_name(count - 1)}"
            message = f"{stream}/ holds {len(stray)} besides frames {span}, and loaders count files"
            findings.append(Finding("stray_file", message, f"{stream}/{stray[0]}"))
    return count, findings


def frame_streams(folder: Path) -> Listing:
    """The subfolders that hold frames. Another tool's logs, debug output and hidden files are left out."""
    listing = {
        stream: [name for name in names if not name.startswith(".")] for stream, names in list_streams(folder).items()
    }
    rig = stored_rig(folder)
    count, _ = pair_frames(listing, rig)
    stems = {file_name(index) for index in range(count)}
    # An unknown folder that has most of the frames is a stream with gaps, which the gate will report.
    return {
        stream: names
        for stream, names in listing.items()
        if stream in known_streams(rig) or len(stems & {name.partition(".")[0] for name in names}) > count / 2
    }
