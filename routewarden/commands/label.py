"""Make, review and measure SOTIF-oriented hazard labels, for collected routes and cleaned bags."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from routestore.text import count, printable
from routewarden.commands.options import add_jobs, add_json, add_settings
from routewarden.terminal import print_json, progress_bar, table

if TYPE_CHECKING:
    from curation.label.catalogue import Catalogue
    from curation.label.outputs import Summary
    from curation.settings import CurationSettings

_MOST_LINES = 20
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


def _settings(args: argparse.Namespace) -> "CurationSettings":
    from routewarden.config import load_curation

    given = {key: value for flag, key in _FLAGS.items() if (value := getattr(args, flag, None)) is not None}
    return load_curation(args.config, args.set, given)


def _is_set(args: argparse.Namespace, table: str) -> bool:
    """Whether this command line speaks of a table that the label folder otherwise remembers."""
    return bool(args.config) or any(each.strip().startswith(f"label.{table}.") for each in args.set)


def _say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")


def _some(lines: Iterable[str]) -> None:
    listed = list(lines)
    for line in listed[:_MOST_LINES]:
        _say(line)
    if len(listed) > _MOST_LINES:
        _say(f"... and {len(listed) - _MOST_LINES:,} more, which --json lists.")


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _summarise(summary: "Summary", folder: Path) -> None:
    origins = summary.by_origin
    _say(
        f"{count(summary.labels, 'label')} in {count(summary.recordings, 'recording')}: {origins.get('machine', 0):,} "
        f"machine-made ({summary.confirmed:,} confirmed), {origins.get('edited', 0):,} edited, "
        f"{origins.get('labeller', 0):,} drawn by labellers."
    )
    if summary.undecided:
        _say(f"Split hazards leave {count(summary.undecided, 'label')} undecided. `label push` offers them.")
    if summary.stale_tasks:
        _say(f"Kept but not used: answers to {count(summary.stale_tasks, 'task')} whose recording has gone or changed.")
    _some(f"{folder / name} was changed by hand, and stays. Move it to get a new one." for name in summary.edited_files)
    _say(f"Wrote {folder}/*.openlabel.json and {folder / 'report.html'}.")


def _auto(args: argparse.Namespace) -> int:
    from curation.label.auto import auto

    with progress_bar("Labelling") as update:
        done = auto(args.src, args.out, _settings(args), args.jobs, update)
    if args.json:
        print_json(done)
    else:
        _some(f"Left out {each.route}: {each.message}" for each in done.left_out)
        _some(f"{each} was staged, but the frames do not show it. It has no label." for each in done.unseen)
        _some(
            f'The risk rule {name} makes no label. Give a hazard the cue "rule:{name}".' for name in done.unused_rules
        )
        for hazard, number in done.summary.by_hazard.items():
            _say(f"{number:7,}  {hazard}")
        _summarise(done.summary, args.out)
    return 3 if done.left_out or done.summary.edited_files else 0


def _coverage(args: argparse.Namespace) -> int:
    from curation.label import outputs

    settings = _settings(args).label
    wanted = settings.coverage if _is_set(args, "coverage") else None
    found = outputs.update(args.labels, settings.catalogue, coverage=wanted).coverage
    if args.json:
        print_json(found)
        return 0
    rows = [
        (cell.name, cell.before, cell.after, "" if cell.covered else "gap, in the plan" if cell.collectable else "gap")
        for cell in found.cells
    ]
    _say(*table([("Recordings that show", "before", "after", ""), *rows]))
    _say(
        f"Covered after cleaning: {found.covered_after} of {found.denominator}. Before: {found.covered_before}.",
        f"The {found.denominator} are {found.denominator_is}. Each needs {count(found.min_recordings, 'recording')}.",
        *(f"Cleaning lost {count(number, 'label')} {cause}." for cause, number in found.labels_lost.items()),
        f"Wrote {args.labels / 'coverage.json'} and {args.labels / 'report.html'}.",
    )
    if routes := sum(order.routes for order in found.orders):
        plan = args.labels / outputs.PLAN
        _say(f"Wrote a plan of {count(routes, 'route')}. To collect it: routewarden run DIR --config {plan}")
    else:
        _say("No gap is left that `run` can be asked for.")
    return 0


def _push(args: argparse.Namespace) -> int:
    from curation.label.studio import client, push

    with progress_bar("Pushing") as update:
        done = push.push(
            args.labels, _settings(args).label.studio, client.read_token(args.token_file), args.queue, update
        )
    if args.json:
        print_json(done)
    else:
        _some(done.failed)
        _say(
            f"Not sent: {done.present:,} there already, {done.without_picture:,} without a picture, "
            f"{done.beyond_budget:,} beyond the budget.",
            f"Pushed {count(done.pushed, 'task')} to {done.project}",
        )
    return 3 if done.failed else 0


def _pull(args: argparse.Namespace) -> int:
    from curation.label.studio import client, pull

    done = pull.pull(args.labels, _settings(args).label.studio, client.read_token(args.token_file))
    if args.json:
        print_json(done)
    else:
        _some(f"Not taken: the annotation of {each.labeller} at {each.link} : {each.problem}." for each in done.invalid)
        _say(
            f"Answers: {done.new:,} new, {done.known:,} known, {done.skipped:,} skipped, {len(done.invalid):,} invalid."
        )
        if done.to_review:
            _say(f"To review: {count(done.to_review, 'task')}. `routewarden label agree` lists them.")
        _summarise(done.summary, args.labels)
    return 3 if done.invalid or done.summary.edited_files else 0


def _agree(args: argparse.Namespace) -> int:
    from curation.label import outputs

    settings = _settings(args).label
    wanted = settings.agreement if _is_set(args, "agreement") else None
    found = outputs.update(args.labels, settings.catalogue, agreement=wanted).agreement
    if args.json:
        print_json(found)
    else:
        for pair in found.pairs:
            kappa = "undefined" if pair.kappa is None else f"{pair.kappa:.3f}"
            remark = f", below {found.min_kappa}" if pair.review else ""
            _say(f"{' and '.join(pair.labellers)}: {pair.alike} of {pair.tasks} alike, kappa {kappa}{remark}")
        _some(f"Review {each.link} : {'; '.join(each.reasons)}" for each in found.review)
        _say(
            f"{count(found.reviewed_tasks, 'task')} answered, {len(found.entropy):,} by two labellers or more. "
            f"{len(found.review):,} to review.",
            f"Wrote {args.labels / 'agreement.json'} and {args.labels / 'report.html'}.",
        )
    return 3 if found.review else 0


def _f1(args: argparse.Namespace) -> int:
    from curation.label.f1 import f1

    found = f1(args.labels, args.predictions)
    if args.json:
        print_json(found)
        return 0
    rows = [
        (name, each.hits, each.false_alarms, each.misses, *map(_figure, (each.precision, each.recall, each.f1)))
        for name, each in (found.hazards | {"All, pooled": found.micro}).items()
    ]
    _say(*table([("Frames of critical hazards", "hits", "false", "missed", "precision", "recall", "F1"), *rows]))
    _say(
        f"Macro F1 {_figure(found.macro_f1)}. Found {found.events_found:,} of {count(found.events, 'event')}. "
        f"Passed over {count(found.ignored_rows, 'row')} of other hazards.",
        f"The truth holds {count(found.unreviewed, 'machine-made label')} that no labeller has reviewed.",
    )
    return 0


def _enrich(args: argparse.Namespace) -> int:
    from curation.label.enrich.subset import enrich

    settings = _settings(args)
    with progress_bar("Enriching") as update:
        subset = enrich(args.labels, args.out, settings.label.enrich, settings.seed, args.jobs, update)
    if args.json:
        print_json(subset)
    else:
        _some(f"No clip of {each}" for each in subset.failed)
        for row in subset.hazards:
            _say(f"{row.wanted_share:6.1%}  {row.hazard}: {count(row.clips, 'clip')} of {count(row.labels, 'label')}")
        if subset.unmet_share:
            _say(f"Hazards with {subset.unmet_share:.1%} of the weight have no label. The others took their place.")
        _say(subset.notice, f"Wrote {count(len(subset.clips), 'clip')} to {args.out}, and {args.out / 'report.html'}.")
    return 3 if subset.failed else 0


def _in_force(args: argparse.Namespace) -> "Catalogue":
    from curation.label import catalogue, store

    path = _settings(args).label.catalogue
    if args.labels and not path:
        return store.read(args.labels).catalogue
    loaded = catalogue.load(Path(path) if path else None)
    if args.labels:
        catalogue.check_follows(store.read(args.labels).catalogue, loaded, path)
    return loaded


def _catalogue(args: argparse.Namespace) -> int:
    found = _in_force(args)
    if args.json:
        print_json({"version": found.version, "hazards": list(found.current.values()), "changes": found.changes})
        return 0
    _say(
        *table([(each.id, each.type + " *" * each.critical, each.trigger_condition) for each in found.current.values()])
    )
    for change in found.changes:
        _say(f"Version {change.version}: {', '.join(change.old)} -> {', '.join(change.new) or 'retired'}")
    _say(f"Catalogue version {found.version}: {count(len(found.current), 'hazard')}. * marks the critical ones.")
    return 0


def _migrate(args: argparse.Namespace) -> int:
    from curation.label import outputs
    from routestore.errors import InputError

    if not (path := _settings(args).label.catalogue):
        raise InputError("Name the new version of your catalogue with --catalogue FILE.")
    summary = outputs.update(args.labels, path).summary
    if args.json:
        print_json(summary)
    else:
        _say(
            f"At catalogue version {summary.catalogue_version}: {count(summary.migrated, 'label')} renamed or merged, "
            f"{summary.undecided:,} split, {summary.retired:,} retired. `label auto` applies any new cues."
        )
        _summarise(summary, args.labels)
    return 3 if summary.undecided or summary.edited_files else 0


def _config(args: argparse.Namespace) -> int:
    from curation.label.studio import form

    print(form.config(_in_force(args)))
    return 0
