"""The settings of `label`."""

from routestore.settings import Section


class LabelSettings(Section, frozen=True):
    """The [label] table."""
