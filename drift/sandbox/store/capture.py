"""Change Data Capture: capture instances, and the job that fills their change tables."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field, replace

from drift.sandbox.errors import SqlError
from drift.sandbox.store.tables import Column, Table
from drift.sandbox.values.convert import storer, text_fitter
from drift.sandbox.values.temporal import MINUTE, fit
from drift.sandbox.values.types import DATETIME, LEGACY_LOBS, MAX, Row, Type

_HEARTBEAT = 5 * MINUTE
# Real LSNs are far apart: the one after a commit's is never the next commit's.
STRIDE = 1 << 24
_LEADING_COLUMNS = 5


def lsn_bytes(lsn: int) -> bytes:
    return lsn.to_bytes(10)


@dataclass(eq=False)
class CaptureInstance:
    name: str
    source: Table
    changes: Table
    captured: list[Column]
    start_lsn: int
    net_changes: bool
    role: str | None
    index: str | None

    def commands(
        self, removed: dict[Row, Row], added: dict[Row, Row], collation: str
    ) -> list[list[Row]]:
        """What one statement did. Each command has one or two of: operation, mask, values."""
        size = (len(self.captured) + 7) // 8
        everything = ((1 << len(self.captured)) - 1).to_bytes(size)
        types = [column.type for column in self.captured]
        live = self.source.columns
        slots = [c.slot if c in live and not c.computed else None for c in self.captured]

        def image(row: Row) -> list[object]:
            values = (None if slot is None else row[slot] for slot in slots)
            # On its way, a varchar passes through a variable with the database's collation.
            return [
                text_fitter(replace(of, collation=collation))(value)
                if value and of.name in ("char", "varchar") and of.collation != collation
                else value
                for of, value in zip(types, values, strict=True)
            ]

        def without_lobs(values: list[object]) -> list[object]:
            pairs = zip(types, values, strict=True)
            return [None if of.name in LEGACY_LOBS else value for of, value in pairs]

        gone = [row for key, row in removed.items() if key not in added]
        commands: list[list[Row]] = [[(1, everything, *without_lobs(image(row)))] for row in gone]
        for key, row in added.items():
            after = image(row)
            if key not in removed:
                commands.append([(2, everything, *after)])
                continue
            before = image(removed[key])
            changed = [old != new for old, new in zip(before, after, strict=True)]
            if any(changed):
                mask = sum(flag << n for n, flag in enumerate(changed)).to_bytes(size)
                kept = zip(types, changed, without_lobs(before), strict=True)
                old = [None if t.length == MAX and not flag else v for t, flag, v in kept]
                commands.append([(3, mask, *old), (4, mask, *after)])
        return commands


@dataclass
class Commit:
    lsn: int
    time: int
    commands: list[tuple[CaptureInstance, list[Row]]]


@dataclass
class Retype:
    instance: CaptureInstance
    position: int
    to: Type


@dataclass(eq=False)
class Capture:
    change_tables: Table
    captured_columns: Table
    time_mapping: Table
    instances: list[CaptureInstance] = field(default_factory=list)
    # The part of the log that the job has yet to read.
    backlog: deque[Commit | Retype] = field(default_factory=deque)
    max_lsn: int | None = None
    last_entry: int = 0

    def named(self, name: str) -> CaptureInstance | None:
        return next((i for i in self.instances if i.name.lower() == name.lower()), None)

    def catch_up(self) -> None:
        while self.backlog:
            entry = self.backlog[0]
            if isinstance(entry, Commit):
                self._write(entry)
            elif entry.instance in self.instances:
                try:
                    self._retype(entry)
                except SqlError:
                    return  # As on SQL Server, a value that no longer fits stalls the job.
            self.backlog.popleft()

    def heartbeat_due(self, now: int) -> int | None:
        """The time of the latest entry that the job would have made for an idle database."""
        if self.backlog or not self.instances or now - self.last_entry < _HEARTBEAT:
            return None
        return now - (now - self.last_entry) % _HEARTBEAT

    def _write(self, commit: Commit) -> None:
        lsn = lsn_bytes(commit.lsn)
        rows: dict[CaptureInstance, list[Row]] = {}
        counts: dict[CaptureInstance, int] = {}
        for instance, command in commit.commands:
            number = counts[instance] = counts.get(instance, 0) + 1
            sequence = lsn_bytes(commit.lsn - STRIDE + number)
            rows.setdefault(instance, []).extend((lsn, None, sequence, *e, number) for e in command)
        for instance, written in rows.items():
            instance.changes.apply([(None, row) for row in written], None)
        time = fit(commit.time, 0, DATETIME, "datetime2")
        identifier = lsn if commit.commands else b"\0"
        self.time_mapping.apply([(None, (lsn, time, time, identifier, lsn))], None)
        self.max_lsn, self.last_entry = commit.lsn, commit.time

    def _retype(self, entry: Retype) -> None:
        table = entry.instance.changes
        column = table.columns[_LEADING_COLUMNS + entry.position]
        change, at = (
            storer(column.type, entry.to, table=table.label, column=column.name),
            column.slot,
        )
        table.load(
            [
                row if row[at] is None else (*row[:at], change(row[at]), *row[at + 1 :])
                for row in table.rows.values()
            ]
        )
        column.type = entry.to
        self.publish()

    def clean_up(self) -> None:
        """Raise the low water mark as far as it can go: to the newest commit."""
        if self.max_lsn is None:
            return
        mark = lsn_bytes(self.max_lsn)
        for instance in self.instances:
            instance.start_lsn = max(instance.start_lsn, self.max_lsn)
        for table in (self.time_mapping, *(instance.changes for instance in self.instances)):
            table.load([row for row in table.rows.values() if row[0] >= mark])
        self.publish()

    def publish(self) -> None:
        """Rewrite the tables that describe the instances."""
        tables, columns = [], []
        for i in self.instances:
            number, start, net = i.changes.id, lsn_bytes(i.start_lsn), int(i.net_changes)
            described = (i.role, i.index, None, i.changes.created, 1)
            tables.append((number, 0, i.source.id, i.name, start, None, net, None, *described))
            for n, source in enumerate(i.captured):
                kept, computed = i.changes.columns[_LEADING_COLUMNS + n], int(bool(source.computed))
                columns.append((number, kept.name, source.id, kept.type.name, n + 1, computed))
        self.change_tables.load(tables)
        self.captured_columns.load(columns)
