"""Ends a run whose student crashes or hangs on route after route. A rare failure costs only its attempt."""

import time

from daemon.policy.ledger import Ledger
from routestore.display.text import count
from routestore.errors import InputError
from routestore.journal import Requeued

MAX_ROUTES_IN_A_ROW = 3


class StudentGate:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._failed_routes: set[str] = set()  # since the student last finished a drive

    def passed(self) -> None:
        self._failed_routes.clear()

    def failed(self, name: str, is_first_failure: bool, message: str) -> None:
        """Raises InputError, after giving the routes their attempts back."""
        ledger, failed = self._ledger, self._failed_routes
        if ledger.accepted and not is_first_failure:
            return  # the few routes that a working student fails on are retried one after another, at the run's end
        failed.add(name)
        failed_on_all = not ledger.accepted and all(planned.name in failed for planned in ledger.pending())
        if failed_on_all or len(failed) >= MAX_ROUTES_IN_A_ROW:
            ledger.record(*(Requeued(time.time(), each) for each in sorted(failed)))
            raise InputError(
                f"collector.agent has failed on {count(len(failed), 'route')}, and finished none in between. Correct "
                f"it, and run again. On {name}, {message}"
            )
