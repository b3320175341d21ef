"""Cuts a clip from a cleaned bag: its part of the timeline, of each topic's tables and of the media.

Times stay those of the bag. This module needs the `bags` extra.
"""

import wave
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from curation.clean.results import FRAMES_FILE, TIMELINE_FILE, StreamReport
from curation.sources.bags import CleanedBag, read_report
from routestore.copying import CopyFile
from routestore.errors import InputError
from routestore.frames.streams import file_name

Rows = NDArray[np.int64]


@lru_cache(maxsize=1)
def _times_of(folder: Path, written_ns: int) -> dict[Path, Rows]:
    """The column `time_ns` of each table, which all clips of a bag need. `written_ns` tells two cleanings apart."""
    tables = (*folder.glob("streams/*.parquet"), *folder.glob("aligned/*.parquet"))
    return {path: pq.ParquetFile(path).read(["time_ns"]).column(0).to_numpy() for path in tables}


def _read_rows(path: Path, rows: Rows) -> Any:
    """`rows` are sorted. Only the groups of rows that hold one are read."""
    with pq.ParquetFile(path) as file:
        starts = np.cumsum([0, *(file.metadata.row_group(each).num_rows for each in range(file.num_row_groups))])
        groups = np.searchsorted(starts, rows, "right") - 1
        parts = [file.read_row_group(each).take(rows[groups == each] - starts[each]) for each in np.unique(groups)]
        return pa.concat_tables(parts) if parts else file.schema_arrow.empty_table()


def _write_table(path: Path, table: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path, compression="zstd")


def _still_in_force(stream: StreamReport, times: Rows, start_ns: int) -> Rows:
    """Earlier messages that the clip cannot do without: the mounts, and the last of a topic that is sent on change."""
    earlier = np.flatnonzero(times < start_ns)
    if "tf_static" in stream.name:
        return earlier
    if len(earlier) and stream.kind in ("signal", "unknown") and not stream.period_ns:
        return earlier[[times[earlier].argmax()]]
    return earlier[:0]


def _cut_audio(source: Path, target: Path, messages: Any) -> None:
    """The bag's audio file joins all chunks of the topic. The clip's joins its own."""
    name = next(field.name for field in messages.schema if field.type == pa.large_binary())
    sound = b"".join(messages.filter(pc.invert(messages["duplicate"]))[name].to_pylist())
    if source.suffix != ".wav":
        target.write_bytes(sound)
        return
    with wave.open(str(source)) as whole, wave.open(str(target), "wb") as part:
        part.setparams(whole.getparams()._replace(nframes=0))
        part.writeframes(sound)


def _cut_media(source: Path, target: Path, stream: StreamReport, messages: Any, copy_file: CopyFile) -> None:
    target.mkdir(parents=True)
    if stream.kind == "audio":
        for path in source.glob("audio.*"):
            _cut_audio(path, target / path.name, messages)
    elif "file" in messages.column_names:
        for name in set(messages["file"].drop_null().to_pylist()):
            if "/" in name:
                raise ValueError(f"{name} is no file name")
            copy_file(f"{source}/{name}", f"{target}/{name}")


def _cut_stream(bag: CleanedBag, stream: StreamReport, span_ns: range, folder: Path, copy_file: CopyFile) -> None:
    times = _times_of(bag.folder, (bag.folder / TIMELINE_FILE).stat().st_mtime_ns)
    own, aligned_file = Path("streams", f"{stream.name}.parquet"), Path("aligned", f"{stream.name}.parquet")

    def within(table: Path) -> Rows:
        return np.flatnonzero((times[bag.folder / table] >= span_ns.start) & (times[bag.folder / table] < span_ns.stop))

    aligned = _read_rows(bag.folder / aligned_file, within(aligned_file))
    pointed_to = aligned["row"].drop_null().to_numpy()
    earlier = _still_in_force(stream, times[bag.folder / own], span_ns.start)
    rows = np.unique(np.concatenate((within(own), pointed_to, earlier)))
    messages = _read_rows(bag.folder / own, rows)
    renumbered = pc.index_in(aligned["row"], pa.array(rows)).cast(pa.int64())
    _write_table(folder / own, messages)
    _write_table(folder / aligned_file, aligned.set_column(aligned.column_names.index("row"), "row", renumbered))
    if (media := bag.folder / "media" / stream.name).is_dir():
        _cut_media(media, folder / "media" / stream.name, stream, messages, copy_file)


def _write_frames(bag: CleanedBag, numbers: range, rows: list[dict[str, Any]], folder: Path, copy: CopyFile) -> None:
    """What the selector saw, numbered from 0. As in the timeline, a left turn is positive."""
    (folder / "pictures").mkdir()
    frames = []
    for new, (frame, row) in enumerate(zip(islice(bag.frames(), numbers.start, numbers.stop), rows, strict=True)):
        if picture := bag.picture(frame.index):
            copy(str(picture), f"{folder}/pictures/{file_name(new, picture.suffix)}")
        changed = {"index": new, "time_ns": row["time_ns"], "yaw_rate_rps": row["yaw_rate_rps"]}
        frames.append(msgspec.structs.asdict(frame) | changed)
    (folder / "frames.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(frames))


def write(bag: CleanedBag, numbers: range, folder: Path, copy_file: CopyFile) -> dict[str, Any]:
    """Fills `folder` with these frames of the bag. Returns what `clip.json` says of them."""
    report = read_report(bag.folder)
    streams = {topic: stream for topic, stream in report.streams.items() if stream.name}
    try:
        timeline = _read_rows(bag.folder / TIMELINE_FILE, bag.first + np.array(numbers))
        rows = timeline.to_pylist()
        _write_table(folder / TIMELINE_FILE, timeline)
        (folder / FRAMES_FILE).write_bytes(msgspec.json.Encoder().encode_lines(rows))
        _write_frames(bag, numbers, rows, folder, copy_file)
        # Each frame stands for half a period on either side of it.
        span_ns = range(rows[0]["time_ns"] - report.period_ns // 2, rows[-1]["time_ns"] + report.period_ns // 2)
        for stream in streams.values():
            _cut_stream(bag, stream, span_ns, folder, copy_file)
    except (FileNotFoundError, KeyError, ValueError, IndexError, wave.Error, pa.ArrowException) as error:
        raise InputError(f"{bag.folder} is not whole ({error}). Delete it and clean its bag again.") from error
    return {
        "first_time_ns": rows[0]["time_ns"],
        "last_time_ns": rows[-1]["time_ns"],
        "topics": {topic: {"name": each.name, "type": each.type, "kind": each.kind} for topic, each in streams.items()},
    }
