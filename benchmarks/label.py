"""Times each step of `label` on a small and a large input: python -m benchmarks.label [DATASET]

Without DATASET, the routes are links to three scripted scenes. Label Studio is a small mock, so `push` and `pull` show
our own share of the work. Two model-made labellers answer every task.
"""

import argparse
import os
import resource
import shutil
import subprocess
import tempfile
import time
from itertools import cycle
from pathlib import Path

from benchmarks.harness import ROUTEWARDEN
from curation.label import store
from routestore import manifest
from routestore.layout import Layout

from support import labels  # isort: skip (the harness puts it on the path)

CATALOGUE = """version = 2
hazards = [{ id = "H3-VEH-10", type = "lead_vehicle", trigger_condition = "A vehicle ahead is in the way." }]
changes = [{ version = 2, from = ["H3-VEH-01", "H3-VEH-02"], to = ["H3-VEH-10"] }]
"""


def _timed(*arguments: object) -> str:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    environment = os.environ | {"LABEL_STUDIO_API_KEY": labels.TOKEN}
    done = subprocess.run(
        [*ROUTEWARDEN, "label", *map(str, arguments)], env=environment, capture_output=True, check=False
    )
    if done.returncode not in (0, 3):
        raise SystemExit(done.stderr.decode())
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{cpu_s:.2f} ({time.perf_counter() - start:.2f})"


def _measure(scratch: Path, routes: list[Path], number: int) -> dict[str, str]:
    src, out = scratch / "src", scratch / "labels"
    for at, route in zip(range(number), cycle(routes)):
        shutil.copytree(route, labels.route_folder(src, f"{at:05}"), copy_function=os.link)
    times = {step: _timed("auto", src, "--out", out) for step in ("auto", "auto, again")}
    times["coverage"] = _timed("coverage", out)
    with labels.studio() as server:
        for step in ("push", "push, again"):
            times[step] = _timed("push", out, "--url", server.url, "--budget", number)
        for task in server.tasks:
            server.annotate(task, 1, labels.answer(task))
            server.annotate(task, 2, labels.answer(task) if task["id"] % 10 else [])
        times["pull"] = _timed("pull", out, "--url", server.url)
    times["agree"] = _timed("agree", out)
    sheets = store.read(out).sheets.values()
    rows = (f"{sheet.name},cut_in,{at},{at}\n" for sheet in sheets for at in range(sheet.length))
    (scratch / "said.csv").write_text("recording,hazard,first_frame,last_frame\n" + "".join(rows))
    times["f1, a row a frame"] = _timed("f1", out, scratch / "said.csv")
    times["enrich"] = _timed("enrich", out, "--out", scratch / "subset", "--count", max(number // 5, 1))
    (scratch / "own.toml").write_text(CATALOGUE)
    times["migrate"] = _timed("migrate", out, "--catalogue", scratch / "own.toml")
    times |= {step: _timed(step, out) for step in ("catalogue", "config")}
    return {"frames": f"{sum(sheet.length for sheet in sheets):,}"} | times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, nargs="?", help="on the file system of the temporary folder")
    parser.add_argument("--routes", type=int, nargs="+", default=[5, 100], help="also the number of tasks")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = args.dataset or labels.write_dataset(Path(name) / "scenes")
        routes = sorted(Path(entry.path) for entry in Layout(root).published())
        for route in () if args.dataset else routes:
            (route / manifest.MANIFEST_FILE).write_bytes(manifest.encode(route))
        columns = [_measure(Path(name) / str(number), routes, number) for number in args.routes]
    print("| CPU s (wall s) |", *(f"{number} routes |" for number in args.routes))
    print("|---|" + "--:|" * len(columns))
    for step in columns[0]:
        print(f"| {step} |", *(f"{column[step]} |" for column in columns))


if __name__ == "__main__":
    main()
