"""Pick the frames to train on from all routes, and cut clips of the most valuable moments for review."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from routestore.display.text import count, printable
from routewarden.commands.options import add_jobs, add_json, add_settings
from routewarden.terminal import print_json, progress_bar

if TYPE_CHECKING:
    from curation.select.selection import Selection

_MAX_LISTED = 5


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 < (share := float(text[:-1]) / 100 if text.endswith("%") else float(text)) <= 1:
            return share
    raise argparse.ArgumentTypeError(f"{text!r} is no share above 0 and up to 1. For a tenth, write 0.1 or 10%.")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("src", type=Path, metavar="SRC", help="a dataset, a folder of routes, or the output of `clean`")
    parser.add_argument("--out", type=Path, required=True, metavar="OUT", help="the folder to write")
    parser.add_argument("--keep", type=_share, metavar="SHARE", help="share of frames to pick: 0.1 (default) or 10%%")
    parser.add_argument(
        "--history", type=Path, action="append", metavar="PATH", help="an earlier OUT to build on; repeatable"
    )
    parser.add_argument("--model", metavar="MODEL", help="your own model: model.onnx, file.py:name or module:name")
    parser.add_argument("--copy", action="store_true", default=None, help="copy the frames rather than link them")
    add_settings(parser)
    add_jobs(parser)
    add_json(parser)


def _print_samples(selection: "Selection", src: Path, out: Path) -> None:
    picked = selection.sampling
    print(
        f"Picked {count(picked.frames_kept, 'sample')} from {picked.recordings:,} of "
        f"{count(selection.recordings, 'recording')}: {picked.kept_share:.1%} of "
        f"{count(selection.frames_seen, 'frame')}."
    )
    if picked.frames_kept == picked.candidates:
        print("That is all that can be trained on: a recording's last 3.25 s and a recovery's lead-in give no sample.")
    if not (out / "data" / "simlingo").exists():  # bags
        print(printable(f"Train on them: {out / 'samples.json'} lists their frames."))
    else:
        print(printable(f"Train on them: routewarden.open({str(src)!r}, split='training', samples={str(out)!r})"))
    if (out / "buckets_paths.pkl").exists():
        print("For SimLingo they are the bucket `selected`; see docs/select.md.")


def _print_clips(selection: "Selection") -> None:
    drawn = sum(clip.random for clip in selection.clips)
    print(
        f"For review, kept {selection.kept_share:.1%} of the frames in {count(len(selection.clips), 'clip')}, "
        f"{drawn:,} drawn at random. Dropped {count(selection.dropped_duplicate, 'duplicate')} and "
        f"{count(selection.dropped_still, 'still clip')}."
    )
    if abs(selection.kept_share - selection.keep) > 0.03:
        few = selection.kept_share > selection.keep and len(selection.clips) < 10
        cause = "Clips are kept whole, and the budget holds few." if few else "See docs/select.md."
        print(f"The clips are not the {selection.keep:.1%} asked for. {cause}")


def _print(selection: "Selection", src: Path, out: Path) -> None:
    from curation.select.output import NAMES

    for each in selection.left_out[:_MAX_LISTED]:
        print(printable(f"Left out {each.route}: {each.reason}: {each.message}"))
    if (more := len(selection.left_out) - _MAX_LISTED) > 0:
        print(f"Left out {more:,} more; selection.json lists them.")
    _print_samples(selection, src, out)
    _print_clips(selection)
    if selection.recalibrated:
        print("The model or the settings are new to this history, so it was recalibrated on its reference set.")
    if selection.cold_start:
        print(printable(f"This was a cold start. With --history {out}, the next run uses novelty and drift too."))
    print(printable(f"Wrote {out}: {', '.join(name for name in reversed(NAMES) if (out / name).exists())}"))


def main(args: argparse.Namespace) -> int:
    from curation.select.command import select
    from routewarden.config import load_curation

    flags = {name: getattr(args, name) for name in ("keep", "history", "model", "copy")}
    values = {f"select.{name}": value for name, value in flags.items() if value is not None}
    settings = load_curation(args.config, args.set, values)
    selection = select(args.src, args.out, settings, jobs=args.jobs, stage=progress_bar)
    if args.json:
        print_json(selection)
    else:
        _print(selection, args.src, args.out)
    return 3 if selection.left_out else 0
