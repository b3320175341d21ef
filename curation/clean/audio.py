"""Joins the chunks of an audio topic into one file."""

import wave
from collections.abc import Iterator, Sequence

import pyarrow as pa

from curation.clean.streams import TopicStream

_WIDTHS = {"U8": 1, "S16LE": 2, "S24LE": 3, "S32LE": 4}
_INFO = ("channels", "sample_rate", "sample_format", "coding_format")


def _chunks(stream: TopicStream, name: str) -> Iterator[bytes]:
    repeated = iter(stream.timing.duplicate[stream.readable])
    for batch in stream.spool.batches([name]):
        yield from (chunk for chunk in batch.column(0).to_pylist() if not next(repeated))


def write(stream: TopicStream, streams: Sequence[TopicStream]) -> int:
    """WAV if an AudioInfo topic beside it says that it is PCM, else the plain bytes. Returns the files made."""
    names = [column.name for column in stream.public() if column.type == pa.large_binary()]
    if not names:
        return 0
    beside = stream.channel.topic.rpartition("/")[0]
    infos = (each for each in streams if {column.name for column in each.public()} >= set(_INFO))
    info = next((each for each in infos if each.channel.topic.rpartition("/")[0] == beside), None)
    channels, rate, sample, coding = (info.spool.array(name)[0].as_py() if info else None for name in _INFO)
    stream.media_folder.mkdir()
    if coding == "wave" and sample in _WIDTHS and channels and rate:
        with wave.open(str(stream.media_folder / "audio.wav"), "wb") as file:
            file.setparams((channels, _WIDTHS[sample], rate, 0, "NONE", ""))
            for chunk in _chunks(stream, names[0]):
                file.writeframesraw(chunk)
    else:
        with (stream.media_folder / ("audio.mp3" if coding == "mp3" else "audio.bin")).open("wb") as raw:
            raw.writelines(_chunks(stream, names[0]))
    return 1
