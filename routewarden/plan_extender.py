"""Extends the plan while the daemon runs: once a server has listed its towns, and towards a target of frames."""

import math
from collections.abc import Collection

from daemon.inputs import PlanUpdate
from daemon.policy.ledger import Ledger
from routestore import identity
from routestore.errors import InputError
from routestore.layout import Layout
from routestore.plan import Planned
from routestore.records import ServerFacts
from routewarden.fingerprint import fingerprint
from routewarden.planning import store
from routewarden.planning.checks import check_with_server
from routewarden.planning.draft import PlanDraft

MAX_ROUTES_WITHOUT_FRAMES = 20  # generated in a row without a clean frame; then the target of frames is given up


class ServerMismatchError(InputError):
    """The first server of a run does not suit the plan or the dataset."""


class PlanExtender:
    """The daemon's `RouteSource`."""

    def __init__(self, layout: Layout, draft: PlanDraft) -> None:
        self._layout, self._draft = layout, draft
        self._run = draft.state.run
        self._checked_server: ServerFacts | None = None
        self._peak_frames = -1
        self._generated_at_peak = 0  # how many routes had been generated when the frames last grew

    def routes_for_server(self, server: ServerFacts, ledger: Ledger) -> PlanUpdate:
        if server == self._checked_server:
            return PlanUpdate(self._run)
        try:
            draft, warnings = check_with_server(self._draft, server.towns, ledger.pending())
            self._run = identity.settle(
                self._layout, server.standin, fingerprint(draft.config, server.version, draft.rig)
            ).run
        except InputError as error:
            if self._checked_server is None:
                raise ServerMismatchError(str(error)) from error
            raise
        self._checked_server = server
        self._draft, added = store.commit(self._layout, draft.with_towns(server.towns))
        return PlanUpdate(self._run, added, warnings)

    def more_routes(self, ledger: Ledger, suspended_towns: Collection[str]) -> list[Planned]:
        """Half of what seems to be missing, so that the run ends close to its target."""
        draft = self._draft = self._draft.without_towns(suspended_towns)
        generated = draft.state.plan.generated
        if ledger.totals.frames > self._peak_frames:
            self._peak_frames, self._generated_at_peak = ledger.totals.frames, generated
        missing = draft.routes_short(ledger, suspended_towns)
        if not missing or not draft.towns or generated - self._generated_at_peak >= MAX_ROUTES_WITHOUT_FRAMES:
            return []
        self._draft, added = store.commit(self._layout, draft, math.ceil(missing / 2))
        return added
