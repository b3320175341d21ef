"""The settings in force: a dataset's config.toml, then `--config`, then `--set`."""

from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from collector.settings import CollectorSettings, HazardSettings, TrafficSettings
from daemon.settings import DaemonSettings
from routestore import files
from routestore.layout import Layout
from routestore.settings import PlanSettings
from routewarden import settings_text
from routewarden.settings_text import FIRST_WORKDIR, FORMAT, Flat, assigned, build, flat, from_python
from scoring.settings import ScoringSettings
from simulator.settings import StandinSettings

if TYPE_CHECKING:
    from curation.settings import CurationSettings

CURATION_TABLES = ("select", "risk", "clean", "label")


class Config(DaemonSettings, frozen=True, kw_only=True):
    plan: PlanSettings = PlanSettings()
    collector: CollectorSettings = CollectorSettings()
    traffic: TrafficSettings = TrafficSettings()
    hazards: HazardSettings = HazardSettings()
    scoring: ScoringSettings = ScoringSettings()
    standin: StandinSettings = StandinSettings()


@dataclass(frozen=True)
class Request:
    """What a command line adds to a dataset's own settings."""

    config: Path | None = None
    routes: Sequence[Path] = ()
    count: int | None = None
    assignments: Sequence[str] = ()  # KEY=VALUE
    values: Mapping[str, Any] = field(default_factory=dict)  # by dotted key, from Python


def _read(path: Path | None) -> Flat:
    return settings_text.read(Config, path, CURATION_TABLES) if path else {}


def _stored(layout: Layout | None) -> Flat:
    return _read(layout.config) if layout and layout.config.is_file() else {}


def load(layout: Layout | None, request: Request) -> tuple[Config, list[str]]:
    """Returns the settings, and the route files that this request names, which are to be read anew."""
    values = _stored(layout)
    layers = [_read(request.config), assigned(Config, request.assignments)]
    layers.append(from_python(Config, {"plan.routes": list(request.routes)}, "--routes"))
    layers.append(from_python(Config, request.values))
    if request.count is not None:
        layers.append(from_python(Config, {"plan.count": request.count}, "--count"))
    named = [path for layer in layers for path in layer.get("plan.routes", ())]
    routes = list(dict.fromkeys([*values.get("plan.routes", ()), *named]))
    workdir = next((layer[FIRST_WORKDIR] for layer in (values, *layers) if FIRST_WORKDIR in layer), "")
    for layer in layers:
        values |= layer
    values.pop(FIRST_WORKDIR, None)
    values["workdir"] = values.get("workdir") or workdir
    return build(Config, values | {"plan.routes": routes}), list(dict.fromkeys(named))


def load_curation(
    config: Path | None,
    assignments: Sequence[str] = (),
    values: Mapping[str, Any] | None = None,
    labels: Path | None = None,
) -> "CurationSettings":
    """`values` is by dotted key, from Python or from a command's own flags, and wins.

    What the label folder `labels` remembers stands, unless that very setting is given anew.
    """
    from curation.settings import CurationSettings

    others = set(Config.__struct_fields__) - set(CurationSettings.__struct_fields__)
    found: Flat = {}
    if labels:
        from curation.label.store import remembered

        found = remembered(labels)
    found |= settings_text.read(CurationSettings, config, others) if config else {}
    found |= assigned(CurationSettings, assignments) | from_python(CurationSettings, values or {})
    return build(CurationSettings, found)


def save(layout: Layout, config: Config) -> None:
    """Writes every setting, so that a later release's defaults change nothing. The user's comments stay."""
    stored, wanted = _stored(layout), flat(config)
    if all(stored.get(key) == value for key, value in wanted.items()):
        return
    import tomlkit  # slow to import, and most runs change nothing

    document = tomlkit.parse(layout.config.read_text("utf-8-sig") if layout.config.is_file() else "")
    document.setdefault("format", FORMAT)
    for key, value in wanted.items():
        *sections, name = key.split(".")
        table: MutableMapping[str, Any] = document
        for section in sections:
            table = table.setdefault(section, {})
        if key not in stored or stored[key] != value:
            table[name] = value
    files.replace(layout.config, tomlkit.dumps(document).encode())
