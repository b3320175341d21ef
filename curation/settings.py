"""The tables of a settings file that `select`, `clean` and `label` read."""

from typing import Annotated

from msgspec import Meta

from curation.clean.settings import CleanSettings
from curation.label.settings import LabelSettings
from curation.risk_settings import RiskSettings
from curation.select.settings import SelectSettings
from routestore.settings import SettingsTable


class CurationSettings(SettingsTable, frozen=True):
    seed: Annotated[int, Meta(ge=0, description="Seed of all randomness.")] = 0
    select: SelectSettings = SelectSettings()
    risk: RiskSettings = RiskSettings()
    clean: CleanSettings = CleanSettings()
    label: LabelSettings = LabelSettings()
