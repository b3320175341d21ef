"""The rules that say how risky a moment is."""

from routestore.settings import Section


class RiskSettings(Section, frozen=True):
    """The [risk] table."""
