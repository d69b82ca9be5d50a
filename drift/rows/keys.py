"""Keys, compared as SQL Server compares them. Spark alone would compare bytes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.rows.key_forms import fold_text, fold_value, has_plain_alphabet
from drift.schema.columns import DATABASE, POSITION, Column, Field, named
from drift.schema.types import family, is_exact_number
from drift.spark.extract import without_deletes
from drift.spark.sql import literal, quote

_BROADCAST_KEYS = 200_000


@dataclass(frozen=True)
class Key:
    names: tuple[str, ...]
    collations: tuple[str | None, ...]  # None where values are not compared as text
    # By name, the column's type in SQL Server and in the rows.
    types: Mapping[str, tuple[str, str]] = field(default_factory=dict, compare=False)
    has_nulls: bool = field(default=True, compare=False)  # on both sides of a match, possibly

    @staticmethod
    def of(columns: Sequence[Column], fields: Sequence[Field] = ()) -> "Key":
        """The key of these columns, once they have the types of `fields`."""
        collations, types = {}, {}
        for column in columns:
            if (declared := column.declared) and not column.hashed:
                stored = (named(fields, column.name) or column).type
                types[column.name] = declared.name, stored
                if declared.is_text and stored == "string":
                    collations[column.name] = declared.collation or ""
        names = tuple(column.name for column in columns)
        return Key(names, tuple(map(collations.get, names)), types)

    @property
    def unfolded(self) -> list[str]:
        """The columns in which the source ignores accents, and we cannot."""
        return [
            name
            for name, collation in zip(self.names, self.collations, strict=True)
            for flags in [(collation or "").upper().split("_")]
            if "AI" in flags and not has_plain_alphabet(flags)
        ]

    @property
    def is_filled(self) -> str:
        """A condition. Rows that were stored before a column of the key came do not meet it."""
        return "(" + " AND ".join(f"{quote(name)} IS NOT NULL" for name in self.names) + ")"

    def within(self, names: Collection[str]) -> "Key":
        """The part of the key that has these names, such as a parent's in its child."""
        kept = [pair for pair in zip(self.names, self.collations, strict=True) if pair[0] in names]
        names, collations = tuple(name for name, _ in kept), tuple(each for _, each in kept)
        return replace(self, names=names, collations=collations)

    def with_database(self) -> "Key":
        """The key of a combined target."""
        return replace(self, names=(DATABASE, *self.names), collations=(None, *self.collations))

    def parts(self, alias: str | None = None) -> list[str]:
        prefix = f"{alias}." if alias else ""
        return [self.folded(name, prefix + quote(name)) for name in self.names]

    def folded(self, name: str, value: str) -> str:
        """A value of the column, in a form that is the same for all that are equal to it."""
        declared, stored = self.types.get(name, ("", ""))
        if (collation := self.collations[self.names.index(name)]) is None:
            return fold_value(value, declared=declared, stored=stored)
        return fold_text(value, collation, is_unicode=declared not in ("char", "varchar"))

    def matches(self, left: str, right: str) -> str:
        pairs = zip(self.parts(left), self.parts(right), strict=True)
        equals = "<=>" if self.has_nulls else "="
        return " AND ".join(f"{one} {equals} {other}" for one, other in pairs)


@dataclass(frozen=True)
class KeyRange:
    """The lowest and the highest value of a key's first column, by which a scan can skip files."""

    column: str
    type: str
    low: str
    high: str

    def holds(self, alias: str) -> str:
        value = f"{alias}.{quote(self.column)}"
        low, high = (f"CAST({literal(end)} AS {self.type})" for end in (self.low, self.high))
        return f"({value} BETWEEN {low} AND {high} OR {value} IS NULL)"


@dataclass(frozen=True)
class Match:
    """Which stored rows the rows of a merge are paired with."""

    key: Key
    range: KeyRange | None = None  # that has every row of the merge
    tenants: tuple[str, ...] = ()  # in a combined target, the databases that the rows come from

    @property
    def whole_key(self) -> Key:
        return self.key.with_database() if self.tenants else self.key

    def renamed(self, rename: Callable[[str], str]) -> "Match":
        types = {rename(name): pair for name, pair in self.key.types.items()}
        key = replace(self.key, names=tuple(map(rename, self.key.names)), types=types)
        range_ = self.range and replace(self.range, column=rename(self.range.column))
        return Match(key, range_, self.tenants)

    def sql(self, stored: str, incoming: str) -> str:
        """The condition, for two aliases."""
        parts = [self.key.matches(stored, incoming)] if self.key.names else []
        if self.tenants:
            own = f"{stored}.{DATABASE}"
            parts = [f"{own} = {incoming}.{DATABASE}", among(own, self.tenants), *parts]
        if self.range:
            parts += map(self.range.holds, (stored, incoming))
        return " AND ".join(parts)


def among(column: str, databases: Sequence[str]) -> str:
    """The list lets the format pass over the other databases' files."""
    return f"{column} IN ({', '.join(map(literal, databases))})"


def narrowest_match(rows: DataFrame, key: Key) -> Match:
    """How a large table finds these rows' keys soonest.

    Its key knows if none of them has a NULL, which halves the time of a join.
    """
    known = key.within(rows.columns)
    if not known.names:
        return Match(key)
    name, type_ = quote(known.names[0]), dict(rows.dtypes)[known.names[0]]
    is_ordered = is_exact_number(type_) or family(type_) == "wall clock"
    ends = (
        f"try_cast({end}({name}) AS string)" if is_ordered else "NULL" for end in ("min", "max")
    )
    nulls = " OR ".join(f"({part}) IS NULL" for part in known.parts())
    low, high, has_nulls = rows.selectExpr(*ends, f"any({nulls})").collect()[0]
    range_ = None if low is None else KeyRange(known.names[0], type_, low, high)
    return Match(replace(key, has_nulls=bool(has_nulls)), range_)


def latest_per_key(changes: DataFrame, key: Key) -> DataFrame:
    """Each key's last change, in whatever order the rows were read."""
    rank = f"row_number() OVER (PARTITION BY {', '.join(key.parts())} ORDER BY {POSITION} DESC)"
    ranked = changes.selectExpr("*", f"{rank} AS _drift_rank")
    return ranked.where("_drift_rank = 1").drop("_drift_rank")


def rows_with_keys(rows: DataFrame, others: DataFrame, key: Key, *, size: int) -> DataFrame:
    """The rows whose key is among `others`, of which there are `size`."""
    key = key.within(others.columns)
    keys = others.select(*map(quote, key.names)).alias("s")
    keys = F.broadcast(keys) if 0 < size <= _BROADCAST_KEYS else keys
    return rows.alias("t").join(keys, F.expr(key.matches("t", "s")), "left_semi")


def rows_without_keys(rows: DataFrame, others: DataFrame, key: Key) -> DataFrame:
    """Compared by as much of the key as `others` has, such as a parent's."""
    match = key.within(others.columns).matches("t", "s")
    return rows.alias("t").join(others.alias("s"), F.expr(match), "left_anti")


def surplus_rows(rows: DataFrame, key: Key) -> int:
    """How many rows repeat the key of another."""
    live = without_deletes(rows)
    parts = ", ".join(f"{part} AS k{i}" for i, part in enumerate(key.parts()))
    return int(live.selectExpr(f"count(*) - count(DISTINCT struct({parts}))").collect()[0][0])
