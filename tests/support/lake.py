"""Reads tables by path with `deltalake` and pyiceberg, so that Spark never checks its own work."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from tests.support.postgres import running, sql_name

_SPELLINGS = {
    "delta": {"byte": "tinyint", "short": "smallint", "integer": "int", "long": "bigint"},
    "iceberg": {"long": "bigint", "timestamp": "timestamp_ntz", "timestamptz": "timestamp"},
}


def iceberg_table(name):
    from pyiceberg.table import StaticTable

    return StaticTable.from_metadata(str(name))


def read_rows(format, name) -> list[dict]:
    """In no particular order. `deltalake` cannot read a table with type widening."""
    if format == "postgres":
        return running[0].rows(name)
    if format == "iceberg":
        return iceberg_table(name).scan().to_arrow().to_pylist()
    reader = QueryBuilder().register("t", DeltaTable(name)).execute("SELECT * FROM t")
    return pa.table(reader.read_all()).to_pylist()


def read_types(format, name) -> dict[str, str]:
    """In the table's order, spelled as Spark spells them."""
    if format == "postgres":
        return running[0].types(name)
    if format == "iceberg":
        types = {field.name: str(field.field_type) for field in iceberg_table(name).schema().fields}
    else:
        metadata = [action["metaData"] for action in _delta_actions(name) if "metaData" in action]
        fields = json.loads(metadata[-1]["schemaString"])["fields"]
        types = {field["name"]: str(field["type"]) for field in fields}
    return {
        column: _SPELLINGS[format].get(type_, type_.replace(" ", ""))
        for column, type_ in types.items()
    }


def version(format, name) -> int:
    """A number that changes with every commit, of rows or of metadata."""
    if format == "postgres":
        return running[0].version(name)
    if format == "iceberg":
        return int(Path(name, "metadata", "version-hint.text").read_text())
    return int(_delta_commits(name)[-1].stem)


def newest_version(format, name) -> int | None:
    """Also after a kill, which can leave Iceberg's hint behind. None if there is no table."""
    if format == "postgres":
        return running[0].version(name)
    if format == "iceberg":
        files = Path(name, "metadata").glob("v*.metadata.json")
        return max((int(file.name[1:].split(".")[0]) for file in files), default=None)
    return max((int(file.stem) for file in _delta_commits(name)), default=None)


def read_newest_rows(format, name) -> list[dict]:
    if (number := newest_version(format, name)) is None:
        return []
    file = Path(name, "metadata", f"v{number}.metadata.json")
    return read_rows(format, file if format == "iceberg" else name)


def data_files(format, name) -> set[str]:
    """The files that hold the current rows. In PostgreSQL, each row counts as one."""
    if format == "postgres":
        return running[0].row_versions(name)
    if format == "iceberg":
        return {task.file.file_path for task in iceberg_table(name).scan().plan_files()}
    files = {}
    for action in _delta_actions(name):
        for kind in action.keys() & {"add", "remove"}:
            vector = json.dumps(action[kind].get("deletionVector"), sort_keys=True)
            files[action[kind]["path"], vector] = kind
    return {path for (path, _), kind in files.items() if kind == "add"}


def remove(format, name):
    if format == "postgres":
        running[0].sql(f"DROP TABLE {sql_name(name)}")
    else:
        shutil.rmtree(name)


def places(format, folder, state=None) -> dict:
    """The output and state sections. In PostgreSQL, the folder stands for a schema of its own."""
    if format != "postgres":
        return {
            "output": {"format": format, "path": str(folder)},
            "state": state and {"path": str(state)},
        }
    output = running[0].output(f"s{hashlib.sha256(str(folder).encode()).hexdigest()[:10]}")
    return {"output": output, "state": {"path": str(state or Path(folder, "_drift"))}}


def run_in_postgres(statement, name):
    """Spark's SQL for `{t}`, as far as the tests use it."""
    statement = re.sub(r"ADD COLUMNS \((.*)\)", r"ADD \1", statement).replace(" string", " text")
    running[0].sql(f"CREATE SCHEMA IF NOT EXISTS {sql_name(name.partition('.')[0])}")
    running[0].sql(statement.replace("`", '"').replace("{t}", sql_name(name)))


def _delta_commits(name):
    return sorted(Path(name, "_delta_log").glob("[0-9]" * 20 + ".json"))


def _delta_actions(name):
    """From the log itself, which also serves tables that `deltalake` refuses."""
    return [
        json.loads(line) for file in _delta_commits(name) for line in file.read_bytes().splitlines()
    ]
