"""A target's rows as they will be after a plan's changes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.rows.casts import convert
from drift.rows.hashes import without_exponent, without_last_zeros
from drift.rows.keys import Key
from drift.schema.changes import trace
from drift.schema.columns import Field, named
from drift.schema.plan import Plan
from drift.schema.spellings import JSON
from drift.schema.types import FLOATS, decimal_parts
from drift.spark.sql import quote


@dataclass(frozen=True)
class Reshaped:
    rows: DataFrame
    losses: Mapping[str, str]  # retyped column -> the flag that is set where its value is lost

    def count_losses(self) -> dict[str, int]:
        if not self.losses:
            return {}
        flags = (f"count_if({flag})" for flag in self.losses.values())
        counts = self.rows.selectExpr(*flags).collect()[0]
        return {name: n for name, n in zip(self.losses, counts, strict=True) if n}

    def table(self, *, dropping_lost: Collection[str] = ()) -> DataFrame:
        """The rows; without those that lose their value in a column of `dropping_lost`."""
        rows = self.rows
        for name in dropping_lost:
            if name in self.losses:
                rows = rows.where(f"NOT {self.losses[name]}")
        return rows.drop(*self.losses.values()) if self.losses else rows

    def overlaid(self, source: DataFrame, key: Key) -> "Reshaped":
        """Take the retyped columns from the source's rows, wherever it still has the row."""
        taken = [name for name in self.losses if name in source.columns and name not in key.names]
        if not taken:
            return self
        source = source.selectExpr(*map(quote, (*key.names, *taken)), "true AS _drift_found")
        joined = self.rows.alias("t").join(source.alias("s"), F.expr(key.matches("t", "s")), "left")
        values = {name: f"t.{quote(name)}" for name in self.rows.columns}
        spelling = {name.lower(): name for name in values}
        for name in taken:
            stored, flag = spelling[name.lower()], self.losses[name]
            values[stored] = f"IF(s._drift_found, s.{quote(name)}, {values[stored]})"
            values[flag] = f"t.{flag} AND s._drift_found IS NULL"
        rows = joined.selectExpr(*(f"{value} AS {quote(name)}" for name, value in values.items()))
        return Reshaped(rows, self.losses)


def reshape(stored: DataFrame, plan: Plan, *, longest: Mapping[str, int]) -> Reshaped:
    """`longest` gives the room that the source has for a column that became text."""
    if not plan.changes:
        return Reshaped(stored, {})
    retyped = {change.column.lower(): change for change in plan.retypes}
    values, flags = [], []
    losses: dict[str, str] = {}
    for field, origin in trace(plan.basis, plan.changes).items():
        if origin is None:
            values.append(f"CAST(NULL AS {field.type}) AS {quote(field.name)}")
            continue
        conversion = convert(quote(origin.name), source=origin.type, target=field.type)
        value, exact = conversion.value, conversion.exact
        if change := retyped.get(field.name.lower()):
            name = change.column
            if change.spelt_like == JSON:
                value = _as_in_json(quote(origin.name), origin.type)
            elif change.spelt_like:
                own = convert(quote(origin.name), source=origin.type, target=change.spelt_like)
                text = convert(own.value, source=change.spelt_like, target=field.type).value
                value = f"IF({own.exact}, {text}, {value})"
            for variant in plan.folds.get(name, ()):
                other = convert(quote(variant.name), source=variant.type, target=field.type)
                value, exact = f"coalesce({value}, {other.value})", f"{exact} AND {other.exact}"
            if field.type == "string" and name in longest:
                exact += f" AND coalesce(length({value}), 0) <= {longest[name]}"
            losses[name] = f"_drift_lost_{len(losses)}"
            flags.append(f"NOT ({exact}) AS {losses[name]}")
        values.append(f"{value} AS {quote(field.name)}")
    return Reshaped(stored.selectExpr(*values, *flags), losses)


def _as_in_json(value: str, type_: str) -> str:
    text = f"try_cast({value} AS string)"
    if type_ in FLOATS:
        return without_exponent(value, text)
    return without_last_zeros(text) if decimal_parts(type_) else text


def as_fields(rows: DataFrame, fields: Sequence[Field]) -> DataFrame:
    present = [Field(name, type_) for name, type_ in rows.dtypes]
    values = []
    for field in fields:
        value = quote(field.name) if named(present, field.name) else f"CAST(NULL AS {field.type})"
        values.append(f"{value} AS {quote(field.name)}")
    return rows.selectExpr(*values)


def with_comments(rows: DataFrame, comments: Mapping[str, str] | None) -> DataFrame:
    noted = {
        name: F.col(quote(name)).alias(name, metadata={"comment": comments[name]})
        for name in rows.columns
        if comments and name in comments
    }
    return rows.select(*(noted.get(name, quote(name)) for name in rows.columns)) if noted else rows
