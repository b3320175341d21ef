"""Tracks every process that this one starts, even one that detaches itself, so that all can be ended."""

import ctypes
import math
import os
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None, use_errno=True).prctl


def adopt_orphans() -> None:
    """From now on, a descendant whose parent exits becomes this process's child, not init's. It lasts through exec."""
    if _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl(PR_SET_CHILD_SUBREAPER) failed")


def children() -> list[psutil.Process]:
    return psutil.Process().children()


def end_all(spare: Collection[psutil.Process] = (), limit_s: float = math.inf) -> None:
    """Kills and reaps the children, then theirs as they are adopted. It returns once none is left, or at the limit."""
    deadline = time.monotonic() + limit_s
    while (left := [child for child in children() if child not in spare]) and time.monotonic() < deadline:
        for child in left:
            with suppress(psutil.Error, ChildProcessError):
                child.kill()
                os.waitpid(child.pid, os.WNOHANG)
        time.sleep(0.002)
