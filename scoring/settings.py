"""The table [scoring]."""

from typing import Annotated, Literal

from msgspec import Meta

from routestore.settings import SettingsTable

Leaderboard = Literal["2.0", "2.1"]


class ScoringSettings(SettingsTable, frozen=True):
    """How drives are scored."""

    leaderboard: Annotated[
        Leaderboard,
        Meta(description="Whose penalties to apply. It changes the scores, not which routes are accepted."),
    ] = "2.0"
