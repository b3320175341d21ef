"""What went wrong in a slot, and whose fault it is."""

import re
import signal
from dataclasses import dataclass
from typing import Literal

GPU_FAULT = "gpu_fault"
ROOT_REMEDY = "CARLA refuses to run as root. Run as an ordinary user, or set server.user to one with a writable home."


@dataclass(frozen=True)
class ProcessFault:
    """The route loses an attempt only if `blame` is `route`. If it is `setup`, trying again cannot help."""

    cause: str
    message: str
    blame: Literal["route", "host", "setup"] = "route"
    external: bool = False  # the user's own collector ended badly, while its server lived
    keep_server: bool = False  # only the collector needs replacing


_REFUSALS_TO_START = (
    (rb"Refusing to run with the root privileges", ProcessFault("root", ROOT_REMEDY, "setup")),
    (
        rb"No CARLA launcher in the image",
        ProcessFault(
            "no_launcher", "server.image holds no CARLA launcher where we look. Use server.command instead.", "setup"
        ),
    ),
)
_ENGINE_ERRORS = (
    (
        rb"VK_ERROR_DEVICE_LOST|VK_ERROR_OUT_OF_DEVICE_MEMORY|Out of video memory",
        ProcessFault(GPU_FAULT, "the GPU was lost, or ran out of memory", "host"),
    ),
    (
        rb"GameThread timed out waiting for RenderThread",
        ProcessFault(
            "render_timeout",
            "the server's render thread hung, as it does on an adapter that it cannot use: compare `vulkaninfo "
            "--summary` with gpus and server.adapters",
        ),
    ),
    (
        rb"Vulkan failed to select physical device|Cannot find a compatible Vulkan",
        ProcessFault("no_vulkan", "the server found no Vulkan driver or card that it can use"),
    ),
)


def in_server_output(output: bytes, starting: bool) -> ProcessFault | None:
    """A fault that only the engine can know of. Whether a disk is full or a port is taken is asked of the host."""
    known = (*_REFUSALS_TO_START, *_ENGINE_ERRORS) if starting else _ENGINE_ERRORS
    return next((fault for pattern, fault in known if re.search(pattern, output)), None)


def exited(role: str, code: int) -> ProcessFault:
    number = -code if code < 0 else code - 128  # a launcher script passes on its engine's signal as 128 + n
    if number == signal.SIGKILL:
        return ProcessFault(
            f"{role}_killed", f"the {role} got a SIGKILL that we did not send, possibly for lack of memory"
        )
    if 0 < number < signal.SIGRTMIN - 2:
        return ProcessFault(f"{role}_crashed", f"the {role} died of {signal.Signals(number).name}")
    return ProcessFault(f"{role}_exited", f"the {role} exited with status {code}")


def backoff_s(faults: int, limit_s: float) -> float:
    """The wait after that many faults without a published route: none after the first, then doubling from 0.25 s."""
    return 0.0 if faults < 2 else min(limit_s, 0.25 * 2.0 ** min(faults - 2, 30))
