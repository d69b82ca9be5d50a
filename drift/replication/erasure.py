"""Finding all that the lake has of one key: in the target, its children and its quarantine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.errors import TableError
from drift.modes.base import WriteMode
from drift.replication.places import require_role
from drift.replication.table import Table
from drift.rows.casts import align_keys, convert
from drift.rows.discards import entries_with_keys
from drift.rows.keys import Key, rows_with_keys
from drift.schema.columns import Shape, named
from drift.schema.plan import Cast
from drift.spark.sql import literal, quote
from drift.spark.stage import stage
from drift.target.locate import quarantine_name


@dataclass(frozen=True)
class Remains:
    name: str
    count: int
    erase: Callable[[], None]


def key_row(table: Table, shape: Shape, given: Mapping[str, str]) -> DataFrame:
    """The key in the source's types. No message has a value of it."""
    values = {name.lower(): value for name, value in given.items()}
    if values.keys() != {name.lower() for name in shape.key}:
        wanted = " ".join(f"--key {name}=..." for name in shape.key)
        raise TableError(
            f"Give each column of the key, and no other: {wanted}", Code.REQUEST_REFUSED
        )
    typed, tests = [], []
    for column in shape.key_columns:
        value = values[column.name.lower()]
        is_guid = column.declared and column.declared.name == "uniqueidentifier"
        text = literal(value.strip("{} ").upper() if is_guid else value)
        cast = convert(text, source="string", target=column.type, lenient=True)
        typed.append(f"{cast.value} AS {quote(column.name)}")
        tests.append(f"{cast.exact} AND {cast.value} IS NOT NULL")
    one = table.run.spark.range(1)
    for column, is_valid in zip(
        shape.key_columns, one.selectExpr(*tests).collect()[0], strict=True
    ):
        if not is_valid:
            raise TableError(
                f"The value for {column.name} is no {column.type}.", Code.REQUEST_REFUSED
            )
    return one.selectExpr(*typed)


def find_remains(root: Table, shape: Shape, keys: DataFrame) -> list[Remains]:
    """The table itself comes last, so that a second try after a kill finds all that is left."""
    children = [root.child(name) for name, state in root.state.children.items() if state.revision]
    found = [_in_quarantine(root, shape, keys)]
    found += [_in_table(table, shape, keys) for table in (*children, root)]
    return [each for each in found if each]


def _in_table(table: Table, shape: Shape, keys: DataFrame) -> Remains | None:
    if not (found := table.open()):
        return None
    # A child that has left the source has the key under the names that it had then.
    own = table.state.shape.key_columns[: len(shape.key)] if table.state.shape else ()
    fields = [field for column in own if (field := named(found.fields, column.name))]
    if len(fields) < len(shape.key):
        raise TableError(
            f"{table.target.name} lacks the key's columns. Run sync first.", Code.SYNC_FIRST
        )
    keys = keys.toDF(*(column.name for column in own))
    pairs = zip(own, shape.key_columns, fields, strict=True)
    keys = align_keys(keys, [Cast(a.name, b.type, c.type, lenient=True) for a, b, c in pairs])
    key = Key.of(own, found.fields)
    count = rows_with_keys(table.read(), keys, key, size=1).count()
    erasure = WriteMode.erasure(keys, key) if count else None
    return Remains(table.target.name, count, partial(table.executor.erase, erasure))


def _in_quarantine(root: Table, shape: Shape, keys: DataFrame) -> Remains | None:
    target = root.executor.side_table(quarantine_name(root.state))
    if not (root.state.batches and (found := target.describe())):
        return None
    require_role(found, target.name, "quarantine table")
    entries = entries_with_keys(target.read(), keys, shape)
    ids, _ = stage(entries.select("entry_id").distinct())
    count = entries.count()
    erasure = WriteMode.erasure(ids, Key(("entry_id",), (None,))) if count else None
    return Remains(target.name, count, partial(root.executor.erase_quarantined, erasure))
