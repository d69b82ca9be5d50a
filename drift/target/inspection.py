"""A look at a target that starts no JVM."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from drift.config.locations import is_path, local_folder, normalised
from drift.config.settings import Output
from drift.errors import DriftError, first_line
from drift.schema.columns import Field
from drift.schema.types import spelled
from drift.target.access import needing_psycopg
from drift.target.findings import Inspection, SchemaVersion, missing
from drift.target.iceberg.folder import metadata_files

if TYPE_CHECKING:
    from pyiceberg.table import Table

# Columns by whatever follows them through a rename.
_Columns = Mapping[object, Field]
_ICEBERG_SPELLINGS = {"long": "bigint", "timestamp": "timestamp_ntz", "timestamptz": "timestamp"}


def inspect_target(output: Output, name: str, *, rows: int) -> Inspection:
    """A table's columns, how they came about, and up to `rows` of its rows."""
    if output.format == "postgres":
        with needing_psycopg():
            from drift.target.postgres.inspection import inspect_postgres
        return inspect_postgres(output, name, rows)
    try:
        inspect = {"delta": _inspect_delta, "iceberg": _inspect_iceberg}[output.format]
        return inspect(normalised(name), rows)
    except DriftError:
        raise
    except Exception as error:
        raise DriftError(f"{name} cannot be read without Spark: {first_line(error)}") from error


def _inspect_delta(name: str, count: int) -> Inspection:
    from pyarrow.fs import FileSystem

    from drift.target.delta.log import SPELLINGS, FileLog

    if not is_path(name):
        raise DriftError(
            f"{name} is a Delta table in a Spark catalog, which only Spark can open. "
            f"In Spark SQL, use DESCRIBE TABLE {name} and DESCRIBE HISTORY {name}."
        )
    if folder := local_folder(name):
        log = FileLog(str(folder))
    else:
        files, path = FileSystem.from_uri(re.sub(r"^s3[an]:", "s3:", name).replace(" ", "%20"))
        log = FileLog(path, files)
    if (state := log.state()) is None:
        raise missing(name)

    def identified(columns: Iterable[Mapping[str, Any]]) -> _Columns:
        # When column mapping is switched on, each column's physical name is its name.
        return {
            column["metadata"].get("delta.columnMapping.physicalName", column["name"]): Field(
                column["name"], spelled(column["type"], SPELLINGS)
            )
            for column in columns
        }

    def read() -> Any:
        from deltalake import DeltaTable, QueryBuilder

        if any(feature.startswith("typeWidening") for feature in state.features):
            raise DriftError("only Spark reads a table with type widening.")
        query = QueryBuilder().register("target", DeltaTable(folder or name))
        # Not through pyarrow: an old one, as clusters have, lacks the type of these strings.
        return query.execute(f"SELECT * FROM target LIMIT {count}").read_all()

    history = _history((v, millis, identified(columns)) for v, millis, columns in log.schemas())
    rows, notes = _sample(read, count)
    return Inspection(name, "delta", state.fields, state.properties, history, rows, notes)


def _inspect_iceberg(name: str, count: int) -> Inspection:
    try:
        table = _open_iceberg(name)
    except ImportError as error:
        raise DriftError(
            f"Inspecting {name} needs pyiceberg: pip install 'lakedrift[iceberg]'. ({error})"
        ) from error

    def identified(schema_id: int) -> _Columns:
        fields = json.loads(table.schemas()[schema_id].model_dump_json())["fields"]
        return {f["id"]: Field(f["name"], spelled(f["type"], _ICEBERG_SPELLINGS)) for f in fields}

    # A restore returns to an earlier schema, so the snapshots give the order. Schemas whose
    # snapshots have expired come first, and one that has none yet comes last.
    dated = [
        (snapshot.schema_id, snapshot.timestamp_ms)
        for snapshot in sorted(table.snapshots(), key=lambda snapshot: snapshot.timestamp_ms)
        if snapshot.schema_id is not None
    ]
    current = table.schema().schema_id
    first = dated[0][0] if dated else current
    steps = [(id_, None) for id_ in sorted(table.schemas()) if id_ < first]
    history = _history(
        (id_, millis, identified(id_)) for id_, millis in (*steps, *dated, (current, None))
    )
    rows, notes = _sample(lambda: table.scan(limit=count).to_arrow(), count)
    fields = tuple(identified(current).values())
    return Inspection(name, "iceberg", fields, table.properties, history, rows, notes)


def _sample(read: Callable[[], Any], count: int) -> tuple[tuple[Any, ...], tuple[str, ...]]:
    """The rows of the Arrow table that `read` gives, or a note on why there are none."""
    try:
        if count <= 0:
            return (), ()
        table = read()
        rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
        return tuple(dict(zip(table.column_names, row, strict=True)) for row in rows), ()
    except Exception as error:
        return (), (f"No rows are shown: {first_line(error)}",)


def _open_iceberg(name: str) -> "Table":
    from pyiceberg.catalog import load_catalog
    from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
    from pyiceberg.table import StaticTable
    from pyiceberg.utils.config import Config

    if folder := local_folder(name):
        # Not by the version hint, which a crash may have left behind.
        if not (files := metadata_files(folder)):
            raise missing(name)
        return StaticTable.from_metadata(str(files[max(files)]))
    if is_path(name):
        return StaticTable.from_metadata(name)
    catalog, _, identifier = name.partition(".")
    if not (settings := Config().get_catalog_config(catalog)):
        raise DriftError(
            f"pyiceberg does not know the catalog {catalog}, and Spark's settings do not reach "
            f"it. Describe the catalog under that name in ~/.pyiceberg.yaml, or in "
            f"PYICEBERG_CATALOG__{catalog.upper()}__URI and the like."
        )
    properties: dict[str, Any] = dict(settings)
    try:
        return load_catalog(catalog, **properties).load_table(identifier)
    except (NoSuchTableError, NoSuchNamespaceError) as error:
        raise missing(name) from error


def _history(schemas: Iterable[tuple[int, int | None, _Columns]]) -> tuple[SchemaVersion, ...]:
    history: list[SchemaVersion] = []
    before: _Columns | None = None
    for version, millis, columns in schemas:
        if before is None:
            opening = "created with" if version == 0 else "had"
            changes = [f"{opening} {len(columns)} column{'s' * (len(columns) != 1)}"]
        else:
            changes = list(_changes(before, columns))
        if changes:
            time = None if millis is None else datetime.fromtimestamp(millis / 1000, UTC)
            history.append(SchemaVersion(version, time, tuple(changes)))
        before = columns
    return tuple(history)


def _changes(before: _Columns, after: _Columns) -> Iterator[str]:
    # A rewrite may give a column a new identity under its old name.
    unmatched = {field.name: field for key, field in before.items() if key not in after}
    for key, new in after.items():
        old = before.get(key) or unmatched.pop(new.name, None)
        if old is None:
            yield f"added {new.name} {new.type}"
            continue
        if old.name != new.name:
            yield f"renamed {old.name} to {new.name}"
        if old.type != new.type:
            yield f"retyped {new.name} from {old.type} to {new.type}"
    for name in unmatched:
        yield f"dropped {name}"
