"""What the databases of a combined target have in common. They take turns at it.

Each of them writes to it, so its own revision would tell none of them anything. They go by an
epoch instead, which moves on only when someone else has written.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from uuid import uuid4

from pydantic import TypeAdapter

from drift.codes import Code
from drift.errors import TableError
from drift.schema.columns import DATABASE, named
from drift.schema.positions import Gap, Revision
from drift.state.ledger import Ledger
from drift.state.model import TableState
from drift.target import writes
from drift.target.protocol import SOURCE_PROPERTY, Description, Target

SOURCE = "several databases"


@dataclass(frozen=True)
class Record:
    """Stored as JSON: only add fields."""

    writer_id: str = field(default_factory=lambda: uuid4().hex)
    revision: Revision | None = None  # the table's own, when it was last seen
    columns: tuple[str, ...] = ()
    epoch: int = 0
    gap: Gap | None = None  # that began the epoch


_RECORD = TypeAdapter(Record)


class SharedTarget:
    def __init__(self, target: Target, ledger: Ledger, members: Sequence[str]) -> None:
        self.target, self._ledger, self.members = target, ledger, set(members)
        stored = ledger.document("combined", target.name)
        self.record = _RECORD.validate_json(stored) if stored else Record()
        self.waiting: dict[str, TableState] = {}  # as the members' unwritten batches leave them
        self._found: Description | None = None
        self._is_known = self._has_written = self._is_maintained = False
        self._has_moved: bool | None = None
        self._lock = threading.RLock()  # Those who only look do so side by side.

    def states(self, *, but: str | None = None) -> list[TableState]:
        """Of the databases that have rows in it, also those that this run does not reach."""
        states = filter(
            None, (self.waiting.get(n) or self._ledger.state(n) for n in sorted(self.members))
        )
        own = (s for s in states if s.target == self.target.name and s.shape and not s.is_erased)
        return [state for state in own if state.database != but]

    @property
    def revision(self) -> Revision | None:
        known = self.record.revision
        return known and Revision(known.table_id, str(self.record.epoch))

    def has_moved(self, revision: Revision, writer_id: str | None = None) -> bool:
        """The table itself is asked once for all its databases, and by the id that they share."""
        if revision != self.revision:
            return True
        with self._lock:
            if self._has_moved is None:
                known = self.record.revision
                self._has_moved = not known or self.target.has_moved(known, self.record.writer_id)
            return self._has_moved

    def describe(self) -> Description | None:
        """With the table's own revision."""
        with self._lock:
            self._settle()
            if not self._is_known:
                self._look()
            return self._found

    def interference(self, since: Revision) -> Gap | None:
        if not (self.describe() and (now := self.revision)):
            return Gap("the target was dropped")
        if now.table_id != since.table_id:
            return Gap("the target was replaced by another table")
        return None if now == since else self.record.gap

    def after_writes(self, since: Revision | None) -> tuple[Revision | None, Gap | None]:
        now = self.revision if self.describe() else None
        return now, self.interference(since) if since else None

    def write(self, write: writes.Write) -> dict[str, int] | None:
        self._has_written = True
        if not isinstance(write, writes.Merge | writes.Append | writes.Purge):
            is_new, self._is_known = isinstance(write, writes.Create), False
            self._keep(None if is_new else self.record.revision, None, ())
            if is_new:  # The intent's flush came too early to make the writer's id durable.
                self._ledger.flush()
        return self.target.write(write)

    def doubt(self, gap: Gap) -> None:
        """Every database compares all its rows next, as after another writer's commit."""
        self._keep(self.record.revision, gap, self.record.columns)

    def maintain(self, *, keep_hours: int) -> str:
        if self._is_maintained:
            return f"{self.target.name} was maintained for all its databases at once"
        self._is_maintained = self._has_written = True
        return self.target.maintain(keep_hours=keep_hours)

    def expire(self) -> str | None:
        self._has_written = True
        return self.target.expire()

    def _look(self) -> None:
        found, known = self.target.describe(), self.record.revision
        if found and not named(found.fields, DATABASE):
            other = found.properties.get(SOURCE_PROPERTY, "another job")
            raise TableError(
                f"{self.target.name} is the target of {other}, and has no {DATABASE} to combine "
                "databases by. Nothing was written. Set another combine_as.",
                Code.TARGET_TAKEN,
            )
        gap = None
        if found and not known:
            gap = Gap("the target's last write is not on record", certain=False)
        elif found and known and found.revision != known:
            gap = self.target.interference(known)
        # One database would add it again, and the others never learn that their values are gone.
        if found and not gap and not all(named(found.fields, n) for n in self.record.columns):
            gap = Gap("someone else dropped a column of the target", certain=False)
        self._found, self._is_known = found, True
        if found:
            self._keep(found.revision, gap, tuple(each.name for each in found.fields))

    def _settle(self) -> None:
        """Put our writes on record, and what others did meanwhile."""
        if self._has_written:
            now, gap = self.target.after_writes(self.record.revision)
            self._has_written = False
            self._keep(now, gap, self.record.columns)
            if not self._is_known:
                self._look()

    def _keep(self, revision: Revision | None, gap: Gap | None, columns: tuple[str, ...]) -> None:
        record = replace(self.record, revision=revision, columns=columns)
        self.record = replace(record, epoch=record.epoch + 1, gap=gap) if gap else record
        detail = _RECORD.dump_json(self.record).decode()
        self._ledger.save_document("combined", self.target.name, detail)
