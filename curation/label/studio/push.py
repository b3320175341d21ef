"""`label push`: offers the most valuable tasks to labellers. The server says which it has, so none goes twice."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from curation.label import arbitration, pictures, sources, store
from curation.label.records import ReviewTask
from curation.label.settings import StudioSettings
from curation.label.store import LabelStore
from curation.label.studio import form, queue
from curation.label.studio.client import Client, Project
from curation.sources.recording import Recording
from routestore.errors import InputError
from routestore.processes.parallel import Progress

KEY = "routewarden_task"
_BATCH = 20
_AROUND_S = 1.0


class Pushed(Struct, frozen=True, kw_only=True):
    project: str  # its page
    pushed: int
    present: int  # on the server already, or answered in full
    without_picture: int
    beyond_budget: int
    failed: list[str]


def mark(folder: LabelStore) -> str:
    """Stands in the description of each of this folder's projects."""
    return f"[routewarden {folder.index.id}"


def _project(client: Client, folder: LabelStore, settings: StudioSettings) -> int:
    """One for each version of the catalogue: Label Studio will not drop a label that annotations use."""
    version, config = folder.catalogue.version, form.config(folder.catalogue)
    own = f"{mark(folder)}, catalogue {version}]"
    if found := next((each for each in client.projects() if own in (each.description or "")), None):
        return client.call("PATCH", f"/api/projects/{found.id}/", Project, {"label_config": config}).id
    fields = {
        "title": f"Hazards: {folder.root.resolve().name[:24]} (catalogue {version})"[:50],
        "description": f"SOTIF-oriented hazard labels. Keep this mark, by which they are pulled: {own}",
        "label_config": config,
        "maximum_annotations": settings.labellers,
        "show_collab_predictions": True,
        "model_version": "routewarden",
    }
    return client.call("POST", "/api/projects/", Project, fields).id


def _payload(task: ReviewTask, value: float, recording: Recording) -> dict[str, Any]:
    """`task` is migrated."""
    pixels = sources.picture(recording, task.key_frame)
    assert pixels is not None
    around, prelabel = round(_AROUND_S / recording.period_s), task.prelabel
    first, last = max(task.first_frame - around, 0), min(task.last_frame + around, task.length - 1)
    advice = "Box every hazard that you see."
    if prelabel and prelabel.candidates:
        advice = f"A machine saw {prelabel.hazard_type}, now split. Box it as {' or '.join(prelabel.candidates)}."
    elif prelabel:
        advice = "The box is machine-made. Select it to check and rate it, or delete it. Box any other hazard too."
    if prelabel and prelabel.hidden:
        advice += " The simulator has its actor behind another, or out of view."
    data = {
        "about": f"{task.recording}, frame {task.key_frame} of {task.first_frame} to {task.last_frame}. {advice}",
        "value": round(value, 4),
        "image": pictures.data_uri(pixels),
        "strip": pictures.data_uri(pictures.strip(recording, first, last, pixels)),
        KEY: task.key,
    }
    if prelabel is None or prelabel.candidates:
        return {"data": data}
    result = form.results(prelabel, pixels.shape[1], pixels.shape[0])
    return {
        "data": data,
        "predictions": [{"model_version": "routewarden", "score": prelabel.confidence, "result": result}],
    }


def _is_answered(task: ReviewTask, labellers: int) -> bool:
    return sum(not any(label.candidates for label in each.labels) for each in task.reviews.values()) >= labellers


def push(
    labels: Path, settings: StudioSettings, token: str, selection: Path | None = None, progress: Progress | None = None
) -> Pushed:
    """`selection` is the output of `select`, whose queue then says what is valuable."""
    client = Client(settings, token)
    with store.opened(labels) as folder:
        source, ranked = sources.LabelSource(folder.index.source), queue.ranked(folder, selection)
        chosen: list[tuple[float, ReviewTask, Recording]] = []
        failed = []
        examined = without_picture = 0
        for value, task in ranked:
            if len(chosen) == settings.budget:
                break
            examined += 1
            try:
                recording = source.recording(folder.sheets[task.recording])
            except InputError as error:
                failed.append(str(error))
                continue
            if recording.picture(task.key_frame):
                chosen.append((value, task, recording))
            else:
                without_picture += 1
        if not chosen:
            why = (
                "Its labels have no pictures: `clean` keeps only screened ones."
                if without_picture
                else "It has no labels."
            )
            raise InputError(f"{labels} has no task to offer. {failed[0] if failed else why}")
        project = _project(client, folder, settings)
        there = {str(remote.data.get(KEY)) for remote in client.tasks(project, annotated=False)}
        pushed = present = 0
        for start in range(0, len(chosen), _BATCH):
            batch = []
            for value, task, recording in chosen[start : start + _BATCH]:
                folder.save_task(task)  # first, so that whatever reaches the server can be pulled
                shown = arbitration.migrated(task, folder.catalogue)
                if task.key in there or _is_answered(shown, settings.labellers):
                    present += 1
                    continue
                try:
                    batch.append(_payload(shown, value, recording))
                except InputError as error:
                    failed.append(str(error))
            if batch:
                client.call("POST", f"/api/projects/{project}/import", dict[str, Any], batch)
                pushed += len(batch)
            if progress:
                progress(min(start + _BATCH, len(chosen)), len(chosen))
    return Pushed(
        project=f"{client.url}/projects/{project}/data",
        pushed=pushed,
        present=present,
        without_picture=without_picture,
        beyond_budget=len(ranked) - examined,
        failed=list(dict.fromkeys(failed)),
    )
