"""Do the clips of `select` keep the share asked for, and the hazards? How fast is it, and how much memory does it take?

    python -m benchmarks.select_budget DATASET [--only share|speed]

A hazard counts as kept if one clip holds the frame at which it was set off and the lead-up: 6 s, or 2 s, as far as the
route has them. Speed is the recorded time over the CPU time of the whole command, on one core.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from msgspec.structs import replace

from benchmarks.harness import ROUTEWARDEN
from benchmarks.select_policy import hazard_frames
from curation.select.history import History
from curation.select.observed import observe
from curation.select.scored_source import ScoredSource
from curation.settings import CurationSettings
from curation.sources import find
from curation.sources.recording import Recording
from routestore.frames.clock import FRAME_S

SHARES = (0.05, 0.1, 0.2, 0.3)
BEFORE, AFTER = 24, 40  # frames


def shares(scored: ScoredSource) -> None:
    recordings = scored.recordings
    hazards = [(number, at) for number, each in enumerate(recordings) for at in hazard_frames(each)]
    needed = sum(min(at + AFTER + 1, recordings[number].length) - max(at - BEFORE, 0) for number, at in hazards)
    print(f"{len(hazards)} hazards, whose windows are {needed / scored.frames:.3f} of {scored.frames:,} frames")
    print("keep  kept_share  clips  hazards kept  with 2 s  with 6 s")
    for keep in SHARES:
        settings = CurationSettings()
        settings = replace(settings, select=replace(settings.select, keep=keep))
        kept, _ = scored.keep(settings, scored.setting(settings))
        found = (
            sum(
                any(n == number and clip.first_frame <= max(at - lead, 0) and at <= clip.last_frame for n, clip in kept)
                for number, at in hazards
            )
            / len(hazards)
            for lead in (0, 8, BEFORE)
        )
        share = sum(clip.frames for _, clip in kept) / scored.frames
        cells = "{:<14.0%}{:<10.0%}{:.0%}".format(*found) if hazards else ""
        print(f"{keep:<6}{share:<12.3f}{len(kept):<7}{cells}", flush=True)


def speed(recordings: list[Recording], scratch: Path) -> None:
    for each in recordings:
        link = scratch.joinpath("src", *each.folder.parts[-6:])
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(each.folder)
    command = [*ROUTEWARDEN, "select", scratch / "src", "--out", scratch / "out", "--jobs", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("select failed")
    cpu_s, frames = usage.ru_utime + usage.ru_stime, sum(each.length for each in recordings)
    print(
        f"{len(recordings)} routes, {frames:,} frames: {cpu_s:.1f} s of CPU, "
        f"{frames * FRAME_S / cpu_s:.0f} times real time, peak memory {usage.ru_maxrss / 1024:.0f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--only", choices=("share", "speed"))
    args = parser.parse_args()
    recordings = find.recordings(args.dataset)
    for part in (recordings[::10], recordings) if args.only != "share" else ():
        with tempfile.TemporaryDirectory() as scratch:
            speed(part, Path(scratch))
    if args.only != "speed":
        with tempfile.TemporaryDirectory() as scratch:
            settings = CurationSettings()
            shares(ScoredSource(observe(recordings, Path(scratch), settings), settings, History()))


if __name__ == "__main__":
    main()
