"""`label pull`: fetches the labellers' answers, and stores the valid ones. It never deletes an answer."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from curation.label import outputs, store
from curation.label.catalogue import Catalogue
from curation.label.records import Review, ReviewTask
from curation.label.settings import LabelSettings
from curation.label.studio import form, push
from curation.label.studio.client import Client
from routestore.errors import InputError


class _Annotation(Struct):
    completed_by: int
    updated_at: datetime
    result: Any = None
    was_cancelled: bool = False


class Invalid(Struct, frozen=True):
    link: str
    labeller: str
    problem: str


class Pulled(Struct, frozen=True, kw_only=True):
    new: int  # answers that are new, or that their labeller has changed
    known: int
    skipped: int  # by the labeller
    invalid: list[Invalid]
    to_review: int
    summary: outputs.Summary


def _answer(
    raw: object, task: ReviewTask | None, link: str, emails: Mapping[int, str], catalogue: Catalogue
) -> tuple[str, Review] | Invalid | None:
    """None if the labeller skipped the task."""
    who = "unknown"
    try:
        annotation = msgspec.convert(raw, _Annotation)
        who = emails.get(annotation.completed_by) or f"account {annotation.completed_by}"
        if annotation.was_cancelled:
            return None
        if task is None:
            raise ValueError("this folder has no record of pushing its task")
        updated = annotation.updated_at.astimezone(timezone.utc).isoformat(timespec="microseconds")
        return who, form.review(annotation.result, updated, task, catalogue)
    except (ValueError, msgspec.ValidationError) as error:
        return Invalid(link, who, str(error))


def pull(labels: Path, settings: LabelSettings, token: str) -> Pulled:
    """Of a labeller's valid answers to a task, the latest counts."""
    client = Client(settings.studio, token)
    with store.opened(labels) as folder:
        projects = [each.id for each in client.projects() if push.mark(folder) in (each.description or "")]
        if not projects:
            raise InputError(f"{client.url} has no project of {labels}. Run `routewarden label push` first.")
        emails, tally, invalid = client.emails(), Counter[str](), []
        for project in projects:
            for remote in client.tasks(project, annotated=True):
                task = folder.tasks.get(str(remote.data.get(push.KEY)))
                link = f"{client.url}/projects/{project}/data?task={remote.id}"
                for raw in remote.annotations:
                    answer = _answer(raw, task, link, emails, folder.catalogue)
                    if isinstance(answer, Invalid):
                        invalid.append(answer)
                    elif answer is None or task is None:
                        tally["skipped"] += 1
                    elif answer[0] in task.reviews and task.reviews[answer[0]].updated >= answer[1].updated:
                        tally["known"] += 1
                    else:
                        tally["new"] += 1
                        task = replace(task, link=link, reviews=task.reviews | dict([answer]))
                if task:
                    folder.save_task(task)
        folder.adopt(settings)
        written = outputs.refresh(folder)
    return Pulled(
        new=tally["new"],
        known=tally["known"],
        skipped=tally["skipped"],
        invalid=invalid,
        to_review=len(written.agreement.review),
        summary=written.summary,
    )
