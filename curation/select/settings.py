"""The settings of `select`."""

from routestore.settings import Section


class SelectSettings(Section, frozen=True):
    """The [select] table."""
