"""The settings in force: a dataset's config.toml, then `--config`, then `--set`."""

import re
import shlex
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from collector.settings import CollectorSettings, EvalSettings, HazardSettings, TrafficSettings
from daemon.settings import DaemonSettings
from routestore import files, ownership
from routestore.errors import InputError
from routestore.layout import Layout
from routestore.settings import PlanSettings
from routewarden import config_damage, settings_text
from routewarden.settings_text import FIRST_WORKDIR, FORMAT, Flat, assigned, build, flat, from_python
from scoring.settings import ScoringSettings
from simulator.settings import StandinSettings

if TYPE_CHECKING:
    from curation.settings import CurationSettings

CURATION_TABLES = ("select", "risk", "clean", "label")
_PRIVATE_FIELDS = "clean.privacy.drop"
_MAY_HOLD_TOKENS = ("on_event", "server.env")


class Config(DaemonSettings, frozen=True, kw_only=True):
    plan: PlanSettings = PlanSettings()
    collector: CollectorSettings = CollectorSettings()
    traffic: TrafficSettings = TrafficSettings()
    hazards: HazardSettings = HazardSettings()
    scoring: ScoringSettings = ScoringSettings()
    eval: EvalSettings = EvalSettings()
    standin: StandinSettings = StandinSettings()

    @property
    def stages_scenarios(self) -> bool:
        """Whether our own collector drives, and no other tool's collector or evaluator."""
        return not (self.collector.is_external or self.eval.evaluator)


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


def _parse(layout: Layout, text: str) -> Flat:
    return settings_text.parse(Config, text, layout.config, CURATION_TABLES)


def _copy_if_damaged(layout: Layout) -> str | None:
    """The text of the copy, if it is to be used instead of config.toml."""
    if not layout.config_copy.is_file():
        return None
    copy = layout.config_copy.read_bytes()
    found = b""
    if layout.config.is_file():
        with layout.config.open("rb") as file:
            found = file.read(settings_text.MAX_MIB << 20)
    with suppress(InputError, UnicodeDecodeError):  # the copy is the one that is damaged
        if config_damage.is_damaged(found, copy) and _parse(layout, text := copy.decode("utf-8-sig")):
            return text
    return None


def _stored_text(layout: Layout) -> str:
    if copy := _copy_if_damaged(layout):
        return copy
    return files.user_text(layout.config, settings_text.MAX_MIB) if layout.config.is_file() else ""


def _stored(layout: Layout | None) -> Flat:
    if layout is None:
        return {}
    try:
        return _parse(layout, _stored_text(layout))
    except InputError as error:
        if layout.config_copy.is_file():
            raise InputError(f"{error} To go back to the settings of the last run, delete the file.") from error
        raise


_COMMON_KEYS = {
    "seed",
    "gpus",
    "workdir",
    *(f"server.{key}" for key in ("port", "command", "args", "env", "user", "image")),
}


def _is_configured(layout: Layout) -> bool:
    """Whether config.toml is meant for routewarden. Many programs have a file of that name with a `seed` in it."""
    return bool(_stored(layout).keys() - _COMMON_KEYS)


def damage_warnings(layout: Layout) -> list[str]:
    if _copy_if_damaged(layout):
        return [f"{layout.config} is missing or damaged. The settings of the last run take its place."]
    return []


def _input_paths(config: Config) -> list[Path]:
    """The files and folders that the settings name."""
    found = []
    for key, value in flat(config).items():
        if key in settings_text.COMMANDS:
            with suppress(ValueError):
                found += [Path(config.workdir, word) for word in shlex.split(value)]
        elif (settings_text.fields(Config)[key].extra or {}).get("path_if"):
            paths = value if isinstance(value, list) else [value]
            found += [Path(re.sub(r"(?<=\.py):\w+$", "", path)) for path in paths if path]
    return found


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


def user_files(layout: Layout, request: Request) -> tuple[list[Path], bool]:
    """What `ownership.check` needs to know: the request's input files, and whether config.toml is meant for us."""
    if ownership.is_dataset(layout.root):
        return [], True
    inputs = _input_paths(load(layout, request)[0])
    return [*inputs, *filter(None, [request.config])], _is_configured(layout)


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
    given = assigned(CurationSettings, assignments) | from_python(CurationSettings, values or {})
    if _PRIVATE_FIELDS in given:  # leaving out one more field must not bring back those that the file leaves out
        given[_PRIVATE_FIELDS] = list(dict.fromkeys([*found.get(_PRIVATE_FIELDS, ()), *given[_PRIVATE_FIELDS]]))
    return build(CurationSettings, found | given)


def _updated(text: str, stored: Flat, wanted: Flat) -> str:
    if all(stored.get(key) == value for key, value in wanted.items()):
        return text
    import tomlkit  # slow to import, and most runs change nothing

    document = tomlkit.parse(text)
    document.setdefault("format", FORMAT)
    for key, value in wanted.items():
        *sections, name = key.split(".")
        table: MutableMapping[str, Any] = document
        for section in sections:
            table = table.setdefault(section, {})
        if key not in stored or stored[key] != value:
            table[name] = value
    return tomlkit.dumps(document)


def _mode(layout: Layout, stored: Flat, wanted: Flat) -> int | None:
    """That of config.toml, unless it is about to get a setting that may hold a token. Only its owner may read that."""
    if any(wanted[key] and wanted[key] != stored.get(key) for key in _MAY_HOLD_TOKENS):
        return 0o600
    return layout.config.stat().st_mode if layout.config.exists() else None


def save(layout: Layout, config: Config) -> None:
    """Writes every setting, so that a later release's defaults change nothing. The user's comments stay."""
    text, damaged = _stored_text(layout), _copy_if_damaged(layout) is not None
    stored, wanted = _parse(layout, text), flat(config)
    updated = _updated(text, stored, wanted)
    for path in (layout.config, layout.config_copy):
        files.move_away_unless_file(path)
    if config.eval.enabled and not layout.is_evaluation:
        files.replace(layout.evaluation_marker, b"This folder holds an evaluation, and no training data.\n")
    mode = _mode(layout, stored, wanted)
    if damaged and layout.config.exists():
        files.replace(layout.state / "config.toml.damaged", layout.config.read_bytes(), mode=mode)
    if damaged or updated != text:
        files.replace(layout.config, updated.encode(), mode=mode)
    if not layout.config_copy.exists() or layout.config_copy.read_bytes() != updated.encode():
        files.replace(layout.config_copy, updated.encode(), mode=mode)
