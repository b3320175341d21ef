"""The commands as Python functions."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:
    from curation.clean.results import Report
    from curation.export.command import Report as ExportReport
    from curation.label.auto import Labelled
    from curation.select.models import Model
    from curation.select.selection import Selection
    from curation.settings import CurationSettings
    from daemon.monitoring.status import Status
    from routewarden.exporting import FormatName
    from scoring.audit import Audit
    from scoring.evaluation.summary import Evaluation

Folder = str | os.PathLike[str]


def _path(given: Folder) -> Path:
    """No shell has expanded a `~`, and a folder of that name is dangerous to delete."""
    return Path(os.path.expanduser(given))


def _paths(given: Folder | Sequence[Folder]) -> list[Path]:
    return [_path(given)] if isinstance(given, str | os.PathLike) else list(map(_path, given))


def _output(out: Folder) -> Path:
    from routestore.ownership import check_output

    check_output(_path(out))
    return _path(out)


def run(
    folder: Folder,
    *,
    config: Folder | None = None,
    routes: Folder | Sequence[Folder] = (),
    count: int | None = None,
    settings: Mapping[str, Any] | None = None,
    on_event: Callable[[Mapping[str, Any]], None] | None = None,
) -> "Status":
    """Like `routewarden run`. `settings` is by dotted key; `on_event` hears each event of the log and must be quick."""
    from routewarden import running
    from routewarden.config import Request

    def observe(news: "Mapping[str, Any] | Status") -> None:
        if on_event and isinstance(news, Mapping):
            on_event(news)

    request = Request(_path(config) if config else None, _paths(routes), count, values=settings or {})
    return running.run(_path(folder), request, observe)


def evaluate(
    folder: Folder,
    *,
    agent: Folder | None = None,
    agent_config: str | None = None,
    evaluator: Folder | None = None,
    config: Folder | None = None,
    routes: Folder | Sequence[Folder] = (),
    count: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> "Evaluation":
    """Like `routewarden eval`. `agent` is a file, or `"expert"`. The result has the fields of its JSON."""
    from routestore.layout import Layout
    from routewarden import running
    from routewarden.config import Request
    from routewarden.evaluation import results
    from routewarden.evaluation.request import make_request

    request = Request(_path(config) if config else None, _paths(routes), count, values=settings or {})
    given = {"collector.agent": agent, "collector.agent_config": agent_config, "eval.evaluator": evaluator}
    running.run(_path(folder), make_request(request, given, True, _path(folder)), lambda news: None)
    return results.read(Layout(_path(folder))).result


def status(folder: Folder) -> "Status":
    """Like `routewarden status`."""
    from daemon.monitoring.status import read

    return read(_path(folder))


def audit(folder: Folder, *, decode: bool = False) -> "Audit":
    """Like `routewarden audit`. It changes nothing."""
    import scoring.audit

    return scoring.audit.audit(_path(folder), decode=decode)


def curation_settings(settings: Mapping[str, Any] | None = None, *, config: Folder | None = None) -> "CurationSettings":
    """What a `Selector` takes: the file `config`, then `settings` by dotted key."""
    from routewarden.config import load_curation

    return load_curation(_path(config) if config else None, (), settings)


def select(
    src: Folder,
    out: Folder,
    *,
    keep: float | None = None,
    model: "Model | None" = None,
    config: Folder | None = None,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = None,
) -> "Selection":
    """Like `routewarden select`. `model` is a callable, in place of the setting `select.model`."""
    from curation.select import command

    values = dict(settings or {})
    if keep is not None:
        values["select.keep"] = keep
    return command.select(_path(src), _output(out), curation_settings(values, config=config), model=model, jobs=jobs)


def clean(
    bags: Folder | Sequence[Folder],
    out: Folder,
    *,
    spark: str | None = None,
    config: Folder | None = None,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = None,
) -> "Report":
    """Like `routewarden clean`."""
    from curation.clean import batch

    return batch.clean(
        _paths(bags), _output(out), curation_settings(settings, config=config).clean, jobs=jobs, spark=spark
    )


def label(
    src: Folder,
    out: Folder,
    *,
    config: Folder | None = None,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = None,
) -> "Labelled":
    """Like `routewarden label auto`."""
    from curation.label.auto import auto
    from routewarden.config import load_curation

    resolved = load_curation(_path(config) if config else None, (), settings, _path(out))
    return auto(_path(src), _output(out), resolved, jobs)


@overload
def export(src: Folder, out: Folder) -> dict[str, int]: ...
@overload
def export(
    src: Folder, out: Folder, *, format: "FormatName", maps: Folder | Sequence[Folder] = (), jobs: int | None = None
) -> "ExportReport": ...
def export(
    src: Folder,
    out: Folder,
    *,
    format: "FormatName | None" = None,  # noqa: A002
    maps: Folder | Sequence[Folder] = (),
    jobs: int | None = None,
) -> "ExportReport | dict[str, int]":
    """Like `routewarden export`. With a `format`, `out` is a folder, and the report lists any route that was left out.

    Without one, the route `src` becomes the new file `out`, a `.mcap`. The result then counts its messages by topic.
    """
    from routewarden import exporting

    if format is None and _path(out).suffix == exporting.BAG_SUFFIX:
        from curation.export import mcap

        return mcap.export(_path(src), _path(out))
    return exporting.to_folder(_path(src), _path(out), format, _paths(maps), jobs)
