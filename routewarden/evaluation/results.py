"""Reads an evaluation's folder, and writes its result files."""

from dataclasses import dataclass

import msgspec
import xxhash

from collector.scenarios import registry
from curation import steering
from routestore import evaluation, files, identity, journal, plan
from routestore.errors import InputError
from routestore.evaluation import DriveScore
from routestore.layout import Layout
from routestore.plan import Planned
from routewarden import operations
from scoring.evaluation import failures, merged, summary
from scoring.evaluation.summary import Evaluation, Unscored

RESULT_FILE, MERGED_FILE, NEXT_RUN_FILE = "result.json", "merged.json", "next-run.toml"


@dataclass(frozen=True)
class EvaluationFolder:
    result: Evaluation
    scores: dict[str, DriveScore]
    plan: list[Planned]  # without the routes that were dropped before they had a score


def _unscored(layout: Layout, routes: list[Planned], scores: dict[str, DriveScore]) -> dict[str, Unscored]:
    ledger, found = operations.ledger_of(layout), dict[str, Unscored]()
    for name in (planned.name for planned in routes if planned.name not in scores):
        history = ledger.open.get(name)
        if name in ledger.accepted:
            found[name] = "unscored", f"Its {evaluation.SCORE_FILE} is damaged. Delete its folder to drive it again."
        elif history is None:
            found[name] = "dropped", "Dropped from the plan"
        elif ledger.standing(history) == "pending":
            found[name] = "pending", "Not driven yet"
        else:
            found[name] = "unscored", f"{history.reason}: {history.message}"
    return found


def read(layout: Layout) -> EvaluationFolder:
    """Also while it runs."""
    if not layout.is_evaluation:
        raise InputError(f"{layout.root} holds no evaluation. Name a folder of `routewarden eval`.")
    routes, scores = plan.load(layout).routes, evaluation.read_scores(layout)
    unscored, stored = _unscored(layout, routes, scores), identity.load(layout)
    fingerprint = identity.of_evaluation(layout) or (stored.fingerprint if stored else {})
    result = summary.summarise(routes, scores, unscored, journal.read(layout), fingerprint)
    dropped = {name for name, (standing, _) in unscored.items() if standing == "dropped"}
    return EvaluationFolder(result, scores, [planned for planned in routes if planned.name not in dropped])


def write(layout: Layout) -> Evaluation:
    """Each task of an array does this as it ends. One that a later score has overtaken does it again."""
    layout = Layout(layout.root)
    families = {name: kind.family for name, kind in registry.load("").items()}
    while True:
        before = layout.evaluated()
        found = read(layout)
        contents = {RESULT_FILE: found.result, MERGED_FILE: merged.merge(found.plan, found.scores)}
        for name, content in contents.items():
            files.replace(layout.evaluation / name, msgspec.json.format(msgspec.json.encode(content)))
        batch = f"eval-{xxhash.xxh32_hexdigest(msgspec.json.encode([found.result.agent, found.result.scorer]))}"
        orders = failures.orders(found.scores.values(), families, batch)
        comment = "Routes like those on which the agent failed. This file is rewritten."
        steering.write(layout.evaluation / NEXT_RUN_FILE, "orders", orders, comment)
        if layout.evaluated() == before:
            return found.result
