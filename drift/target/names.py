"""Which of a target's names stands for which of the source's columns, where the two differ."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.config.stored_names import SETTING_OF
from drift.errors import TableError
from drift.schema.changes import AddColumn, Change, DropColumn, RenameColumn, trace
from drift.schema.columns import CURRENT, DELETED_AT, SYNCED_AT, VALID_TO, Field, Shape
from drift.target.locate import digest
from drift.target.own_columns import Ends, OwnColumns
from drift.target.protocol import (
    CLUSTER_PROPERTY,
    COMMENTS_PROPERTY,
    KEY_PROPERTY,
    Assessment,
    Description,
    Proposal,
)
from drift.target.spelling import Spelling
from drift.target.writes import (
    AllowNulls,
    Alter,
    Append,
    Create,
    Merge,
    OwnNames,
    Rewrite,
    SetProperties,
    Write,
)

NAMES_PROPERTY = "drift.names"  # a JSON object, from the target's names to the source's
# Under this key, while a change is made: by the columns of each stage, the names that have passed.
_PASSED = ""
Rename = Callable[[str], str]


@dataclass(frozen=True)
class Names:
    table: str
    spell: Spelling
    recorded: Mapping[str, object]  # as NAMES_PROPERTY, which also has the names of dropped columns
    sources: Mapping[str, str]  # the same, with the columns that the table has from another tool
    columns: Mapping[str, str]  # the table's own, by the source's names in lower case
    own: OwnColumns
    ends: Ends | None  # that the table is to have on record

    @staticmethod
    def of(
        table: str,
        spell: Spelling,
        found: Description | None,
        expected: Sequence[str],
        ends: Ends | None = None,
    ) -> Names:
        """Of two `expected` columns that would have one name, the later is meant.

        But other tools keep a trace of a sign, so discount is Discount and not `Discount %`.
        """
        expected = sorted(expected, key=lambda name: not re.search(r"[^\w ]", name))
        fields, properties = (found.fields, found.properties) if found else ((), {})
        recorded = json.loads(properties.get(NAMES_PROPERTY, "{}"))
        on_record = {name: source for name, source in recorded.items() if name != _PASSED}
        on_record |= recorded.get(_PASSED, {}).get(_stage(fields), {})
        own = [name for name in SETTING_OF if spell.is_given(name)]
        likely = {spell(name).lower(): name for name in (*expected, *own)}
        unknown = [f.name for f in fields if f.name not in on_record and f.name.lower() in likely]
        known = {on_record.get(f.name, f.name).lower() for f in fields if f.name not in unknown}
        sources = {n: likely[n.lower()] for n in unknown if likely[n.lower()].lower() not in known}
        sources |= on_record
        stored = {sources.get(f.name, f.name): f for f in fields}
        columns = {name.lower(): field.name for name, field in stored.items()}
        has = Ends.of(properties)
        forms = OwnColumns.of(table, stored, has or ends or Ends())
        wanted = ends or has or (Ends() if own else None)
        return Names(table, spell, recorded, sources, columns, forms, wanted)

    def source(self, stored: str) -> str:
        return self.sources.get(stored, stored)

    def stored(self, source: str) -> str:
        """In a combined target, the column may be on record as another database spells it."""
        if stored := self.columns.get(source.lower()):
            return stored
        twins = (s for s in self.columns.values() if self.spell.joins(self.source(s), source))
        return next(twins, None) or self.spell(source)

    def after(self, changes: Sequence[Change]) -> tuple[list[Change], Names]:
        """The changes as the table takes them, and its names once it has."""
        sources, columns, made = dict(self.sources), dict(self.columns), list[Change]()
        after = replace(self, sources=sources, columns=columns)

        def give(name: str, stored: str) -> str:
            if taken := next((s for s in columns.values() if s.lower() == stored.lower()), None):
                raise self._collision(name, after.source(taken), stored)
            columns[name.lower()], sources[stored] = stored, name
            return stored

        for change in changes:
            if isinstance(change, AddColumn):
                # One that is dropped and added again keeps its name.
                had = self.columns.get(change.column.lower())
                is_back = had and self.source(had) == change.column and had not in columns.values()
                is_back = is_back and not self.spell.is_given(change.column)
                stored = had if had and is_back else self.spell(change.column)
                made.append(replace(change, column=give(change.column, stored)))
                continue
            stored = after.stored(change.column)
            if isinstance(change, DropColumn | RenameColumn):
                columns.pop(after.source(stored).lower(), None)
            if not isinstance(change, RenameColumn):
                made.append(replace(change, column=stored))
            elif (to := give(change.to, self.spell(change.to))) != stored:
                made.append(RenameColumn(stored, to))
        return made, after

    def _collision(self, name: str, other: str, stored: str) -> TableError:
        remedy = (
            f"If the two are to be one, and the target has both, drop its {stored} by hand."
            if self.spell.joins(name, other)
            else f"Or list one in exclude_columns. If {other} has left the source, set "
            "on_rename: follow or drop_extra_columns: true."
        )
        return TableError(
            f"{name} and {other} would both be {stored} in {self.table}. Nothing was written. "
            f"Give one of them another name in {SETTING_OF.get(name, 'column_names')}. {remedy}",
            Code.NAMES_COLLIDE,
        )

    def tidied(self, stored: DataFrame, ends: Ends) -> DataFrame | None:
        """The table's own rows with our columns as we write them, or None if they are so now."""
        rows = replace(self.own, ends=ends).tidied(renamed_rows(stored, self.source))
        return None if rows is None else rows.toDF(*stored.columns)

    # From the target

    def source_description(self, found: Description) -> Description:
        found = renamed_description(found, self.source)
        return replace(found, fields=tuple(map(self.own.field, found.fields)))

    def source_rows(self, rows: DataFrame) -> DataFrame:
        return self.own.read(renamed_rows(rows, self.source))

    def source_assessment(self, found: Assessment) -> Assessment:
        own = [self.columns[name] for name in SETTING_OF if name in self.columns]
        record = self.ends.record(own) if self.ends else {}
        found = renamed_assessment(found, self.source)
        return replace(found, properties={**found.properties, **record})

    # To the target

    def stored_proposal(self, proposal: Proposal) -> tuple[Proposal, Names]:
        """With the names by which to read the answer."""
        changes, after = self.after(proposal.changes)
        columns = tuple(replace(c, name=after.stored(c.name)) for c in proposal.shape.columns)
        stored = Proposal(
            changes,
            proposal.merges,
            list(map(after.stored, proposal.partition_by)),
            Shape(columns, tuple(map(after.stored, proposal.shape.key))),
            {after.stored(name): form for name, form in proposal.forms.items()},
            list(map(after.stored, proposal.unique_key)),
        )
        return stored, after

    def stored_writes(self, write: Write) -> Iterator[Write]:
        if isinstance(write, Merge | Append) and self.sources != self.recorded:
            yield SetProperties(_record(self.sources))
        match write:
            case Create(rows, properties, partition_by):
                record = _record({self.spell(name): name for name in rows.columns})
                yield replace(
                    write,
                    rows=self._stored_rows(rows),
                    properties=renamed_properties(properties, self.spell) | record,
                    partition_by=list(map(self.spell, partition_by)),
                )
            case SetProperties(properties):
                renamed = renamed_properties(properties, self.stored)
                yield SetProperties(renamed | _record(self.sources))
            case AllowNulls(columns):
                yield AllowNulls(list(map(self.stored, columns)))
            case Alter() | Rewrite():
                yield from self._schema_change(write)
            case Merge(rows, match):
                own = OwnNames(*map(self.stored, (DELETED_AT, VALID_TO, CURRENT, SYNCED_AT)))
                rows, foreign = self._stored_rows(rows), tuple(map(self.stored, write.foreign))
                yield Merge(rows, match.renamed(self.stored), write.operations, own, foreign)
            case Append(rows):
                yield replace(write, rows=self._stored_rows(rows))
            case _:
                yield write

    def _stored_rows(self, rows: DataFrame) -> DataFrame:
        return renamed_rows(self.own.stored(rows), self.stored)

    def _schema_change(self, write: Alter | Rewrite) -> Iterator[Write]:
        """A new name is on record before the table has it, and so is the passing of one in use."""
        changes, after = self.after(write.changes)
        in_use = set(self.columns.values())
        before: dict[str, object] = {**self.sources}
        before |= {name: source for name, source in after.sources.items() if name not in in_use}
        if after.sources != before:
            before[_PASSED] = self._passed(write.changes)
        if before != self.recorded:
            yield SetProperties(_record(before))
        if isinstance(write, Alter):
            yield Alter(changes)
        else:
            lists = (write.foreign, write.hashed, write.nullable)
            names = (tuple(map(after.stored, each)) for each in lists)
            yield Rewrite(after._stored_rows(write.rows), changes, write.basis, *names)
        if after.sources != before:
            yield SetProperties(_record(after.sources))

    def _passed(self, changes: Sequence[Change]) -> dict[str, dict[str, str]]:
        """A kill may follow any of the changes. Of two stages that look alike, the first counts."""
        fields, stages = [Field(name, "") for name in self.columns.values()], {}
        for count in reversed(range(len(changes) + 1)):
            made, then = self.after(changes[:count])
            passed = {n: s for n, s in then.sources.items() if self.sources.get(n) != s}
            stages[_stage(trace(fields, made))] = passed
        return stages


def _stage(fields: Iterable[Field]) -> str:
    return digest(repr([field.name for field in fields]))


def new_names(asked: Write | Proposal) -> list[str]:
    """The names that it would give to columns."""
    if isinstance(asked, Create):
        return asked.rows.columns
    changes = asked.changes if isinstance(asked, Alter | Rewrite | Proposal) else ()
    return [change.to if isinstance(change, RenameColumn) else change.column for change in changes]


def _record(sources: Mapping[str, object]) -> dict[str, str]:
    return {NAMES_PROPERTY: json.dumps(sources)}


def renamed_rows(rows: DataFrame, rename: Rename) -> DataFrame:
    names = list(map(rename, rows.columns))
    return rows if names == rows.columns else rows.toDF(*names)


def renamed_description(found: Description, rename: Rename) -> Description:
    return Description(
        found.revision,
        tuple(replace(each, name=rename(each.name)) for each in found.fields),
        renamed_properties(found.properties, rename),
        stored_names={rename(f.name): found.stored_names.get(f.name, f.name) for f in found.fields},
    )


def renamed_assessment(found: Assessment, rename: Rename) -> Assessment:
    return replace(
        found,
        reserved={rename(name): use for name, use in found.reserved.items()},
        partitions=tuple(replace(p, column=rename(p.column)) for p in found.partitions),
        limits=tuple(replace(each, column=rename(each.column)) for each in found.limits),
    )


def renamed_properties(properties: Mapping[str, str], rename: Rename) -> dict[str, str]:
    renamed = dict(properties)
    for name in properties.keys() & {KEY_PROPERTY, CLUSTER_PROPERTY, COMMENTS_PROPERTY}:
        value = json.loads(properties[name])
        if isinstance(value, dict):
            value = {column and rename(column): text for column, text in value.items()}
        else:
            value = list(map(rename, value))
        renamed[name] = json.dumps(value, ensure_ascii=False)
    return renamed
