"""When a student's failures end a run."""

import pytest

from daemon.policy.ledger import Ledger
from daemon.policy.student_gate import StudentGate
from routestore import plan
from routestore.errors import InputError
from routestore.journal import Ended
from routestore.layout import Layout
from routestore.routes import Generated, Route


@pytest.fixture
def ledger(tmp_path):
    """Of a student that has finished one route."""
    routes = [plan.entry(Route("Town01", (), generated=Generated(seed, 50.0)), "training") for seed in range(9)]
    ledger = Ledger(Layout(tmp_path), routes, attempts=3)
    ledger.note(Ended(0.0, routes[0].name, 1, "accepted"))
    return ledger


def test_only_failures_in_a_row_end_the_run(ledger):
    gate, names = StudentGate(ledger), list(ledger.open)
    for name in names[:4]:
        gate.passed()
        gate.failed(name, True, "")
    gate.failed(names[4], True, "")
    with pytest.raises(InputError, match=r"failed on 3 routes.*out of memory"):
        gate.failed(names[5], True, "out of memory")


def test_retries_of_the_routes_that_a_working_student_fails_on_do_not_end_the_run(ledger):
    gate, names = StudentGate(ledger), list(ledger.open)
    for name in names[:5]:
        gate.failed(name, False, "")
    gate.failed(names[5], True, "")
    gate.failed(names[6], True, "")
    with pytest.raises(InputError, match="failed on 3 routes"):
        gate.failed(names[7], True, "")
