"""The table [scoring]."""

from typing import Annotated, Literal

from msgspec import Meta

from routestore.settings import Section

Leaderboard = Literal["2.0", "2.1"]


class ScoringSettings(Section, frozen=True):
    """How drives are scored."""

    leaderboard: Annotated[
        Leaderboard,
        Meta(description="Whose penalties to apply. It changes the scores, not which routes are accepted."),
    ] = "2.0"
