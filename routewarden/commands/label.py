"""Make, review and measure SOTIF-oriented hazard labels, for collected routes and cleaned bags."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from routestore.display.text import printable
from routestore.errors import InputError
from routewarden import label_text
from routewarden.commands.options import add_jobs, add_json, add_settings
from routewarden.config import load_curation
from routewarden.terminal import print_json, progress_bar

if TYPE_CHECKING:
    from curation.label.outputs import Outputs
    from curation.settings import CurationSettings

_FLAGS = {
    "catalogue": "label.catalogue",
    "url": "label.studio.url",
    "budget": "label.studio.budget",
    "count": "label.enrich.count",
    "accidents": "label.enrich.accidents",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(metavar="STEP", required=True)

    def step(name: str, run: Callable[[argparse.Namespace], int], about: str, *, labels: str | None = "") -> Any:
        added = steps.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.")
        added.set_defaults(step=run)
        if labels is not None:
            added.add_argument("labels", type=Path, nargs=labels or None, metavar="LABELS", help="OUT of `label auto`")
        if run is not _f1:
            add_settings(added)
        if run is not _config:
            add_json(added)
        return added

    auto = step("auto", _auto, "write machine-made labels as OpenLABEL", labels=None)
    auto.add_argument("src", type=Path, metavar="SRC", help="a dataset, a folder of routes, or the output of `clean`")
    auto.add_argument("--out", type=Path, required=True, metavar="OUT", help="the label folder; a rerun updates it")
    step("coverage", _coverage, "show which hazards are covered, and plan routes for the gaps")
    push = step("push", _push, "send the most valuable tasks to Label Studio, with their pre-labels")
    push.add_argument("--budget", type=int, metavar="N", help="how many of the most valuable to offer (default: 200)")
    push.add_argument("--queue", type=Path, metavar="DIR", help="take clips and values from this output of `select`")
    pull = step("pull", _pull, "fetch and validate the labellers' answers")
    step("agree", _agree, "show how far labellers agree, and what to review")
    f1 = step("f1", _f1, "score your predictions on the critical hazards")
    f1.add_argument("predictions", type=Path, metavar="CSV", help="rows of recording,hazard,first_frame,last_frame")
    enrich = step("enrich", _enrich, "make a synthetic, risk-enriched subset")
    enrich.add_argument("--out", type=Path, required=True, metavar="OUT", help="a new folder, outside any data/")
    enrich.add_argument("--count", type=int, metavar="N", help="clips to make (default: 20)")
    enrich.add_argument("--accidents", type=Path, metavar="CSV", help="rows of hazard,weight (default: NHTSA's shares)")
    listing = step("catalogue", _catalogue, "list the hazard catalogue, or check your own", labels="?")
    migrate = step("migrate", _migrate, "move labels to a new version of your catalogue")
    config = step("config", _config, "print the Label Studio config", labels="?")
    for each in (auto, listing, migrate, config):
        each.add_argument("--catalogue", type=Path, metavar="FILE", help="your hazard catalogue, in TOML")
    for each in (push, pull):
        each.add_argument("--url", metavar="URL", help="your Label Studio server")
        each.add_argument("--token-file", type=Path, metavar="FILE", help="default: the variable LABEL_STUDIO_API_KEY")
        each.allow_abbrev = False  # or `--token SECRET` would pass for --token-file
    for each in (auto, enrich):
        add_jobs(each)


def main(args: argparse.Namespace) -> int:
    return int(args.step(args))


def _settings(args: argparse.Namespace, folder: Path | None) -> "CurationSettings":
    given = {key: value for flag, key in _FLAGS.items() if (value := getattr(args, flag, None)) is not None}
    return load_curation(args.config, args.set, given, folder)


def _show(args: argparse.Namespace, report: object, lines: Iterable[str], findings: object = None) -> int:
    if args.json:
        print_json(report)
    else:
        print(*map(printable, lines), sep="\n")
    return 3 if findings else 0


def _auto(args: argparse.Namespace) -> int:
    from curation.label.auto import auto

    with progress_bar("Labelling") as update:
        done = auto(args.src, args.out, _settings(args, args.out), args.jobs, update)
    return _show(args, done, label_text.auto(done, args.out), done.left_out or done.summary.edited_files)


def _updated(args: argparse.Namespace) -> "Outputs":
    from curation.label import outputs

    return outputs.update(args.labels, _settings(args, args.labels).label)


def _coverage(args: argparse.Namespace) -> int:
    found = _updated(args).coverage
    return _show(args, found, label_text.coverage(found, args.labels))


def _agree(args: argparse.Namespace) -> int:
    found = _updated(args).agreement
    return _show(args, found, label_text.agree(found, args.labels), found.review)


def _migrate(args: argparse.Namespace) -> int:
    if not _settings(args, args.labels).label.catalogue:
        raise InputError("Name the new version of your catalogue with --catalogue FILE.")
    summary = _updated(args).summary
    return _show(args, summary, label_text.migrate(summary, args.labels), summary.undecided or summary.edited_files)


def _push(args: argparse.Namespace) -> int:
    from curation.label.studio import client, push

    settings = _settings(args, args.labels).label.studio
    with progress_bar("Pushing") as update:
        done = push.push(args.labels, settings, client.read_token(args.token_file), args.queue, update)
    return _show(args, done, label_text.push(done), done.failed)


def _pull(args: argparse.Namespace) -> int:
    from curation.label.studio import client, pull

    done = pull.pull(args.labels, _settings(args, args.labels).label, client.read_token(args.token_file))
    return _show(args, done, label_text.pull(done, args.labels), done.invalid or done.summary.edited_files)


def _f1(args: argparse.Namespace) -> int:
    from curation.label.f1 import f1

    found = f1(args.labels, args.predictions)
    return _show(args, found, label_text.f1(found))


def _enrich(args: argparse.Namespace) -> int:
    from curation.label.enrich.subset import enrich

    settings = _settings(args, args.labels)
    with progress_bar("Enriching") as update:
        subset = enrich(args.labels, args.out, settings.label.enrich, settings.seed, args.jobs, update)
    return _show(args, subset, label_text.enrich(subset, args.out), subset.failed)


def _catalogue(args: argparse.Namespace) -> int:
    from curation.label import store

    found = store.catalogue_for(args.labels, _settings(args, args.labels).label.catalogue)
    report = {"version": found.version, "hazards": list(found.current.values()), "changes": found.changes}
    return _show(args, report, label_text.catalogue(found))


def _config(args: argparse.Namespace) -> int:
    from curation.label import store
    from curation.label.studio import form

    print(form.config(store.catalogue_for(args.labels, _settings(args, args.labels).label.catalogue)))
    return 0
