"""The result of a drive under the leaderboard's evaluator, and the table of many."""

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

LOW_SPEED = "min_speed_infractions"
COMPLETED = ("Completed", "Perfect")


class Result(Struct, kw_only=True):
    route: str
    type: str
    scenario: str
    """`started`, `not reached`, `skipped` (the evaluator could not set it up), or `no result`."""
    status: str
    """The evaluator's, or why there is none."""
    stopped: str = ""
    """Why the benchmark ended the drive early: `time limit` or `collision`."""
    notes: list[str] = []
    """What the evaluator said of a skipped scenario or a crash."""
    infractions: dict[str, list[str]] = {}
    completion: float = 0.0
    score: float = 0.0
    game_s: float = 0.0
    steps: int = 0
    first_step_cpu_s: float = 0.0
    """In which both agents read the map and plan."""
    step_cpu_s: float = 0.0
    """Of all the other steps together."""
    drive_cpu_s: float = 0.0
    """Of the evaluator and the stand-in."""
    attempts: int = 1

    @property
    def completed(self) -> bool:
        return self.status in COMPLETED

    @property
    def faults(self) -> list[str]:
        found = [kind for kind, messages in self.infractions.items() if kind != LOW_SPEED for _ in messages]
        return found or ([] if self.completed else [self.stopped or self.status])

    @property
    def counts(self) -> bool:
        """An agent that fails on its way to the scenario has failed the route, and is not let off."""
        return self.scenario == "started" or (self.scenario == "not reached" and not self.completed)

    @property
    def clean(self) -> bool:
        return self.completed and not self.faults

    def line(self) -> str:
        outcome = "clean" if self.clean else ", ".join(self.faults)
        if self.scenario != "started":
            outcome = f"scenario {self.scenario}; {outcome}"
        figures = f"{self.completion:.0f}% in {self.game_s:.0f} s, {self.drive_cpu_s:.1f} s of CPU"
        return " ".join([f"{self.route}: {outcome} ({figures})", *self.notes[:1]])


def load(path: Path) -> Result | None:
    """Raises ValueError for a damaged file."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Result) if path.exists() else None
    except msgspec.DecodeError as error:
        raise ValueError(f"{path} is damaged ({error}); delete it to drive that route again") from error


def _cells(own: list[Result], finished_by_all: set[str]) -> list[str]:
    times = [result.game_s for result in own if result.route in finished_by_all]
    faults = Counter(fault for result in own for fault in result.faults)
    steps = sum(max(result.steps - 1, 0) for result in own)
    return [
        f"{sum(result.clean for result in own)}/{len(own)}",
        f"{statistics.mean(times):.1f}" if times else "",
        f"{1000 * sum(result.step_cpu_s for result in own) / steps:.2f}" if steps else "",
        ", ".join(f"{fault} {count}" for fault, count in faults.most_common()),
    ]


def _common(by_driver: dict[str, list[Result]], test: Callable[[Result], bool]) -> set[str]:
    return set.intersection(*({result.route for result in own if test(result)} for own in by_driver.values()))


def markdown(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def _remarks(driver: str, own: list[Result], counted: set[str]) -> list[str]:
    """What the table leaves out, or would hide."""
    groups = {
        "Not counted": [f"{each.type} {each.scenario}" for each in own if not each.counts],
        "Not in the table, since they count only": [
            f"{each.type} {'clean' if each.clean else 'failed'}"
            for each in own
            if each.counts and each.route not in counted
        ],
        "Counted after an attempt without a result": [
            each.type for each in own if each.route in counted and each.attempts > 1
        ],
    }
    return [
        f"{heading} for {driver}: " + ", ".join(f"{what} {count}" for what, count in Counter(found).items())
        for heading, found in groups.items()
        if found
    ]


def table(by_driver: dict[str, list[Result]]) -> str:
    """Of the routes that count for every driver. Times are means over the routes that every driver completed."""
    counted = _common(by_driver, lambda result: result.counts)
    finished = _common(by_driver, lambda result: result.completed)
    results = [result for own in by_driver.values() for result in own]
    heads = ("clean", "time, s", "step, ms", "infractions")
    rows = [["Type", *(f"{driver}: {head}" if head == "clean" else head for driver in by_driver for head in heads)]]
    for kind in [*sorted({result.type for result in results}), "All"]:
        rows.append([kind])
        for own in by_driver.values():
            rows[-1] += _cells([each for each in own if each.route in counted and kind in (each.type, "All")], finished)
    lines = [markdown(rows)]
    for driver, own in by_driver.items():
        lines += _remarks(driver, own, counted)
    return "\n".join(lines)
