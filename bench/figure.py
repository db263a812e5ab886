"""A ratio of two things that were measured side by side, and the row that shows it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

HEADER = "| Figure | Ratio | Range | Medians | Goal |\n|---|---|---|---|---|"


@dataclass(frozen=True)
class Figure:
    name: str
    #: One measurement of each, for every round.
    ours: Sequence[float]
    theirs: Sequence[float]
    goal: float | None = None
    unit: str = "s"

    @property
    def ratios(self) -> list[float]:
        return [one / other for one, other in zip(self.ours, self.theirs, strict=True)]

    @property
    def is_missed(self) -> bool:
        return self.goal is not None and median(self.ratios) > self.goal

    def __str__(self) -> str:
        ratios = self.ratios
        goal = f"{self.goal:g}: {'MISSED' if self.is_missed else 'met'}" if self.goal else ""
        cells = (
            self.name,
            f"{median(ratios):.2f}",
            f"{min(ratios):.2f} to {max(ratios):.2f}",
            f"{median(self.ours):.3g} / {median(self.theirs):.3g} {self.unit}",
            goal,
        )
        return f"| {' | '.join(cells)} |"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turn(rounds: int, *measures: Callable[[], float]) -> list[list[float]]:
    """Takes each measure once in a round, so that a busy spell falls on all of them alike."""
    table = [[measure() for measure in measures] for _ in range(rounds)]
    return [list(column) for column in zip(*table, strict=True)]
