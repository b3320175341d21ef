"""How numbers, results and progress look on a terminal."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from routestore.display.text import printable


def duration(seconds: float) -> str:
    for unit_s, unit, part_s, part in ((86_400, "d", 3600, "h"), (3600, "h", 60, "min"), (60, "min", 1, "s")):
        if seconds >= unit_s:
            return f"{int(seconds // unit_s)} {unit} {int(seconds % unit_s // part_s)} {part}"
    return f"{seconds:.0f} s"


def size(count: float) -> str:
    for unit_bytes, unit in ((1024**4, "TiB"), (1024**3, "GiB"), (1024**2, "MiB")):
        if count >= unit_bytes:
            return f"{count / unit_bytes:.1f} {unit}"
    return f"{count / 1024:.1f} KiB"


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def warn(message: str) -> None:
    print(f"routewarden: {printable(message)}", file=sys.stderr)


def print_json(report: object) -> None:
    import msgspec

    print(json.dumps(msgspec.to_builtins(report), indent=2))  # unlike msgspec, it takes file names that are not UTF-8


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yields `update(done, total)`. Lines printed meanwhile appear above the bar. Off a terminal it draws nothing."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    console = Console(stderr=True, soft_wrap=True)
    with progress.Progress(description, *columns, console=console, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)
