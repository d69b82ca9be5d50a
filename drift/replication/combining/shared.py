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
from drift.target.protocol import SOURCE_PROPERTY, Description, Writer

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
    def __init__(self, writer: Writer, ledger: Ledger, members: Sequence[str]) -> None:
        self.writer, self._ledger, self.members = writer, ledger, set(members)
        stored = ledger.document("combined", writer.name)
        self.record = _RECORD.validate_json(stored) if stored else Record()
        self._found: Description | None = None
        self._is_known = self._has_written = self.is_maintained = False
        self._has_moved: bool | None = None
        self._lock = threading.RLock()  # Those who only look do so side by side.

    def states(self, *, but: str | None = None) -> list[TableState]:
        """Of the databases that have rows in it, also those that this run does not reach."""
        states = filter(None, map(self._ledger.state, sorted(self.members)))
        return [s for s in states if s.target == self.writer.name and s.shape and s.database != but]

    @property
    def revision(self) -> Revision | None:
        known = self.record.revision
        return known and Revision(known.table_id, str(self.record.epoch))

    def has_moved(self) -> bool:
        with self._lock:
            if self._has_moved is None:
                known, writer_id = self.record.revision, self.record.writer_id
                self._has_moved = not known or self.writer.has_moved(known, writer_id)
            return self._has_moved

    def describe(self) -> Description | None:
        with self._lock:
            self.settle()
            if not self._is_known:
                self._look()
            return self._found

    def look_again(self) -> None:
        self._is_known = False

    def _look(self) -> None:
        found, known = self.writer.describe(), self.record.revision
        if found and not named(found.fields, DATABASE):
            other = found.properties.get(SOURCE_PROPERTY, "another job")
            raise TableError(
                f"{self.writer.name} is the target of {other}, and has no {DATABASE} to combine "
                "databases by. Nothing was written. Set another combine_as.",
                Code.TARGET_TAKEN,
            )
        gap = None
        if found and not known:
            gap = Gap("the target's last write is not on record", certain=False)
        elif found and known and found.revision != known:
            gap = self.writer.interference(known)
        # One database would add it again, and the others never learn that their values are gone.
        if found and not gap and not all(named(found.fields, n) for n in self.record.columns):
            gap = Gap("someone else dropped a column of the target", certain=False)
        self._found, self._is_known = found, True
        if found:
            self._keep(found.revision, gap, tuple(each.name for each in found.fields))

    def begin_write(self, *, changes_table: bool) -> None:
        """`changes_table` says that more than its rows will change."""
        self._has_written, self._is_known = True, self._is_known and not changes_table
        if changes_table:
            self._keep(self.record.revision, None, ())

    def begin_create(self) -> None:
        """An intent's flush would come too early to make the writer's id durable."""
        self.begin_write(changes_table=True)
        self._keep(None, None, ())
        self._ledger.flush()

    def settle(self) -> None:
        """Put our writes on record, and what others did meanwhile."""
        if self._has_written:
            now, gap = self.writer.after_writes(self.record.revision)
            self._has_written = False
            self._keep(now, gap, self.record.columns)
            if not self._is_known:
                self._look()

    def _keep(self, revision: Revision | None, gap: Gap | None, columns: tuple[str, ...]) -> None:
        record = replace(self.record, revision=revision, columns=columns)
        self.record = replace(record, epoch=record.epoch + 1, gap=gap) if gap else record
        detail = _RECORD.dump_json(self.record).decode()
        self._ledger.save_document("combined", self.writer.name, detail)
