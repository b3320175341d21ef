"""The first-contact check: stages a scene with a known answer, and measures what the collector relies on.

The scene goes through the code that a drive goes through, so it tests this server and that code together.
"""

import time
import zlib
from collections.abc import Callable
from pathlib import Path

import msgspec

from collector.first_contact import motion, readings
from collector.first_contact.scene import StagedScene
from collector.navigation.course import Course
from collector.settings import CollectorSettings
from collector.world.town import Town
from routestore import first_contact
from routestore.errors import InputError
from routestore.first_contact import CheckResult, Conditions, FirstContactReport
from routestore.frames.rig import Rig

_ORIGIN_MOVES_BEYOND_M = 2000.0


class FirstContact:
    """Checks once for each set of conditions, and keeps the results in the file `record`."""

    def __init__(
        self, record: Path, settings: CollectorSettings, rig: Rig, server_version: str, warn: Callable[[str], None]
    ) -> None:
        self._warn, self._rig = warn, rig
        self._record, self._settings, self._server_version = record, settings, server_version
        self._done = {contact.conditions for contact in first_contact.load(record) if contact.passed}

    def require(self, town: Town, course: Course, on_tick: Callable[[], None], scratch: Path) -> None:
        """Raises InputError if the server fails. The town must be empty, and is left so."""
        if self._conditions(course) in self._done:
            return
        contact = self.check(town, course, on_tick, scratch)
        for result in contact.results:
            if result.outcome == "warning":
                self._warn(f"First-contact check, {result.name}: {result.message}")
        if contact.failures:
            causes = " ".join(failure.message for failure in contact.failures)
            raise InputError(
                f"The first-contact check failed, so this server would spoil the data. {causes} The results are in "
                f"{self._record}. If you know the check to be wrong, set collector.first_contact = false."
            )

    def check(
        self, town: Town, course: Course, on_tick: Callable[[], None], scratch: Path | None = None
    ) -> FirstContactReport:
        """The scene is staged somewhere on `course`. Its frames lie in `scratch` meanwhile, or beside the record."""
        scene = StagedScene.create(town, course, on_tick)
        if scene is None:
            results = [
                CheckResult("scene", "warning", f"Nothing was measured: the route in {town.name} has no free place.")
            ]
        else:
            results = readings.check(scene, self._settings, self._rig, scratch or self._record.parent)
            results += [*motion.check_ego(scene), motion.check_hazards(scene)]
            scene.clear()
        contact = FirstContactReport(self._conditions(course), town.name, time.time(), tuple(results))
        first_contact.add(self._record, contact)
        self._done.add(contact.conditions)
        return contact

    def _conditions(self, course: Course) -> Conditions:
        settings, is_far = self._settings, abs(course.points.item(0)) > _ORIGIN_MOVES_BEYOND_M
        sensors = self._rig.name or f"rig file {zlib.crc32(msgspec.json.encode(self._rig)):08x}"
        if settings.vehicle:
            sensors += f" on {settings.vehicle}"
        return Conditions(self._server_version, is_far, sensors, settings.render_every_tick, settings.wait_for_pictures)
