"""Changes to a target's columns. Whatever else a user has given the table stays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from drift.schema.changes import AddColumn, Change, DropColumn, RenameColumn, RetypeColumn
from drift.schema.columns import named
from drift.target.comments import comments_to_write
from drift.target.postgres.incoming import require_exact
from drift.target.postgres.records import LAYOUT_PROPERTY, Layout, Record, Stored
from drift.target.postgres.server import Connection
from drift.target.postgres.sql import Place, quoted, text
from drift.target.postgres.transfer import required_type
from drift.target.postgres.types import (
    JSON,
    TEXT,
    TIME,
    UUID,
    StoredColumn,
    form_type,
    has_room,
    spelling_of,
)


def alter(
    db: Connection, place: Place, table: Stored, changes: Sequence[Change], *, is_empty: bool
) -> Record:
    """Returns the record with the columns' new names and types."""
    columns, layout = list(table.columns), table.record.layout
    key, forms, types = list(layout.key), dict(layout.forms), dict(table.record.types)
    for change in changes:
        if isinstance(change, AddColumn):
            type_ = required_type(change.column, change.type)
            db.execute(f"ALTER TABLE {place} ADD {quoted(change.column)} {type_}")
            columns.append(StoredColumn(change.column, type_, change.type))
            continue
        column = named(columns, change.column)
        assert column
        for clause in _clauses(column, change, is_empty=is_empty):
            db.execute(f"ALTER TABLE {place} {clause}")
        columns.remove(column)
        form, type_ = forms.pop(column.name, ""), types.pop(column.name, "")
        if isinstance(change, RenameColumn):
            columns.append(replace(column, name=change.to))
            key = [change.to if name == column.name else name for name in key]
            forms |= {change.to: form} if form else {}
            types[change.to] = type_
        elif isinstance(change, RetypeColumn):
            columns.append(replace(column, has_spelling=False))
            types[column.name] = change.type
    properties = dict(table.record.properties)
    if LAYOUT_PROPERTY in properties:
        properties[LAYOUT_PROPERTY] = str(Layout(tuple(key), forms))
    return replace(table.record, properties=properties, types=types)


def _clauses(
    column: StoredColumn, change: DropColumn | RenameColumn | RetypeColumn, *, is_empty: bool
) -> Iterator[str]:
    name, spelling = quoted(column.name), spelling_of(column.name)
    if isinstance(change, RenameColumn):
        yield f"RENAME {name} TO {quoted(change.to)}"
        yield from [f"RENAME {spelling} TO {spelling_of(change.to)}"] * column.has_spelling
        return
    yield from [f"DROP {spelling}"] * column.has_spelling
    if isinstance(change, DropColumn):
        yield f"DROP {name}"
    elif not has_room(column.declared, change.type):
        type_ = required_type(column.name, change.type)
        value = column.read_value(name) + "::integer" * (column.type == "boolean")
        yield f"ALTER {name} TYPE {type_} USING ({'NULL' if is_empty else value})::{type_}"


def give_comments(
    db: Connection, place: Place, before: Mapping[str, str], after: Mapping[str, str]
) -> None:
    table = f"{text(str(place))}::regclass"
    present = db.execute(
        f"SELECT '', coalesce(obj_description({table}, 'pg_class'), '') UNION ALL "
        "SELECT attname::text, coalesce(col_description(attrelid, attnum), '') FROM pg_attribute "
        f"WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped"
    )
    for name, comment in comments_to_write(dict(present.fetchall()), before, after).items():
        what = f"COLUMN {place}.{quoted(name)}" if name else f"TABLE {place}"
        db.execute(f"COMMENT ON {what} IS {text(comment)}")


def give_forms(db: Connection, place: Place, table: Stored, forms: dict[str, str]) -> None:
    """Only a form that is new moves its column, so that a type which a user chose stays."""
    before = table.record.layout.forms
    for name, form in forms.items():
        column = table.column(name)
        if not column or column.type != "string" or before.get(name) == form:
            continue
        type_, own = form_type(form), quoted(column.name)
        if column.declared == type_ and (type_ != JSON or column.has_spelling):
            continue
        if type_ == TEXT and not (name in before and column.declared in (UUID, JSON, TIME)):
            continue
        # Text that it has already may be no uuid, and holds every uuid anyway.
        has_values = f"SELECT FROM {place} WHERE {own} IS NOT NULL LIMIT 1"
        if type_ == UUID and db.execute(has_values).rowcount:
            continue
        value, spelling = f"({column.read(quoted(place.table))})", spelling_of(column.name)
        wanted = replace(column, declared=type_, form=form, has_spelling=type_ == JSON)
        require_exact(db, f"FROM {place}", value, wanted, TEXT)
        if wanted.has_spelling:
            db.execute(f"ALTER TABLE {place} ADD IF NOT EXISTS {spelling} text")
        spelt = f", ALTER {spelling} TYPE text USING {value}" * wanted.has_spelling
        db.execute(f"ALTER TABLE {place} ALTER {own} TYPE {type_} USING {value}::{type_}{spelt}")
        if column.has_spelling:
            db.execute(f"ALTER TABLE {place} DROP {spelling}")
