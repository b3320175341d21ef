"""The settings of `clean`."""

from routestore.settings import Section


class CleanSettings(Section, frozen=True):
    """The [clean] table."""
