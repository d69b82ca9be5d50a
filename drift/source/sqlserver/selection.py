"""Which of a table's columns the settings select, and which of them are its key.

A refusal is a SchemaMoved, since a cached definition may be its only cause.
"""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

from drift.config import TableSettings
from drift.config.section import nearest
from drift.errors import SchemaMoved
from drift.schema.columns import OWN_PREFIX, named
from drift.schema.events import SchemaEvent
from drift.schema.positions import NamedColumn, NamedColumns
from drift.source.sqlserver.catalog import Definition, SourceColumn


@dataclass(frozen=True)
class Selection:
    columns: tuple[SourceColumn, ...]
    key: tuple[SourceColumn, ...]
    masked: tuple[str, ...]  # the masks that selected values may pass through
    is_key_indexed: bool  # so the server keeps it unique
    overrides: dict[str, str]
    partition_by: tuple[str, ...]
    json_columns: tuple[SourceColumn, ...]
    watermark: SourceColumn | None
    names: NamedColumns
    events: tuple[SchemaEvent, ...]


class _Names:
    """Finds the columns that the settings name, and follows them through renames."""

    def __init__(self, definition: Definition, remembered: NamedColumns, own: Set[str]) -> None:
        self._definition, self._remembered = definition, remembered
        # Another setting may be inherited, and then name the columns of other tables.
        self._required = {*own, "primary_key", "watermark_column"}
        self.found: NamedColumns = {}
        self.events: list[SchemaEvent] = []

    def all(self, name: str, setting: str) -> list[SourceColumn]:
        """The column of this name, then those that had it once."""
        columns, identity = self._definition.columns, self._definition.entry.identity
        slot = f"{setting}:{name.lower()}"
        found = [column for column in [named(columns, name)] if column]
        for earlier in self._remembered.get(slot, ()):
            if earlier.identity == identity:
                column = next((c for c in columns if c.column_id == earlier.column_id), None)
            else:
                column = named(columns, earlier.name)
            if column and column not in found:
                found.append(column)
                if column.name != earlier.name and setting == "exclude_columns":
                    note = f"was {earlier.name}; it stays excluded"
                    self.events.append(
                        SchemaEvent("renamed", column.name, None, None, "exclude", note)
                    )
        if setting in self._required and not found and slot not in self._remembered:
            near = nearest(name, (column.name for column in columns))
            advice = f"Did you mean {near[0]}?" if near else "Take it out of the settings."
            raise SchemaMoved(f"{setting} names {name}, which is no column of the table. {advice}")
        if found or slot in self._remembered:
            self.found[slot] = tuple(NamedColumn(identity, c.column_id, c.name) for c in found)
        return found

    def each(self, names: Iterable[str], setting: str) -> list[SourceColumn]:
        found = (self.all(name, setting) for name in names)
        return [columns[0] for columns in found if columns]


def select(definition: Definition, settings: TableSettings, remembered: NamedColumns) -> Selection:
    names = _Names(definition, remembered, settings.own)
    excluded = {c for name in settings.exclude_columns for c in names.all(name, "exclude_columns")}
    wanted = {c for name in settings.columns for c in names.all(name, "columns")}
    columns = tuple(
        column
        for column in definition.columns
        if column not in excluded and (settings.all_columns or column in wanted)
    )
    _check(columns)

    def needed(listed: Sequence[str], setting: str) -> list[SourceColumn]:
        found = names.each(listed, setting)
        if len(found) < len(listed) or not set(found) <= set(columns):
            raise SchemaMoved(
                f"{setting} ({', '.join(listed)}) names a column that is dropped or not selected. "
                "Correct the setting."
            )
        return found

    key = needed(settings.primary_key, "primary_key") or _own_key(definition, columns)
    key_ids = {column.column_id for column in key}
    indexes = filter(None, (definition.primary_key, *definition.unique_indexes))
    watermark = None
    if settings.watermark_column and settings.read == "watermark":
        watermark = needed([settings.watermark_column], "watermark_column")[0]
    overrides = {
        column.name: type_
        for name, type_ in settings.type_overrides.items()
        for column in names.each([name], "type_overrides")
    }
    partitions = names.each(settings.partition_by, "partition_by")
    documents = names.each(settings.json_columns, "json_columns")
    return Selection(
        columns=columns,
        key=tuple(key),
        # A computed column has no mask of its own, but shows those of the columns that it uses.
        masked=tuple(
            column.name
            for column in definition.columns
            if column.is_masked and (column in columns or any(c.is_computed for c in columns))
        ),
        is_key_indexed=any(set(index) <= key_ids for index in indexes),
        overrides=overrides,
        partition_by=tuple(column.name for column in partitions if column in columns),
        json_columns=tuple(column for column in documents if column in columns),
        watermark=watermark,
        names=names.found,
        events=tuple(names.events),
    )


def _own_key(definition: Definition, columns: tuple[SourceColumn, ...]) -> list[SourceColumn]:
    selected = {column.column_id: column for column in columns}
    for index in filter(None, (definition.primary_key, *definition.unique_indexes)):
        if set(index) <= selected.keys():
            return [selected[column_id] for column_id in index]
    left_out = set(definition.primary_key) - selected.keys()
    if missing := [column.name for column in definition.columns if column.column_id in left_out]:
        raise SchemaMoved(
            f"The key column {', '.join(missing)} is not selected, so rows cannot be told apart. "
            "Select it, or name other columns as primary_key."
        )
    return []


def _check(columns: tuple[SourceColumn, ...]) -> None:
    if not columns:
        raise SchemaMoved("No column is selected. Check columns and exclude_columns.")
    seen: set[str] = set()
    for column in columns:
        if column.is_encrypted:
            problem = "is Always Encrypted, and would arrive as ciphertext"
        elif column.name.lower().startswith(OWN_PREFIX):
            problem = f"starts with {OWN_PREFIX}, which lakedrift keeps for its own columns"
        elif column.name.lower() in seen:
            problem = "differs from another only by case, which the lake cannot hold"
        else:
            seen.add(column.name.lower())
            continue
        raise SchemaMoved(f"The column {column.name} {problem}. List it in exclude_columns.")
