"""The report's pictures of recent runs. They need no script."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from drift.reporting.markup import Html, tag
from drift.state.records import Record
from drift.words import moment


@dataclass(frozen=True)
class PastRun:
    run_id: str
    at: datetime
    outcome: str  # ok, held, failed, not_started or unfinished
    seconds: float | None
    tables: Mapping[str, Record]

    @property
    def rows_written(self) -> int:
        return sum(each.rows_written for each in self.tables.values())


def bars(
    name: str,
    runs: Sequence[PastRun],
    value: Callable[[PastRun], float],
    label: Callable[[float], str],
) -> Html:
    values = [value(run) for run in runs]
    highest = max(values)
    columns = (
        tag(
            "span",
            tag("i", class_=run.outcome, style=f"height:{100 * each / (highest or 1):.1f}%"),
            title=f"{moment(run.at)}: {label(each)} ({run.outcome.replace('_', ' ')})",
        )
        for run, each in zip(runs, values, strict=True)
    )
    extremes = f"latest {label(values[-1])}, highest {label(highest)}"
    return tag(
        "figure",
        tag("figcaption", tag("b", name), tag("small", extremes)),
        tag("div", *columns, class_="bars", role="img", aria_label=f"{name}: {extremes}"),
        tag("footer", tag("small", moment(runs[0].at)), tag("small", moment(runs[-1].at))),
        class_="card",
    )


def strip(table: str, runs: Sequence[PastRun]) -> Html:
    """One tick per run. A path per status keeps a page of a thousand tables small."""
    ticks: dict[str, list[int]] = defaultdict(list)
    for number, run in enumerate(runs):
        if part := run.tables.get(table):
            ticks[part.status or "failed"].append(number)
    paths = (
        tag("path", class_=status, d="".join(f"M{5 * number + 2} 0v14" for number in numbers))
        for status, numbers in ticks.items()
    )
    words = ", ".join(f"{len(numbers)} {status}" for status, numbers in ticks.items())
    return tag("svg", tag("title", words), *paths, width=5 * len(runs), height=14, role="img")
