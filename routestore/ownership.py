"""Which folders are ours to write in. A command works only in a folder that is empty or is a routewarden dataset."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from routestore.errors import InputError
from routestore.frames.streams import MEASUREMENTS
from routestore.layout import ATTEMPT_PATTERN, OWN_FOLDERS, OWN_NAMES, Layout

MARKER_TEXT = b"This folder is a routewarden dataset. routewarden changes and deletes files in its subfolders.\n"

# What file systems, desktops, `nohup` and version control put into a folder that its owner regards as empty.
_INCIDENTAL = re.compile(
    r"lost\+found|\.snapshots?|\.zfs|\.nfs\w+|\.Trash(es|-\d+)|\$RECYCLE\.BIN|System Volume Information"
    r"|\.DS_Store|\._.*|\.directory|Thumbs\.db|desktop\.ini|nohup\.out|\.gitignore|\.(git)?keep"
)
# These may lie beside our folders too. Nothing here touches them.
_BESIDE = re.compile(r"\.git|\.gitattributes|__pycache__|.*\.log|slurm-[\d_]+\.out")
# A collector that outlives a deleted dataset by a moment makes its staging folder again.
_ATTEMPT = re.compile(ATTEMPT_PATTERN)
# How our files begin. They identify a dataset that has no marker: one of 0.2.0, or a copy without hidden files.
_OPENINGS = {
    "state/plan.json": rb'\{"format":\d+,"sources":\{',
    "state/dataset.json": rb'\{"run":"[\w-]+","fingerprint":\{',
    "state/status.json": rb'\{"format":\d+,"state":"\w+","message":',
    "run/daemon.json": rb'\{"pid":\d+,"start":\d+,"host":',
    "state/journal.jsonl": rb'\{"is":"\w+","time":',
}
_FULL_SETTINGS = rb"(?ms)(?=.*^format = \d)(?=.*^\[watchdog\])(?=.*^\[standin\])"
_OPENING_BYTES = 1 << 16
_RUNS = ("standin", "carla", "imported", "standin-imported")


def _begins_with(path: Path, pattern: bytes) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(re.match(pattern, file.read(_OPENING_BYTES)))
    return False


def is_dataset(root: Path) -> bool:
    """Whether `run`, `import`, `submit` or `service` has worked in this folder."""
    layout = Layout(root)
    if os.path.isfile(layout.marker):
        return True
    if any(_begins_with(root / name, pattern) for name, pattern in _OPENINGS.items()):
        return True
    if os.path.isfile(layout.lock) and _begins_with(layout.config, _FULL_SETTINGS):  # users copy config.toml about
        return True
    if any(os.path.lexists(root / name) for name in ("selection.json", ".select")):  # `select` copies manifests too
        return False
    return any(next((layout.data / run).glob("routes_*/*/Town*/manifest.json"), None) for run in _RUNS)


def withheld_in(route: Path) -> Path | None:
    """The folder that keeps a route from training: a dataset's staging/ or rejected/, or an evaluation's."""
    withheld = ("staging", "rejected", "evaluation")
    return next((each for each in route.parents if each.name in withheld and is_dataset(each.parent)), None)


def _files_below(path: Path, layout: Layout) -> Iterator[Path]:
    """Leaves out the files that a refused or deleted run leaves behind. Only a link at the top is followed."""
    if not os.path.isdir(path) or (path.is_symlink() and path.parent != layout.root):
        if path != layout.lock or os.lstat(path).st_size:
            yield path
        return
    for child in sorted(path.iterdir()):
        staged = _ATTEMPT.fullmatch(child.name) and child.is_relative_to(layout.staging)
        if not staged and not _INCIDENTAL.fullmatch(child.name):
            yield from _files_below(child, layout)


def files_in_own_folders(root: Path) -> Iterator[Path]:
    for name in OWN_FOLDERS:
        if os.path.lexists(root / name):
            yield from _files_below(root / name, Layout(root))


def _is_our_output(path: Path) -> bool:
    """Whether this process's output is redirected to `path`, as in `routewarden run out > out/run.log`."""
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _other_files(root: Path, inputs: Collection[Path]) -> Iterator[Path]:
    spellings = [Path(spell(path)) for path in inputs for spell in (os.path.abspath, os.path.realpath)]
    for path in sorted(root.iterdir()):
        incidental = _INCIDENTAL.fullmatch(path.name) or _BESIDE.fullmatch(path.name)
        expected = path.name in OWN_NAMES or incidental or _is_our_output(path)
        if not expected and not any(spelling.is_relative_to(path) for spelling in spellings):
            yield path


def check(root: Path, inputs: Collection[Path] = (), configured: bool = False) -> None:
    """Refuses a folder that holds someone else's files. Changes nothing.

    `inputs` are the files and folders that the command was told to read; they may lie in `root`. A folder is
    `configured` if the user has put our settings into its config.toml. It may then hold anything beside our folders.
    """
    if not os.path.isdir(root):
        return
    for name in OWN_NAMES:
        check_links(root / name)
    if not is_dataset(root):
        stray = next(files_in_own_folders(root), None) or (not configured and next(_other_files(root, inputs), None))
        if stray:
            raise InputError(
                f"{root} is neither empty nor a routewarden dataset: it holds {stray.relative_to(root)}. "
                f"Choose a new or empty folder, such as {root / 'dataset'}."
            )
    for path in (*(root / name for name in OWN_FOLDERS), Layout(root).data):
        if os.path.lexists(path) and not os.path.isdir(path):
            raise InputError(f"{path} is a file, and the dataset needs a folder of that name. Move it away.")


def check_links(path: Path) -> None:
    """Refuses a path that leads through a link to nowhere. Its target is often on a disk that is not mounted."""
    for part in (path, *path.parents):
        if os.path.islink(part) and not os.path.exists(part):
            raise InputError(
                f"{part} is a link to {os.readlink(part)}, which cannot be reached. "
                "Mount or make the target, or remove the link."
            )


def locate(root: Path) -> Layout:
    """The layout under the real path of a DIR that the user named."""
    check_links(root)
    return Layout(root.resolve())


def of_run(root: Path) -> Layout:
    """Refuses a folder that is no dataset."""
    layout = locate(root)
    if not is_dataset(layout.root):
        raise InputError(f"{root} holds no routewarden run. Check the path.")
    return layout


def check_output(out: Path) -> None:
    """Refuses an `--out` that is a dataset, is one of a dataset's own files, or lies in one of its own folders."""
    check_links(out)
    for spelling in (Path(os.path.abspath(out)), Path(os.path.realpath(out))):
        for part in (spelling, *spelling.parents):
            if part.name in ("data", "rejected") and os.path.isdir(Layout(part.parent).data):
                raise InputError(f"--out {out}: a dataset's {part} must hold recordings only. Choose a place outside.")
            if part.name in OWN_NAMES and is_dataset(part.parent):
                raise InputError(f"--out {out}: {part} belongs to the dataset {part.parent}. Choose another place.")
    if is_dataset(out):
        raise InputError(f"--out {out} is a dataset. Choose a place outside it, or a new name inside it.")


def check_new_file(out: Path, suffix: str, route: Path) -> None:
    """Refuses an `--out` that is made from one route, unless it is new, has the suffix and lies outside it."""
    check_output(out)
    if out.suffix.lower() != suffix:
        raise InputError(f"--out {out}: other programs know the format by its name, so end it in {suffix}.")
    if os.path.lexists(out):
        raise InputError(f"{out} exists. Delete it, or give another --out.")
    if out.resolve().is_relative_to(route.resolve()) and (route / MEASUREMENTS.name).is_dir():
        raise InputError(f"{out} is inside the route, which would then fail its audit. Give another --out.")


def _mount(folder: Path) -> tuple[int, list[str]]:
    """Identifies a folder's mount. A rename cannot cross mounts, even of one disk, or btrfs subvolumes."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        facts = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
        return os.fstat(descriptor).st_dev, re.findall(r"mnt_id:\s*(\d+)", facts)
    finally:
        os.close(descriptor)


def check_publishing(root: Path) -> None:
    """Refuses a dataset in which a driven route could not be renamed into place. Changes nothing."""
    if not os.path.isdir(root):
        return
    layout = Layout(root)
    above_routes = [path for depth in ("*", "*/*", "*/*/*") for path in sorted(layout.data.glob(depth))]
    staging = layout.staging if layout.staging.is_dir() else root
    home = _mount(staging)
    for path in (layout.staging, layout.data.parent, layout.data, *above_routes, layout.rejected):
        check_links(path)
        folder = path if path.exists() else path.parent  # it will be made there
        if not folder.is_dir():
            continue
        if not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"Cannot write to {folder}: it is read-only. Make it writable, or choose another folder.")
        if _mount(folder) != home:
            raise InputError(
                f"{folder} is on another disk or mount than {staging}, and a route is published by renaming it. "
                f"Put all of {root} on the one disk; {root.name} itself may be a link or a mount."
            )
