"""False alarms and misses of the checks, on routes that were really driven.

    python benchmarks/audit_accuracy.py DIR [--damaged 5] [--seed 0]

False alarms: every drive in DIR whose score makes it fit to train on, published or rejected, goes through the checks
and the smoke check; attempts that the journal calls broken count too. Misses: copies of published routes, stripped of
manifest, record and evidence so that only decoding can tell, are damaged in each way that the tests know.
"""

import argparse
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from routestore import journal
from routestore.evidence import EVIDENCE_FILE
from routestore.frames import folders
from routestore.layout import Layout
from routestore.manifest import MANIFEST_FILE
from routestore.processes import parallel
from routestore.records import RECORD_FILE
from scoring import smoke
from scoring.audit import audit
from scoring.settings import ScoringSettings
from scoring.verdict import Inspection, unfit_reason

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.damage import DAMAGES
from support.synthetic import read_json

LONG_WAIT_FRAMES = 40


def look(folder: Path) -> Counter[str]:
    examination = Inspection(folder, ScoringSettings())
    verdict, alarms = examination.verdict(), smoke.check(folder)
    clean = not (examination.result and unfit_reason(examination.result, verdict.frames))
    alarms += verdict.findings if clean else ()
    for finding in alarms:
        print(f"alarm: {folder / finding.file}: {finding.kind}: {finding.message}")
    if not clean:
        return Counter({"bad drives": 1, "false alarms": bool(alarms)})
    weather = (examination.record and examination.record.drive.weather) or {}
    motion = "".join("s" if read_json(path)["speed"] < 0.1 else "m" for path in sorted(folder.glob("measurements/*")))
    return Counter(
        {
            "clean drives": 1,
            "frames": verdict.frames,
            "at night": weather.get("sun_altitude_angle", 0) < 0,
            "in rain": weather.get("precipitation", 0) > 0,
            "with a wait of 10 s or more": "s" * LONG_WAIT_FRAMES in motion,
            "false alarms": bool(alarms),
        }
    )


def found(case: tuple[str, Path, int]) -> bool:
    name, route, seed = case
    apply, kinds = DAMAGES[name]
    with tempfile.TemporaryDirectory() as scratch:
        copy = Layout(Path(scratch)).destination("copies", "training", "Town01", route.name)
        ours = shutil.ignore_patterns(MANIFEST_FILE, RECORD_FILE, EVIDENCE_FILE)
        shutil.copytree(route, copy, ignore=ours, copy_function=shutil.copyfile)  # writable, unlike the original
        apply(copy, random.Random(seed))
        said = {finding.kind for finding in audit(Path(scratch), jobs=1).findings if finding.route}
    if not kinds & said:
        print(f"miss: {name} on {route} with seed {seed}; the audit said {sorted(said)}")
    return bool(kinds & said)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--damaged", type=int, default=5, help="routes for each kind of damage")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    layout, rng = Layout(args.dir), random.Random(args.seed)
    published = sorted(Path(entry.path) for entry in layout.published())
    totals: Counter[str] = Counter()
    for counts in parallel.in_parallel(look, [*published, *folders.find(layout.rejected)], None, None):
        totals.update(counts)
    ends = [entry for entry in journal.read(layout) if isinstance(entry, journal.Ended)]
    totals["broken attempts"] = sum(end.outcome == "broken" for end in ends)
    print(", ".join(f"{name}: {count:d}" for name, count in totals.items()))
    cases = [(name, rng.choice(published), rng.getrandbits(32)) for name in DAMAGES for _ in range(args.damaged)]
    print(
        f"{len(DAMAGES)} kinds of damage: {sum(parallel.in_parallel(found, cases, None, None))} of {len(cases)} found"
    )


if __name__ == "__main__":
    main()
