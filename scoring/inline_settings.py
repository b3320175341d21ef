"""What the daemon tells an inline scorer when it starts. Light to import: the daemon's process builds it."""

from msgspec import Struct

from routestore.frames.rig import Rig
from scoring.settings import ScoringSettings


class InlineSettings(Struct, frozen=True):
    scoring: ScoringSettings
    fingerprint: dict[str, str]
    rig: Rig | None = None  # an external collector has none
    has_student: bool = False
