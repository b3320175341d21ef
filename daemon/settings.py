"""The settings that the daemon uses. None of them shapes the data."""

from typing import Annotated

from msgspec import Meta

from routestore.settings import PATH, WORDS, SettingsTable


class ServerSettings(SettingsTable, frozen=True):
    """Which server to start. Name one of `carla_root`, `image`, `command` and `standin`."""

    carla_root: Annotated[
        str,
        Meta(
            extra=PATH,
            description="The folder with `CarlaUE4.sh` or `CarlaUnreal.sh`. With no server named, `$CARLA_ROOT`.",
        ),
    ] = ""
    image: Annotated[
        str,
        Meta(
            extra={"path_if": r"\.sif$"},
            description="A Docker image, such as `carlasim/carla:0.9.15`, or the path of an Apptainer `.sif` file.",
        ),
    ] = ""
    command: Annotated[
        str,
        Meta(description="Any command that serves on `{port}`, with `{gpu}` or `{gpu_uuid}`. No shell runs it."),
    ] = ""
    standin: Annotated[bool, Meta(description="Use the CPU stand-in, even for a plan of over 100 routes.")] = False
    maps: Annotated[
        str,
        Meta(
            extra=PATH,
            description="A folder of `.xodr` or `.xodr.gz` maps for the stand-in. Generated routes then use them.",
        ),
    ] = ""
    args: Annotated[
        tuple[str, ...], Meta(description="More arguments for the server, such as `-quality-level=Epic`.")
    ] = ()
    env: Annotated[
        dict[Annotated[str, Meta(pattern="^[^=]+$")], str],
        Meta(description="More environment variables for the server."),
    ] = {}  # noqa: RUF012
    user: Annotated[
        str, Meta(description="When run as root, the account to start the server under. CARLA refuses root.")
    ] = ""
    adapters: Annotated[
        tuple[int, ...],
        Meta(description="Vulkan's adapter number for each of `gpus`, where the two numberings differ."),
    ] = ()
    port: Annotated[
        int, Meta(ge=1024, le=60_000, description="Where the search for free ports begins. A slot takes a block of 16.")
    ] = 21000
    open_ports: Annotated[
        bool, Meta(description="Leave the ports of server and collector open to other hosts. They ask for no password.")
    ] = False
    check_gpu: Annotated[
        bool, Meta(description="Stop if a server does not render on the NVIDIA card that its slot was given.")
    ] = True
    min_vram_mib: Annotated[int, Meta(ge=0, description="Free GPU memory without which a server is not started.")] = (
        4096
    )


class WatchdogSettings(SettingsTable, frozen=True):
    """When a slot counts as hung, and how often things are tried."""

    stall_s: Annotated[
        float, Meta(gt=0, le=86_400, description="Time without progress while driving that counts as a hang.")
    ] = 60.0
    start_s: Annotated[
        float, Meta(gt=0, le=86_400, description="Time for a new server to answer, and for an expert to be imported.")
    ] = 300.0
    load_s: Annotated[
        float,
        Meta(gt=0, le=86_400, description="Time to load a town; for an external collector, time to its first frame."),
    ] = 600.0
    route_s: Annotated[float, Meta(gt=0, description="Time for one whole attempt, whatever progress it makes.")] = (
        86_400.0
    )
    grace_s: Annotated[float, Meta(ge=0, le=60, description="Time between asking a server to stop and killing it.")] = (
        3.0
    )
    attempts: Annotated[int, Meta(ge=1, description="Attempts a route.")] = 3
    backoff_max_s: Annotated[float, Meta(ge=0, le=86_400, description="Longest wait between two restarts.")] = 120.0
    give_up_s: Annotated[
        float,
        Meta(ge=0, description="How long no server may start, where one once did, before the run ends with exit 75."),
    ] = 3600.0
    smoke_frames: Annotated[
        int, Meta(ge=0, description="Frames of a new dataset that the smoke gate checks; 0 turns it off.")
    ] = 200


class RecycleSettings(SettingsTable, frozen=True):
    """When a server and its collector are replaced. It happens between routes and costs no attempt."""

    routes: Annotated[int, Meta(ge=1, description="Routes since the server started.")] = 250
    age_s: Annotated[float, Meta(gt=0, description="Time since the server started.")] = 6 * 3600.0
    memory_mib: Annotated[
        int,
        Meta(
            ge=0,
            description="Memory of the two together. 0 is a slot's share of 70% of the host's, or of the Slurm job's.",
        ),
    ] = 0
    slowdown: Annotated[
        float,
        Meta(
            ge=0,
            lt=1,
            description="Share of a town's first rate under which three routes in a row count as a lasting drop.",
        ),
    ] = 0.5


class DiskSettings(SettingsTable, frozen=True):
    """When to pause, and how much to keep besides `data/`, from which nothing is ever deleted."""

    min_free_mib: Annotated[int, Meta(ge=0, description="No route starts with less space free.")] = 2048
    min_free_inodes: Annotated[int, Meta(ge=0, description="No route starts with fewer inodes free.")] = 20_000
    log_mib: Annotated[
        float, Meta(gt=0, le=1e6, description="Size at which a log is rotated. Three older parts are kept.")
    ] = 16.0
    keep_rejected: Annotated[int, Meta(ge=0, description="Drives kept in `rejected/`; the oldest go first.")] = 500
    keep_failures: Annotated[int, Meta(ge=1, description="Reports kept in `logs/failures/`; the oldest go first.")] = (
        2000
    )


class SlurmSettings(SettingsTable, frozen=True):
    """How `submit` asks for its job array."""

    tasks: Annotated[
        int, Meta(ge=1, le=10_000, description="Tasks in the array. Each gets a fixed chunk of the plan.")
    ] = 4
    gpus: Annotated[int, Meta(ge=0, description="GPUs a task. The stand-in asks for none.")] = 1
    options: Annotated[
        tuple[str, ...], Meta(description="More arguments for `sbatch`, such as `--partition=gpu` or `--mem=32G`.")
    ] = ()


class DaemonSettings(SettingsTable, frozen=True, kw_only=True):
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1, description="Seed of all randomness.")] = 0
    gpus: Annotated[
        tuple[Annotated[int, Meta(ge=0)], ...],
        Meta(extra=WORDS, description="GPUs to use, numbered as by `nvidia-smi`. In a Slurm job, those allocated."),
    ] = ()
    slots: Annotated[
        int, Meta(ge=0, le=64, description="Server and collector pairs. 0 is one for each listed GPU, or one.")
    ] = 0
    on_event: Annotated[
        str,
        Meta(
            description="A command run for each alert, with the event as JSON on its standard input. No shell runs it."
        ),
    ] = ""
    workdir: Annotated[
        str,
        Meta(extra=PATH, description="Where your own commands run. Set to the folder in which one was first given."),
    ] = ""
    server: ServerSettings = ServerSettings()
    watchdog: WatchdogSettings = WatchdogSettings()
    recycle: RecycleSettings = RecycleSettings()
    disk: DiskSettings = DiskSettings()
    slurm: SlurmSettings = SlurmSettings()
