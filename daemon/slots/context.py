"""What all slots of a daemon share."""

import selectors
from dataclasses import dataclass

from msgspec import Struct

from daemon.policy.disk import DiskSpace
from daemon.processes.gpus import GpuWatch
from daemon.processes.launchers import Launcher
from daemon.processes.orphan_reaper import OrphanReaper
from daemon.settings import DaemonSettings
from routestore.layout import Layout


@dataclass(frozen=True, kw_only=True)
class SlotContext:
    layout: Layout
    settings: DaemonSettings
    launcher: Launcher
    collector_settings: Struct
    frame_s: float
    collector_uses_gpu: bool = False
    selector: selectors.BaseSelector
    gpus: GpuWatch
    memory_mib: int  # each slot's share
    disk: DiskSpace
    reaper: OrphanReaper
