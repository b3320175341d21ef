"""A slot's two process trees, with their ports, logs and container. The slot decides when they start and end."""

import shlex
from contextlib import suppress
from dataclasses import replace

from daemon.processes import launchers, sealing, tree
from daemon.processes.child import Child, Launch
from daemon.processes.docker import Container
from daemon.processes.gpus import Gpu
from daemon.processes.identity import PidFile, ProcessStat
from daemon.processes.logfile import LogFile
from daemon.processes.ports import Ports, is_free, listened_on
from daemon.slots.context import SlotContext
from routestore.display.text import printable
from routestore.messages import Connect


class SlotProcesses:
    def __init__(self, slot: int, context: SlotContext) -> None:
        self._slot, self._context = slot, context
        self.server: Child | None = None
        self.collector: Child | None = None
        self.ports: Ports | None = None
        self.launch_line = ""  # of the latest server
        self._container: Container | None = None
        self._logs = {
            role: LogFile(context.layout.logs / f"{role}-{slot}.log", context.settings.disk.log_mib)
            for role in ("server", "collector")
        }

    def start_server(self, gpu_number: int, gpu: Gpu | None) -> None:
        self.ports = Ports(self._context.settings.server.port)
        cid_file = self._pid_file("server").container
        launch = self._context.launcher.launch(self.ports.rpc, gpu_number, gpu.uuid if gpu else "", cid_file)
        self.launch_line = printable(shlex.join(launch.argv))
        self._logs["server"].write(f"routewarden starts: {self.launch_line}\n".encode())
        self.server = self._spawn("server", launch)

    def start_collector(self, gpu_number: int | None, gpu: Gpu | None) -> None:
        """`gpu_number` is None if the settings list no GPUs."""
        assert self.ports
        layout = self._context.layout
        launch = launchers.python_child("collector", layout.run, self._context.collector_settings)
        if self._context.collector_uses_gpu and gpu_number is not None:
            # CUDA numbers the cards by their speed unless it is told otherwise, and nvidia-smi by their bus.
            card = {"CUDA_VISIBLE_DEVICES": gpu.uuid if gpu else str(gpu_number), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
            launch = replace(launch, env={**launch.env, **card})
        self.collector = self._spawn("collector", launch)
        self.collector.send(Connect(self.ports.rpc, self.ports.next_traffic_manager(), str(layout.first_contact)))

    def _pid_file(self, role: str) -> PidFile:
        return PidFile(self._context.layout.run, f"{role}-{self._slot}")

    def _spawn(self, role: str, launch: Launch) -> Child:
        return Child(launch, self._pid_file(role), self._logs[role], self._context.selector)

    def look_up_container(self) -> None:
        """Asks Docker, in the background, for the processes of the server's container."""
        if self._context.launcher.kind == "docker" and self.ports:
            self._container = Container(self._pid_file("server").container, launchers.port_flag(self.ports.rpc))

    def tell_reaper_of_container(self) -> None:
        if self._context.launcher.kind == "docker":
            self._context.reaper.note_container(tree.container_id(self._pid_file("server").container))

    @property
    def awaits_docker(self) -> bool:
        return self._container is not None and not self._container.is_looked_up

    def members(self) -> list[ProcessStat]:
        """Server and collector, with all their descendants."""
        return [member for child in (self.server, self.collector) if child for member in child.members()]

    def container_members(self) -> list[ProcessStat]:
        return self._container.members() if self._container else []

    def seal_ports(self, members: list[ProcessStat]) -> str | None:
        """Closes the ports of `members` to other hosts. Returns an error message if one stays open."""
        assert self.ports
        if self._context.settings.server.open_ports:
            return None
        return sealing.seal(members, (*self.ports.of_server, self.ports.of_traffic_manager))

    def taken_port(self, starting: bool) -> int | None:
        """A port that a child was to open, and that a process outside this slot holds."""
        if self.ports is None or self.collector is None:
            return None
        needed = [self.ports.of_traffic_manager]
        if starting and self.server and self.server.exit_code() is not None:
            needed += self.ports.of_server
        with suppress(OSError):
            if not all(map(is_free, needed)):
                # A process that is exiting holds its ports for a moment after /proc has stopped showing them. So it
                # matters that the three questions come in this order.
                ours = listened_on(member.pid for member in self.members())
                if not any(member.exiting for member in self.members()):
                    return next((port for port in needed if port not in ours and not is_free(port)), None)
        return None

    def log_tails(self) -> dict[str, bytes]:
        children = {"server": self.server, "collector": self.collector}
        return {role: child.tail for role, child in children.items() if child}

    def clear_log_tails(self) -> None:
        for child in (self.server, self.collector):
            if child:
                child.tail = b""

    def end_collector(self, now: float) -> bool:
        """True once it is gone. It is killed at once, since its clean-up would wait out a timeout for each actor."""
        if self.collector and self.collector.end(now):
            self.collector = None
        return self.collector is None

    def end_server(self, now: float, grace_s: float) -> bool:
        """True once it is gone."""
        if self.server and not self.server.end(now, grace_s):
            return False
        if self.ports:
            self.ports.release()
        self.server = self.ports = self._container = None
        return True

    def close_logs(self) -> None:
        for log in self._logs.values():
            log.close()
