"""The page of a selection. Its size is bounded: it draws the recordings and clips of the highest value."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from curation.select import pictures
from curation.select.scored_source import Kept, ScoredSource
from curation.select.selection import KeptClip, Selection
from curation.select.signals import NAMES
from curation.sources.recording import Recording
from routestore.display.page import render
from routestore.situations import Focus

MAX_TIMELINES = 200
MAX_PICTURES = 60
MAX_LEFT_OUT = 50
_BINS = 200
_SAMPLE_BINS = 500


def _thumbnail(recording: Recording, index: int) -> str | None:
    pixels = pictures.load(recording.picture(index), 320)
    return None if pixels is None else "data:image/jpeg;base64," + base64.b64encode(pictures.jpeg(pixels, 70)).decode()


def _timeline(scored: ScoredSource, number: int, clips: list[KeptClip], samples: list[int]) -> dict[str, Any]:
    recording, tops = scored.recordings[number], defaultdict[int, float](float)
    for moment in scored.moments(number):
        at = moment.index * _BINS // recording.length
        tops[at] = max(tops[at], moment.value)
    return {
        "name": recording.name,
        "frames": recording.length,
        "seconds": recording.length * recording.period_s,
        "values": [(at / _BINS, round(value, 2)) for at, value in tops.items()],
        "samples": sorted({at * _SAMPLE_BINS // recording.length / _SAMPLE_BINS for at in samples}),
        "clips": [(clip.first_frame, clip.last_frame, clip.random, clip.reason) for clip in clips[:_BINS]],
    }


def page(
    scored: ScoredSource, kept: Kept, samples: list[list[int]], selection: Selection, focus: Sequence[Focus]
) -> bytes:
    best = sorted(zip(kept, selection.clips, strict=True), key=lambda pair: -pair[0][1].peak.priority)
    by_recording: defaultdict[int, list[KeptClip]] = defaultdict(list)
    causes: defaultdict[str, int] = defaultdict(int)
    for (number, clip), entry in best:
        by_recording[number].append(entry)
        top = max(NAMES, key=lambda name: getattr(entry.signals, name))
        rule = clip.peak.risks[0].rule.replace("_", " ") if top == "risk" and clip.peak.risks else ""
        causes[": ".join(filter(None, (top, rule))) if clip.confirmed else "random floor"] += clip.frames
    shown = list(dict.fromkeys([*by_recording, *range(len(scored.recordings))]))[:MAX_TIMELINES]
    content = {
        "selection": replace(selection, clips=[], left_out=selection.left_out[:MAX_LEFT_OUT]),
        "clips": len(kept),
        "left_out": len(selection.left_out),
        "causes": sorted(causes.items(), key=lambda item: -item[1]),
        "focus": list(focus[:10]),
        "timelines": [_timeline(scored, number, by_recording[number], samples[number]) for number in shown],
        "best": [
            {"clip": entry, "picture": _thumbnail(scored.recordings[number], entry.peak_frame)}
            for (number, _), entry in best[:MAX_PICTURES]
        ],
    }
    return render(content, "curation.select")
