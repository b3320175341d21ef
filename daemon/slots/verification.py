"""Checks a server that has just answered: did we start it, is it on our GPU, and are its ports closed?"""

from daemon.policy.faults import ProcessFault
from daemon.processes import gpus, sealing
from daemon.processes.gpus import Gpu
from daemon.processes.ports import listened_on
from daemon.slots.context import SlotContext
from daemon.slots.processes import SlotProcesses
from routestore.records import ServerFacts

FOREIGN_SERVER = ProcessFault("port_taken", "a server that we did not start answered on our port", "host")


def find_fault(
    context: SlotContext,
    processes: SlotProcesses,
    facts: ServerFacts,
    cards: list[Gpu],
    *,
    slot: int,
    gpu_number: int,
    met_foreign_server: bool,
) -> ProcessFault | None:
    """`met_foreign_server` says whether this has returned FOREIGN_SERVER for the slot before."""
    assert processes.server
    assert processes.ports
    settings, kind = context.settings.server, context.launcher.kind
    pids = {member.pid for member in processes.server.members()}
    container_pids = {member.pid for member in processes.container_members()}
    holds_port = processes.ports.rpc in listened_on(pids)

    # The stand-in needs no card, and a server that is not among the processes we see may be on any.
    must_render = not facts.standin and (holds_port or bool(container_pids))
    if settings.check_gpu and (place := _wrong_place(cards, gpu_number, pids | container_pids, must_render)):
        remedy = "Give Vulkan's number for each of `gpus` in server.adapters; `vulkaninfo --summary` lists them."
        if kind in ("docker", "command"):
            remedy = "Check that it is given this card alone, and NVIDIA's Vulkan driver."
        message = (
            f"Slot {slot}'s server should run on GPU {gpu_number} ({cards[gpu_number].uuid}), but runs on {place}. "
            f"{remedy} server.check_gpu = false turns this check off. It was started as: {processes.launch_line}"
        )
        return ProcessFault("wrong_gpu", message, "setup")
    if holds_port:
        return None

    # Some launch commands start the server outside their process tree. After the second such start, accept it.
    may_run_outside = kind == "docker" or (kind == "command" and met_foreign_server)
    if not may_run_outside:
        return FOREIGN_SERVER
    if not settings.open_ports and (port := sealing.open_among(processes.ports.of_server)):
        message = sealing.open_port_message(port, "the server is not among the processes that we started")
        return ProcessFault("setup", message, "setup")
    return None


def _wrong_place(cards: list[Gpu], gpu_number: int, pids: set[int], must_render: bool) -> str | None:
    """Says where the server runs, if that is known not to be its own GPU."""
    if gpu_number >= len(cards) or cards[gpu_number].pids & pids:
        return None
    for number, card in enumerate(cards):
        if card.pids & pids:
            return f"GPU {number} ({card.uuid})"
    if must_render and gpus.on_no_card(cards, pids, gpus.sees_host_pids()):
        return "no NVIDIA card, so Vulkan gave it the CPU or another maker's card"
    return None
