"""The content of a label folder's page."""

import re
from collections import defaultdict
from contextlib import suppress
from statistics import fmean
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from curation.label import agreement, gallery, pictures, sources
from curation.label.agreement import Agreement
from curation.label.coverage import Coverage
from curation.label.records import ReviewTask
from curation.label.state import LabelState
from curation.label.store import LabelStore
from routestore.display import page
from routestore.errors import InputError

_MAX_TASKS = 24
_MAX_FRAME_CELLS = 120


def _task_heat(task: ReviewTask, state: LabelState, source: sources.LabelSource) -> dict[str, Any]:
    picture = None
    with suppress(InputError):  # the page is of use without the dataset too
        pixels = sources.picture(source.recording(state.sheets[task.recording]), task.key_frame)
        picture = None if pixels is None else pictures.data_uri(pixels, 480)
    first, frames, _ = agreement.frame_heat(task, task.reviews)
    return {
        "picture": picture,
        "cells": agreement.picture_heat(task.reviews)[0].round(2).tolist(),
        "span": (first, first + len(frames) - 1),
        "frames": frames[:: len(frames) // _MAX_FRAME_CELLS + 1].round(2).tolist(),
    }


def _by_condition(state: LabelState, agreed: Agreement) -> list[tuple[str, str, float, int]]:
    """Hazard, sky or daytime, mean entropy, and number of tasks."""
    found: dict[tuple[str, str], list[float]] = defaultdict(list)
    for task in (task for task in state.answered if task.key in agreed.entropy):
        situation = state.sheets[task.recording].situation
        labels = (label for review in task.reviews.values() for label in review.labels)
        for hazard in {f"{label.hazard_id} {label.hazard_type}" for label in labels}:
            for condition in filter(None, ("all", situation.sky, situation.daytime)):
                found[hazard, condition].append(agreed.entropy[task.key])
    return [(*key, round(fmean(values), 2), len(values)) for key, values in sorted(found.items())]


def _without_addresses(agreed: Agreement) -> dict[str, Any]:
    """What the page shows of it, with aliases for the labellers. A page is what people pass on."""
    aliases = agreed.aliases
    accounts = re.compile(f"(?<= )({'|'.join(map(re.escape, aliases))})(?= and |$)")  # as a reason names them
    review = [
        replace(
            dispute,
            answers={aliases[who]: answer for who, answer in dispute.answers.items()},
            reasons=[accounts.sub(lambda who: aliases[who[0]], each) for each in dispute.reasons],
        )
        for dispute in agreed.review
    ]
    pairs = [replace(pair, labellers=tuple(aliases[who] for who in pair.labellers)) for pair in agreed.pairs]
    return {"min_kappa": agreed.min_kappa, "max_entropy": agreed.max_entropy, "pairs": pairs, "review": review}


def render(store: LabelStore, state: LabelState, summary: Struct, covered: Coverage, agreed: Agreement) -> bytes:
    tasks, source = {task.key: task for task in state.answered}, sources.LabelSource(store.index.source)
    content = {
        "summary": summary,
        "standin": "source:standin" in store.index.traits,
        "coverage": covered,
        "gallery": gallery.entries(store.root, state, source),
        "agreement": _without_addresses(agreed),
        "conditions": _by_condition(state, agreed),
        "heat": [_task_heat(tasks[dispute.task], state, source) for dispute in agreed.review[:_MAX_TASKS]],
    }
    return page.render(to_builtins(content), "curation.label")
