"""When the ranges of a table fall due for a proof, and which tables a run has rows for.

A table is proven in pieces, one to each of its turns. The turns are evenly spaced, and its name
decides where they lie. So tables that were loaded, upgraded or verified together fall due apart.
"""

import math
import zlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from drift.state.proofs import Proofs, ProvenRange, RowCounts, total

_T = TypeVar("_T", bound=Hashable)

# As parts of verify_every: the pause after a proof, and the time in which all pieces then have a
# turn. The rest is left for a run to come, and for tables that fall due together.
_REST, _ROUND = 0.05, 0.8
# Each piece costs several Spark jobs, and a place in the table's state.
SMALLEST_PIECE, _MOST_PIECES = 500_000, 32


@dataclass(frozen=True)
class Work:
    """Prove at most `rows` rows, from the start of one of the table's ranges."""

    place: int  # of that range
    start: str | None
    end: str | None
    rows: int


@dataclass(frozen=True)
class Need:
    """What one table asks of a run."""

    rows: int
    since: datetime  # when the oldest of those rows were last proven
    has_had_ddl: bool = False
    was_stopped: bool = False  # by its last proof, so it must not pass for want of the next

    def at_most(self, count: int) -> "Need":
        """Of a table that the catalog gives so many rows. It may grow during the run."""
        return replace(self, rows=min(self.rows, count + count // 100 + 1_000))


@dataclass(frozen=True)
class Schedule:
    name: str
    proofs: Proofs
    every: timedelta | None
    estimate: int  # of the table's rows; it counts only for those that no proof has counted
    now: datetime

    @property
    def rows(self) -> int:
        counted = sum(each.rows or 0 for each in self.proofs)
        is_exact = all(each.rows is not None for each in self.proofs)
        return counted if is_exact else max(counted, self.estimate)

    @property
    def _piece(self) -> int:
        """It doubles as the table grows, so that the ranges that are there still fit."""
        return SMALLEST_PIECE << (self.rows // (SMALLEST_PIECE * _MOST_PIECES)).bit_length()

    def _pieces(self, rows: int) -> int:
        return max(1, round(rows / self._piece))

    def _pieces_in(self, each: ProvenRange) -> int:
        uncounted = self.rows - sum(other.rows or 0 for other in self.proofs)
        return self._pieces(uncounted if each.rows is None else each.rows)

    def _turn(self, every: timedelta) -> timedelta:
        """The time from one turn to the next."""
        return every * _ROUND / self._pieces(self.rows)

    def _due(self, each: ProvenRange) -> int:
        """How many of a range's pieces have had their turn. Its last has the round's last."""
        pieces = self._pieces_in(each)
        if each.has_had_ddl or not self.every:
            return pieces * each.has_had_ddl
        turn = self._turn(self.every)
        begin = each.at + self.every * (_REST + _ROUND) - turn * pieces
        phase = zlib.crc32(self.name.encode()) / 2**32
        origin = datetime(2000, 1, 1, tzinfo=UTC) + turn * phase
        return max(0, min(pieces, (self.now - origin) // turn - (begin - origin) // turn))

    def need(self) -> Need | None:
        if not (due := {each: pieces for each in self.proofs if (pieces := self._due(each))}):
            return None
        # One piece more, since a range may have grown.
        rows = (sum(due.values()) + 1) * self._piece
        if len(self.proofs) == 1 and self.proofs[0].has_had_ddl:
            # Its count may be old, or of only the rows that `where` takes.
            rows = max(rows, self.estimate)
        return Need(rows, min(each.at for each in due), any(each.has_had_ddl for each in due))

    def next_work(self, allowed: int) -> Work | None:
        due = [place for place, each in enumerate(self.proofs) if self._due(each)]
        if not due or allowed <= 0:
            return None
        place = min(due, key=lambda place: self.proofs[place].at)
        own, *later = self.proofs[place:]
        rows = self._piece * (2 if self._pieces_in(own) == 1 else 1)
        return Work(place, own.start, later[0].start if later else None, min(rows, allowed))

    def after(
        self, work: Work, *, checked: int, stop: str | None, counts: RowCounts | None = None
    ) -> Proofs:
        """`stop` is where the proof ended, if that was before the end of its range."""
        before, own = list(self.proofs[: work.place]), self.proofs[work.place]
        done, rest = ProvenRange(self.now, own.start, checked, counts=counts), []
        if stop is not None:
            left = own.rows - checked if own.rows and own.rows > checked else None
            rest = [replace(own, start=stop, rows=left, counts=None)]
        if before and self._can_join(before[-1], done):
            earlier = before.pop()
            done = replace(
                earlier, rows=(earlier.rows or 0) + checked, counts=total([earlier.counts, counts])
            )
        return (*before, done, *rest, *self.proofs[work.place + 1 :])

    def restarted(self) -> "Schedule":
        """With one range for all, since the places at which they started mean nothing now."""
        whole = ProvenRange(
            min(each.at for each in self.proofs),
            is_proven=all(each.is_proven for each in self.proofs),
            has_had_ddl=any(each.has_had_ddl for each in self.proofs),
        )
        return replace(self, proofs=(whole,))

    def _can_join(self, earlier: ProvenRange, done: ProvenRange) -> bool:
        """Ranges that have shrunk, or that several runs have shared, must not pile up."""
        if earlier.rows is None or not earlier.is_proven or self._due(earlier):
            return False
        is_recent = not self.every or self.now - earlier.at <= self._turn(self.every)
        return is_recent and earlier.rows + (done.rows or 0) <= self._piece


def share_out(needs: Mapping[_T, Need], rows: int) -> dict[_T, int]:
    """How many rows each table may have checked.

    After DDL the smallest go first, so that most tables are proven in that very run. A table
    that cannot finish leaves half to those behind it, or they might never have a turn.
    """

    def rank(table: _T) -> tuple[bool, bool, int, datetime]:
        need = needs[table]
        return not need.was_stopped, not need.has_had_ddl, need.rows * need.has_had_ddl, need.since

    shares = dict.fromkeys(sorted(needs, key=rank), 0)
    for table in shares:
        shares[table] = needs[table].rows if needs[table].rows <= rows else rows // 2
        rows -= shares[table]
    for table in shares:
        more = min(needs[table].rows - shares[table], rows)
        shares[table], rows = shares[table] + more, rows - more
    return {table: share for table, share in shares.items() if share}


def rows_a_day(rows: int, every: timedelta) -> int:
    """What the proofs of a table of so many rows come to."""
    return math.ceil(rows * (timedelta(days=1) / (every * _ROUND)))
