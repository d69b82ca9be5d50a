"""What an Iceberg table says of itself: from its metadata files, or else as Spark shows it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import Row, SparkSession
from pyspark.sql.types import StructType

from drift.config.locations import is_path
from drift.errors import TableError
from drift.schema.columns import Field, named
from drift.schema.positions import Revision
from drift.spark.catalogs import is_missing_table
from drift.spark.sql import literal
from drift.target.iceberg import displaced, snapshots
from drift.target.iceberg.folder import (
    metadata_files,
    newest_metadata,
    repair_hint,
    require_in_place,
)
from drift.target.iceberg.layout import Layout
from drift.target.iceberg.properties import (
    REDACTED,
    SNAPSHOT,
    SORT_ORDER,
    current_snapshot,
    fetch_metadata,
    unredacted,
)
from drift.target.iceberg.snapshots import NO_SNAPSHOT, Snapshot
from drift.target.partitions import Partition
from drift.target.protocol import SOURCE_PROPERTY, Description
from drift.target.spark_table import detail_named, fields_of, refusal

# Spark does not show a table's UUID, so the tables that we create carry one of their own.
TABLE_ID = "drift.table_id"
# A sort order takes a commit of its own after a replace. Until then it is kept here.
PENDING_ORDER = "drift.owed_order"
_NO_ID = "iceberg"
_PARTITION = "_partition"
# The properties that are read here. A rewrite keeps the others without reading them.
_CONSULTED = ("drift.", "write.", SNAPSHOT, SORT_ORDER, "format-version")


@dataclass(frozen=True)
class State(Description):
    partition_fields: frozenset[str]  # their names, such as `ordered_day`; former ones too


class Metadata:
    def __init__(self, spark: SparkSession, name: str, table: str, folder: Path | None) -> None:
        """`table` is its name in SQL. It has a `folder` if Python can read its files."""
        self._spark, self._name, self._table, self._folder = spark, name, table, folder
        self._described: tuple[State, list[Row]] | None = None
        self._located: tuple[State, str | None] | None = None

    def state(self) -> State | None:
        if self._folder:
            if not metadata_files(self._folder):
                return None
            require_in_place(self._folder)
            repair_hint(self._folder)
        if (shown := self._shown_properties()) is None:
            return None
        properties = self._as_stored(shown)
        version = properties.pop(SNAPSHOT, NO_SNAPSHOT)
        fields, partition_fields = self._columns()
        moved = self.displaced(version, fields, properties)
        revision = Revision(properties.get(TABLE_ID, _NO_ID), version, moved)
        return State(revision, fields, properties, partition_fields)

    def is_at(self, revision: Revision) -> bool:
        """Dropping or renaming a column makes no snapshot, so the columns are compared too."""
        snapshot = revision.version
        if self._folder:
            metadata = newest_metadata(self._folder)
            if revision_in(metadata) != revision:
                return False
            return snapshot == NO_SNAPSHOT or snapshots.keeps_columns(metadata, snapshot)
        if (shown := self._shown_properties()) is None:
            return False
        found = shown.get(TABLE_ID, _NO_ID), shown.get(SNAPSHOT, NO_SNAPSHOT)
        if found != (revision.table_id, snapshot):
            return False
        names = before = self._spark.table(self._table).columns
        if snapshot != NO_SNAPSHOT:
            before = self._spark.sql(select_as_of(self._table, snapshot)).columns
        return {*before} <= {*names} and displaced.by_order(names, shown) == revision.displaced

    def displaced(self, since: str, fields: Sequence[Field], properties: Mapping[str, str]) -> str:
        if self._folder:
            return displaced.by_ids(newest_metadata(self._folder), since)
        return displaced.by_order([field.name for field in fields], properties)

    def snapshots(self, *, newest: int | None = None) -> list[Snapshot]:
        if self._folder and (metadata := newest_metadata(self._folder)):
            return snapshots.listed_in(metadata)
        return snapshots.read(self._spark, self._table, newest=newest)

    def layout(self, now: State) -> Layout:
        for key in (SORT_ORDER, PENDING_ORDER):
            if now.properties.get(key) == REDACTED:
                raise self._hidden(key)
        layout = self._layout(now, sort_order=now.properties.get(SORT_ORDER, ""))
        if not layout.order and (pending := now.properties.get(PENDING_ORDER)):
            return Layout(layout.partitions, Layout.from_json(pending).order)
        return layout

    def partitions(self, now: State) -> list[Partition]:
        terms = self._layout(now, sort_order="").partitions if now.partition_fields else ()
        return [Partition(term.column, term.transform, term.width) for term in terms]

    def location(self, now: State) -> str | None:
        """Each database of a combined target asks this of the same description."""
        if not (self._located and self._located[0] is now):
            details = self._spark.sql(f"DESCRIBE TABLE EXTENDED {self._table}").collect()
            self._located = now, detail_named(details, now.fields, "Location")
        return self._located[1]

    def file_number(self) -> int | None:
        """Of the newest metadata file, where its name has one."""
        if self._folder:
            return max(metadata_files(self._folder), default=None)
        self._refresh()
        found = re.search(r"/v?(\d+)(-[^/]*|\.gz)?\.metadata\.json$", self._newest_file())
        return int(found[1]) if found else None

    def _layout(self, now: State, *, sort_order: str) -> Layout:
        """One statement for each description, however many questions are asked about it.

        The extended form would plan a scan, which a column with a reserved name fails.
        """
        if not (self._described and self._described[0] is now):
            self._described = now, self._spark.sql(f"DESCRIBE TABLE {self._table}").collect()
        return Layout.parse(self._described[1], sort_order, [field.name for field in now.fields])

    def _columns(self) -> tuple[tuple[Field, ...], frozenset[str]]:
        """With the names of the partition fields, which Spark shows in a hidden column."""
        rows = self._spark.table(self._table)
        fields = fields_of(rows)
        if named(fields, _PARTITION):  # The table's own column hides Spark's.
            rows = self._spark.table(f"{self._table}.partitions")
            names = rows.select("partition.*").columns if "partition" in rows.columns else []
            return fields, frozenset(names)
        partition = rows.select(_PARTITION).schema[0].dataType
        return fields, frozenset(partition.names if isinstance(partition, StructType) else ())

    def _refresh(self) -> None:
        """Catalogs cache a table for half a minute unless they are told not to."""
        if not is_path(self._name):
            self._spark.sql(f"REFRESH TABLE {self._table}")

    def _shown_properties(self) -> dict[str, str] | None:
        try:
            self._refresh()
            shown = self._spark.sql(f"SHOW TBLPROPERTIES {self._table}").collect()
        except AnalysisException as error:
            if is_missing_table(error):
                return None
            raise
        return {key: value for key, value in shown}  # noqa: C416

    def _as_stored(self, shown: dict[str, str]) -> dict[str, str]:
        hidden = [key for key, value in shown.items() if value == REDACTED]
        if not any(
            k.startswith(_CONSULTED) and not k.startswith(displaced.SETTING) for k in hidden
        ):
            return shown
        if self._folder:
            metadata = newest_metadata(self._folder)
        else:
            metadata = fetch_metadata(self._spark, self._newest_file())
        if metadata:
            return unredacted(shown, metadata)
        if needed := [key for key in hidden if key in (SNAPSHOT, TABLE_ID)]:
            raise self._hidden(needed[0])
        # The writer's id still tells whose table it is.
        return {k: v for k, v in shown.items() if k not in {SOURCE_PROPERTY} & set(hidden)}

    def _newest_file(self) -> str:
        files = self._spark.sql(f"SELECT file FROM {self._table}.metadata_log_entries").collect()
        return str(files[-1][0])

    def _hidden(self, key: str) -> TableError:
        return refusal(
            self._name,
            f"Spark redacts its property {key}, and cannot read the table's metadata file",
            "Give Spark's Hadoop file system access to the table's location, or narrow "
            "spark.redaction.regex and spark.sql.redaction.options.regex.",
        )


def revision_in(metadata: Mapping[str, Any] | None) -> Revision | None:
    if metadata is None:
        return None
    table_id = metadata.get("properties", {}).get(TABLE_ID, _NO_ID)
    version = current_snapshot(metadata)
    return Revision(table_id, version, displaced.by_ids(metadata, version))


def select_as_of(table: str, version: str) -> str:
    return f"SELECT * FROM {table} VERSION AS OF {literal(version)}"
