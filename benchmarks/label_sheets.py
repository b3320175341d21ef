"""Contact sheets of labels drawn at random, to judge them by: python -m benchmarks.label_sheets LABELS... --out DIR

LABELS are outputs of `routewarden label auto`. Each H2 and H3 label of an accepted route is equally likely. The H1
labels only repeat a route's weather settings, and would flatter the figure. A panel shows one label: its facts, a frame
from 1 s before it, and four from its first to its last, the key frame among them. Its actor is framed. DIR/sample.csv
has a row for each label, with empty columns for the verdict. The command also prints how many played scenarios of each
family have a label.
"""

import argparse
import csv
import random
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from curation.label import camera, pictures, sources, state, store
from curation.label.hazards import RECORDING
from curation.label.records import HazardLabel, LabelSheet
from curation.sources.recording import Frame, Recording
from routestore.frames.decoding import Pixels
from routestore.frames.reader import RouteReader
from routestore.records import read_record

_TILE_PX = 512
_COLUMNS = 3
_LABELS_A_SHEET = 3
_BEFORE_S = 1.0
_SIGNAL_NEAR_M = 30.0
_LINE_PX = 24
_LINE_LETTERS = 56
_WHITE, _YELLOW = (255, 255, 255), (0, 255, 255)


class Drawn(NamedTuple):
    source: sources.LabelSource
    sheet: LabelSheet
    label: HazardLabel


def population(folders: Sequence[Path]) -> list[Drawn]:
    found = []
    for folder in map(store.read, folders):
        source = sources.LabelSource(folder.index.source)
        found += [Drawn(source, sheet, label) for sheet, label in state.of(folder).labels() if label.level != RECORDING]
    return sorted(found, key=lambda each: (each.sheet.name, each.label.id))


def played_and_labelled(folders: Sequence[Path]) -> dict[str, tuple[int, int]]:
    """By family: how many scenarios of accepted routes played, and how many of those have their label."""
    played, labelled = Counter[str](), Counter[str]()
    for folder in map(store.read, folders):
        for sheet in (each for each in folder.sheets.values() if not each.rejected):
            record = read_record(Path(folder.index.source) / sheet.folder)
            here = Counter(each.family for each in record.drive.scenarios if each.played) if record else Counter()
            played += here
            labelled += here & Counter(label.cue.removeprefix("staged:") for label in sheet.labels)
    return {family: (played[family], labelled[family]) for family in sorted(played) if family != "plain_route"}


def _write(pixels: Pixels, text: str, left: int, line: int, colour: tuple[int, int, int] = _WHITE) -> None:
    cv2.putText(pixels, text, (left, _LINE_PX * (line + 1) - 7), cv2.FONT_HERSHEY_SIMPLEX, 0.55, colour, 1, cv2.LINE_AA)


def shown_frames(label: HazardLabel, sheet: LabelSheet) -> list[int]:
    """A label of under four frames is shown with those after it."""
    last = min(max(label.last_frame, label.first_frame + 3), sheet.length - 1)
    inside = np.linspace(label.first_frame, last, 4).round().astype(int).tolist()
    if label.key_frame not in inside:
        inside[min((1, 2), key=lambda at: abs(inside[at] - label.key_frame))] = label.key_frame
    return [max(label.first_frame - round(_BEFORE_S / sheet.period_s), 0), *inside]


def _tile(recording: Recording, frame: Frame, label: HazardLabel) -> Pixels:
    tracked = (each.actor for each in label.track if each.frame == frame.index)
    actor = next(tracked, None) or next((each for each in frame.actors if each.id == label.actor_id), None)
    box = camera.project(actor, recording.camera) if actor else None
    pixels = sources.picture(recording, frame.index)
    tile = np.zeros((_TILE_PX // 2, _TILE_PX, 3), np.uint8)
    if pixels is not None:
        tile[:] = cv2.resize(pictures.marked(pixels, box, _TILE_PX), (_TILE_PX, _TILE_PX // 2))
    role = "key" if frame.index == label.key_frame else "" if frame.index in label.frames else "(outside)"
    text = f"{frame.index} {role}  ego {frame.speed_mps or 0:.1f} m/s"
    if frame.signal_m is not None and frame.signal_m < _SIGNAL_NEAR_M:
        text += f", {frame.signal}"
    if actor:
        text += f" | actor {abs(actor.speed_mps):.1f} m/s, gap {camera.gap_m(actor, frame):.0f} m"
    tile[:_LINE_PX] //= 4
    tile[:, -2:] = tile[-2:] = 0
    _write(tile, text, 4, 0)
    return tile


def _facts(number: int, drawn: Drawn, recording: Recording) -> Iterator[str]:
    label, sheet = drawn.label, drawn.sheet
    yield f"#{number}  {label.hazard_id} {label.hazard_type}"
    yield from textwrap.wrap(label.trigger_condition, _LINE_LETTERS)
    yield f"Frames {label.first_frame}-{label.last_frame}, {sheet.period_s:g} s each. Cue {label.cue}"
    yield f"Mitigated: {'yes' if label.mitigated else 'no'}. Hidden: {'yes' if label.hidden else 'no'}."
    yield from textwrap.wrap(label.mitigation_evidence, _LINE_LETTERS)
    if label.track:  # the stand-in draws a police car like any other
        boxes = RouteReader(recording.folder).boxes(label.key_frame).values()
        yield from (f"Actor: {box.type_id}" for box in boxes if box.id == label.actor_id and box.type_id)
    yield sheet.name


def _panel(number: int, drawn: Drawn) -> Pixels:
    recording = drawn.source.recording(drawn.sheet)
    wanted = shown_frames(drawn.label, drawn.sheet)
    frames = list(islice(recording.frames(), max(wanted) + 1))
    facts = np.zeros((_TILE_PX // 2, _TILE_PX, 3), np.uint8)
    for line, text in enumerate(_facts(number, drawn, recording)):
        _write(facts, text, 4, line, _WHITE if line else _YELLOW)
    tiles = [facts, *(_tile(recording, frames[index], drawn.label) for index in wanted)]
    rows = [np.hstack(tiles[at : at + _COLUMNS]) for at in range(0, len(tiles), _COLUMNS)]
    return np.vstack([*rows, np.full((6, _COLUMNS * _TILE_PX, 3), 255, np.uint8)])


def write_sheets(sample: Sequence[Drawn], out: Path) -> None:
    out.mkdir(parents=True)
    with (out / "sample.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(("number", "sheet", "recording", "hazard", "cue", "frames", "true", "visible", "concerns_ego"))
        for start in range(0, len(sample), _LABELS_A_SHEET):
            name = f"sheet_{start // _LABELS_A_SHEET + 1:02}.png"
            numbered = list(enumerate(sample[start : start + _LABELS_A_SHEET], start + 1))
            cv2.imwrite(str(out / name), np.vstack([_panel(*each) for each in numbered]))
            for number, (_, sheet, label) in numbered:
                span = f"{label.first_frame}-{label.last_frame}"
                table.writerow((number, name, sheet.name, label.hazard_type, label.cue, span, "", "", ""))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, nargs="+", metavar="LABELS")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    if args.out.exists():
        parser.error(f"{args.out} exists, and may hold verdicts. Name a new folder.")
    labels = population(args.labels)
    sample = random.Random(args.seed).sample(labels, min(args.count, len(labels)))
    write_sheets(sample, args.out)
    print(f"Drew {len(sample)} of {len(labels)} labels into {args.out}.\n")
    print("| Family | Played | Labelled |\n|---|--:|--:|")
    counts = played_and_labelled(args.labels)
    counts["All"] = sum(each[0] for each in counts.values()), sum(each[1] for each in counts.values())
    for family, (played, labelled) in counts.items():
        print(f"| {family} | {played} | {labelled} |")


if __name__ == "__main__":
    main()
