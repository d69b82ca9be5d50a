"""The quarantine's copies of values that the guard now forbids."""

import json
from dataclasses import dataclass, replace
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from drift.replication.leftovers import Verdict, verdict_on
from drift.replication.side_tables import own_quarantine
from drift.replication.table import Table
from drift.rows.casts import JSON_OPTIONS, as_json
from drift.rows.hashes import is_hash, own_hash, with_hashes
from drift.rows.nested import has_key
from drift.schema.columns import OP, Column, named
from drift.schema.types import is_plain
from drift.source.exclusions import Review
from drift.spark.sql import literal, quote
from drift.spark.stage import stage


@dataclass(frozen=True)
class Entries:
    rows: DataFrame  # as they are to be
    verdicts: dict[str, Verdict]  # by the column of the rows that they keep


def guarded_entries(table: Table, review: Review) -> Entries | None:
    """An entry keeps its row as JSON, with the columns that the table had at the time."""
    if not (target := own_quarantine(table)):
        return None
    entries, parts, verdicts = target.read(), [], dict[str, Verdict]()
    for (text,) in sorted(entries.select("original_schema").distinct().collect()):
        schema = StructType.fromJson(json.loads(text))
        row = F.from_json("original_row", schema, JSON_OPTIONS | {"mode": "FAILFAST"})
        rows = entries.where(F.col("original_schema") == text).select(
            "*", *(row[field.name].alias(f"c{i}") for i, field in enumerate(schema))
        )
        found = {
            field.name: verdict
            for i, field in enumerate(schema)
            if (verdict := _verdict(table, review, field, rows, f"c{i}"))
        }
        if found:
            parts.append(_without_values(table, rows, schema, found).select(*entries.columns))
            verdicts |= found
    if not parts:
        return None
    rows = reduce(lambda left, right: left.union(right), parts)
    # Staged, since a merge cannot take its rows from the table that it writes.
    return Entries(stage(rows.selectExpr("*", f"'update' AS {OP}"))[0], verdicts)


def _verdict(
    table: Table, review: Review, field: StructField, rows: DataFrame, value: str
) -> Verdict | None:
    verdict, is_flat = verdict_on(field.name, table.state, review), _is_flat(field)
    is_document = not is_flat or field.name.lower() in map(str.lower, table.settings.json_columns)
    if verdict.treatment == "hash" and is_flat:
        return None if rows.where(f"NOT {is_hash(value)}").isEmpty() else verdict
    if not verdict.treatment:
        steps = review.guard.last_steps(field.name).values() if is_document else ()
        if not steps or rows.where(has_key(value if is_flat else as_json(value), steps)).isEmpty():
            return None
    return replace(verdict, treatment="exclude")


def _is_flat(field: StructField) -> bool:
    return is_plain(field.dataType.simpleString())


def _without_values(
    table: Table, rows: DataFrame, schema: StructType, verdicts: dict[str, Verdict]
) -> DataFrame:
    known = table.state.shape.columns if table.state.shape else ()
    kept, hashed = dict[str, StructField](), list[Column]()
    for number, field in enumerate(schema):
        if field.name not in verdicts:
            kept[f"c{number}"] = field
        elif verdicts[field.name].treatment == "hash":
            kept[f"c{number}"] = StructField(field.name, StringType())
            column = named(known, field.name) or Column(field.name, "string")
            hashed.append(replace(column, name=f"c{number}", hashed="now"))
    instead = {column.name: own_hash(column.name) for column in hashed}
    rows = with_hashes(rows, hashed, table.settings.hash_key, instead)
    place = "lower(concat(IF(child_table = '', column_name, child_table), '__'))"
    is_guarded = (f"startswith({place}, {literal(f'{name.lower()}__')})" for name in verdicts)
    members = ", ".join(f"{alias} AS {quote(field.name)}" for alias, field in kept.items())
    values = {
        "value": f"IF({' OR '.join(is_guarded)}, NULL, value)",
        "original_row": as_json(f"struct({members})"),
        "original_schema": literal(StructType(list(kept.values())).json()),
    }
    return rows.withColumns({name: F.expr(sql) for name, sql in values.items()})
