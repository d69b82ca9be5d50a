"""What every work is given: a server, a format, a scale, and how often to repeat a timing."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import Processes
from benchmarks.races import Timing, median
from benchmarks.rows import require_same
from benchmarks.server import RememberingSandbox
from benchmarks.session import Session, warm_session

LOOP = "the loop"


@dataclass(frozen=True)
class Bench:
    box: RememberingSandbox
    format: str
    home: Path
    scale: float
    repeats: int

    def scaled(self, number: int) -> int:
        return max(3, int(number * self.scale))

    def session(self, home: Path | None = None) -> AbstractContextManager[Session]:
        return warm_session(self.box, self.format, home or self.home)

    def medians(self, timed: Callable[[], Sequence[Timing]], *, warm_ups: int) -> list[Timing]:
        rounds = [timed() for _ in range(warm_ups + self.repeats)][warm_ups:]
        return [median(each) for each in zip(*rounds, strict=True)]


def both_sides(
    side: Session | Processes, database: str, tables: Sequence[str], lake: str = "a"
) -> tuple[Timing, Timing]:
    """Ours and the loop, which must end with the same rows."""
    ours, theirs = f"ours_{database}_{lake}".lower(), f"loop_{database}_{lake}".lower()
    timings = side.ours(ours, database), side.loop(theirs, [database], tables)
    for table in tables:
        folders = (side.folder(each, database, table) for each in (ours, theirs))
        require_same(*folders, side.format)
    return timings
