"""Where the control table's rows are kept: `deltalake` for a local path, Spark for the rest."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from drift.engine.catalogs import create_namespace, delta_name, table_exists
from drift.engine.sql import as_view

if TYPE_CHECKING:
    from deltalake import DeltaTable
    from pyspark.sql import SparkSession

Row = dict[str, Any]

FORMAT_VERSION = 1
COLUMNS = {
    "format_version": "int",
    "sequence": "bigint",
    "recorded_at": "timestamp",
    "run_id": "string",
    "record": "string",
    "source_table": "string",
    "kind": "string",
    "column_name": "string",
    "source_type": "string",
    "target_type": "string",
    "action": "string",
    "status": "string",
    "rows_read": "bigint",
    "rows_written": "bigint",
    "rows_deleted": "bigint",
    "seconds": "double",
    "message": "string",
    "detail": "string",
}


class Store:
    """By itself it keeps nothing, which serves work that goes on without a control table."""

    def query(self, select: Callable[[str], str]) -> list[Row]:
        """Run the SQL that `select` writes for the table's name; no rows if there is no table."""
        return []

    def append(self, rows: Sequence[Mapping[str, Any]]) -> None: ...

    def count_files(self) -> int:
        return 0

    def compact(self, *, delete_where: str, keep_hours: int) -> None: ...


class LocalStore(Store):
    def __init__(self, path: Path) -> None:
        self.path = path

    def _open(self) -> "DeltaTable | None":
        from deltalake import DeltaTable

        return DeltaTable(self.path) if any((self.path / "_delta_log").glob("*.json")) else None

    def query(self, select: Callable[[str], str]) -> list[Row]:
        from deltalake import QueryBuilder

        if not (ledger := self._open()):
            return []
        reader = QueryBuilder().register("ledger", ledger).execute(select("ledger"))
        # Not through pyarrow, which imports pandas and so doubles the time of `status`.
        table = reader.read_all()
        names, columns = table.column_names, (column.to_pylist() for column in table.columns)
        return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]

    def append(self, rows: Sequence[Mapping[str, Any]]) -> None:
        import pyarrow as pa
        from deltalake import write_deltalake

        types = {
            "int": pa.int32(),
            "bigint": pa.int64(),
            "double": pa.float64(),
            "string": pa.string(),
            "timestamp": pa.timestamp("us", tz="UTC"),
        }
        schema = pa.schema([(name, types[type_]) for name, type_ in COLUMNS.items()])
        write_deltalake(self.path, pa.Table.from_pylist(rows, schema), mode="append")

    def count_files(self) -> int:
        return len(table.file_uris()) if (table := self._open()) else 0

    def compact(self, *, delete_where: str, keep_hours: int) -> None:
        if table := self._open():
            table.optimize.compact()
            table.delete(delete_where)
            table.create_checkpoint()
            table.vacuum(keep_hours, dry_run=False, enforce_retention_duration=False)


class SparkStore(Store):
    def __init__(self, spark: "SparkSession", *, path: str | None, table: str | None) -> None:
        self._spark, self._path, self._place = spark, path, path or table or ""
        self._name, self._is_there = delta_name(self._place), False

    def _exists(self) -> bool:
        self._is_there = self._is_there or table_exists(self._spark, self._name)
        return self._is_there

    def query(self, select: Callable[[str], str]) -> list[Row]:
        if not self._exists():
            return []
        return [row.asDict() for row in self._spark.sql(select(self._name)).collect()]

    def append(self, rows: Sequence[Mapping[str, Any]]) -> None:
        schema = ", ".join(f"{name} {type_}" for name, type_ in COLUMNS.items())
        values = [tuple(row.get(name) for name in COLUMNS) for row in rows]
        with as_view(self._spark.createDataFrame(values, schema).coalesce(1)) as view:
            if self._exists() or not self._create(view):
                self._spark.sql(f"INSERT INTO {self._name} SELECT * FROM {view}")

    def _create(self, view: str) -> bool:
        """False if a rival run was first."""
        create_namespace(self._spark, self._place)
        try:
            if self._path:
                # A killed first attempt leaves files and no commit, which a plain CREATE refuses.
                self._spark.table(view).write.format("delta").mode("append").save(self._path)
            else:
                self._spark.sql(f"CREATE TABLE {self._name} USING delta AS SELECT * FROM {view}")
        except Exception:
            if not self._exists():
                raise
            return False
        return True

    def count_files(self) -> int:
        if not self._exists():
            return 0
        return int(self._spark.sql(f"DESCRIBE DETAIL {self._name}").collect()[0]["numFiles"])

    def compact(self, *, delete_where: str, keep_hours: int) -> None:
        if self._exists():
            self._spark.sql(f"DELETE FROM {self._name} WHERE {delete_where}")
            self._spark.sql(f"OPTIMIZE {self._name}").collect()
            self._spark.sql(f"VACUUM {self._name} RETAIN {keep_hours} HOURS").collect()
