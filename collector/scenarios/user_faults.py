"""Shows an error in a user's scenario type as theirs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from collector.scenarios.places import NoRoomError
from collector.scenarios.registry import ScenarioType, built_in
from routestore.errors import InputError
from routestore.user_code import user_traceback


class _ScriptError(InputError):
    """It already names the script, and holds the user's traceback."""


@contextmanager
def blamed_on(kind: ScenarioType | None) -> Iterator[None]:
    """A fault in a user's script is the user's to correct, and no other attempt will help."""
    try:
        yield
    except (NoRoomError, _ScriptError):
        raise
    except Exception as error:
        # The client raises RuntimeError when its server is gone.
        if kind is None or kind.name in built_in() or type(error) is RuntimeError:
            raise
        raise _ScriptError(
            f"hazards.types: the script of {kind.name} failed with {type(error).__name__}: {str(error)[:500]}. "
            f"Correct it, and run again.{user_traceback(error, os.path.dirname(__file__))}"
        ) from error
