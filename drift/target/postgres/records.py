"""What PostgreSQL does not keep of a table: its properties, its versions, and others' writes.

Each target has a row in a table of its schema, and a trigger that counts the statements by which
anyone else writes to it. The trigger's argument is the id of the row.
"""

import json
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from pydantic import TypeAdapter

from drift.schema.columns import Field, named
from drift.schema.positions import Revision
from drift.target.locate import digest
from drift.target.postgres.server import Connection
from drift.target.postgres.sql import Place, quoted, text
from drift.target.postgres.types import JSON, SPELLING, TEXT, StoredColumn, lake_type, spelling_of
from drift.target.protocol import Description

LAYOUT_PROPERTY = "drift.layout"
_RECORDS, _TRIGGER, _WRITING = "_drift_tables", "_drift_count_write", "lakedrift.writing"
_TAGS_KEPT = 64


@dataclass(frozen=True)
class Layout:
    key: tuple[str, ...] = ()  # that no two rows share
    forms: dict[str, str] = field(default_factory=dict)  # of the source's text columns

    def __str__(self) -> str:
        return json.dumps({"key": self.key, "forms": self.forms}, sort_keys=True)


@dataclass(frozen=True)
class Record:
    """It is stored as JSON: only add fields."""

    commits: int = 0
    properties: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)  # the lake's, by column
    # The rows of the catalog for its columns and its trigger. DDL on one gives it another xmin.
    marks: tuple[str, ...] = ()
    tags: tuple[tuple[str, str], ...] = ()  # each with the version that it made
    history: tuple[tuple[int, float, tuple[str, ...]], ...] = ()  # commit, time and changes

    @property
    def layout(self) -> Layout:
        return _LAYOUT.validate_json(self.properties.get(LAYOUT_PROPERTY, "{}"))


_RECORD, _LAYOUT = TypeAdapter(Record), TypeAdapter(Layout)


@dataclass(frozen=True)
class Stored(Description):
    """A revision's version is our commits, others' writes, and a digest of others' DDL."""

    columns: tuple[StoredColumn, ...]
    record: Record
    marks: tuple[str, ...]
    is_attached: bool

    def column(self, name: str) -> StoredColumn | None:
        return named(self.columns, name)


def describe(db: Connection, place: Place, *, lock: bool = False) -> Stored | None:
    found = db.execute(
        "SELECT c.oid, encode(g.tgargs, 'escape'), g.xmin::text FROM pg_class c "
        "JOIN pg_namespace n ON n.oid = c.relnamespace "
        f"LEFT JOIN pg_trigger g ON g.tgrelid = c.oid AND g.tgname = '{_TRIGGER}' "
        f"WHERE n.nspname = {text(place.schema)} AND c.relname = {text(place.table)} "
        "AND c.relkind IN ('r', 'p')"
    ).fetchone()
    if not found:
        return None
    oid, arguments, trigger_mark = found
    table_id, row = (arguments or "")[:32], None
    if table_id and _has_records(db, place):
        row = db.execute(
            f"SELECT others, record::text FROM {place.beside(_RECORDS)} WHERE id = {text(table_id)}"
            + " FOR UPDATE" * lock
        ).fetchone()
    record = _RECORD.validate_json(row[1]) if row else Record()
    rows = db.execute(
        "SELECT attname, format_type(atttypid, atttypmod), attnotnull, "
        "atthasdef OR attidentity <> '', attgenerated <> '', attnum || ':' || xmin "
        f"FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped "
        "ORDER BY attnum"
    ).fetchall()
    marks = (*(each[5] for each in rows), f"trigger:{trigger_mark}")
    altered = "" if set(record.marks) <= set(marks) else digest(repr(marks))
    revision = Revision(f"oid {oid}", "0.0.")
    if row:
        revision = Revision(table_id, f"{record.commits}.{row[0]}.{altered}")
    # It then gets its properties anew, and with that commit a trigger that counts again.
    properties = {
        k: v for k, v in record.properties.items() if not (altered and k == LAYOUT_PROPERTY)
    }
    columns = _columns(rows, record)
    fields = tuple(Field(column.name, column.type) for column in columns)
    return Stored(revision, fields, properties, columns, record, marks, bool(row))


def _columns(rows: list[tuple[Any, ...]], record: Record) -> tuple[StoredColumn, ...]:
    names, forms = {row[0] for row in rows}, record.layout.forms
    return tuple(
        StoredColumn(
            name,
            declared,
            lake_type(declared, record.types.get(name, "")),
            is_required,
            has_default,
            is_generated,
            forms.get(name, TEXT),
            has_spelling=declared == JSON and spelling_of(name) in names,
        )
        for name, declared, is_required, has_default, is_generated, _ in rows
        if not name.startswith(SPELLING)
    )


def _has_records(db: Connection, place: Place) -> bool:
    return bool(
        db.execute(f"SELECT to_regclass({text(str(place.beside(_RECORDS)))})").fetchall()[0][0]
    )


def set_up(db: Connection, place: Place) -> None:
    """Give the schema what every target needs. Tables are created side by side."""
    records, function = place.beside(_RECORDS), place.beside(_TRIGGER)
    db.execute(f"SELECT pg_advisory_xact_lock(hashtext({text(str(records))}))")
    # Not with IF NOT EXISTS, which takes the privilege even when there is nothing to do.
    if not db.execute(f"SELECT FROM pg_namespace WHERE nspname = {text(place.schema)}").rowcount:
        db.execute(f"CREATE SCHEMA {quoted(place.schema)}")
    if _has_records(db, place):
        return
    body = (
        f"BEGIN IF current_setting('{_WRITING}', true) IS DISTINCT FROM TG_ARGV[0] THEN "
        f"UPDATE {records} SET others = others + 1 WHERE id = TG_ARGV[0]; END IF; RETURN NULL; END"
    )
    db.execute(
        f"CREATE TABLE {records} (id text PRIMARY KEY, others bigint NOT NULL, record jsonb); "
        f"CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql "
        f"SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {text(body)}; "
        f"REVOKE ALL ON FUNCTION {function}() FROM PUBLIC"
    )


def begin(db: Connection, place: Place, found: Stored | None) -> str:
    """Make this transaction's writes our own. Returns the table's id."""
    table_id = found.revision.table_id if found and found.is_attached else uuid4().hex
    if not (found and found.is_attached):
        db.execute(
            f"INSERT INTO {place.beside(_RECORDS)} VALUES ('{table_id}', 0, '{{}}'); "
            f"DROP TRIGGER IF EXISTS {_TRIGGER} ON {place}; "
            f"CREATE TRIGGER {_TRIGGER} BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON {place} "
            f"EXECUTE FUNCTION {place.beside(_TRIGGER)}('{table_id}')"
        )
    is_altered = bool(found and not found.revision.version.endswith("."))
    if is_altered:  # Saving our marks would wipe out that trace.
        db.execute(
            f"UPDATE {place.beside(_RECORDS)} SET others = others + 1 WHERE id = {text(table_id)}"
        )
    if is_altered or not (found and found.is_attached):
        db.execute(f"ALTER TABLE {place} ENABLE ALWAYS TRIGGER {_TRIGGER}")
    db.execute(f"SELECT set_config('{_WRITING}', {text(table_id)}, true)")
    return table_id


def store(db: Connection, place: Place, table_id: str, record: Record) -> Stored:
    value = text(_RECORD.dump_json(record).decode())
    db.execute(f"UPDATE {place.beside(_RECORDS)} SET record = {value} WHERE id = {text(table_id)}")
    now = describe(db, place)
    assert now
    return now


def finish(
    db: Connection, place: Place, table_id: str, record: Record, tag: str | None
) -> Revision:
    """Count the commit. Returns the revision that it makes."""
    now = store(db, place, table_id, record)
    commits, others = record.commits + 1, now.revision.version.split(".")[1]
    tags = (*record.tags, *([(tag, f"{commits}.{others}.")] if tag else []))[-_TAGS_KEPT:]
    types = {c.name: c.type for c in now.columns if c.type != "string"}
    record = replace(record, commits=commits, types=types, marks=now.marks, tags=tags)
    return store(db, place, table_id, record).revision


def forget_dropped(db: Connection, place: Place) -> None:
    if _has_records(db, place):
        db.execute(
            f"DELETE FROM {place.beside(_RECORDS)} WHERE id NOT IN (SELECT "
            f"left(encode(tgargs, 'escape'), 32) FROM pg_trigger WHERE tgname = '{_TRIGGER}')"
        )
