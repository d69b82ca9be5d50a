"""Keys, which match where SQL Server is certain to hold them equal. Spark would compare bytes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.rows.key_forms import (
    NOT_PLAIN,
    fold_text,
    fold_value,
    has_plain_alphabet,
    loosely,
)
from drift.schema.columns import DATABASE, POSITION, Column, Field, is_digit, named
from drift.schema.types import family, is_exact_number
from drift.spark.extract import without_deletes
from drift.spark.sql import literal, quote

ASKED = "_drift_asked"  # beside a key of the source, the stored key that it was found by
_BROADCAST_KEYS = 200_000


@dataclass(frozen=True)
class Key:
    names: tuple[str, ...]
    collations: tuple[str | None, ...]  # None where values are not compared as text
    # By name, the column's type in SQL Server and in the rows.
    types: Mapping[str, tuple[str, str]] = field(default_factory=dict, compare=False)
    has_nulls: bool = field(default=True, compare=False)  # on both sides of a match, possibly
    is_loose: bool = False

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
    def uncertain(self) -> dict[str, str]:
        """The columns in which SQL Server may hold more values equal, with any known collation."""
        return {
            name: collation or ""
            for name, collation in zip(self.names, self.collations, strict=True)
            if self.types.get(name) == ("sql_variant", "string")
            or (collation is not None and "_BIN" not in collation.upper())
        }

    @property
    def has_plain_alphabet(self) -> bool:
        """Whether nothing is uncertain among keys that meet `is_plain`."""
        return all(map(has_plain_alphabet, self.uncertain.values()))

    @property
    def is_plain(self) -> str:
        """A condition: the uncertain columns have only printable ASCII."""
        tests = (f"{quote(name)} RLIKE {literal(NOT_PLAIN)}" for name in self.uncertain)
        return f"(NOT coalesce({' OR '.join(tests) or 'false'}, false))"

    @property
    def loose(self) -> "Key":
        """It also matches what may be equal. That finds candidates, and decides nothing."""
        return replace(self, is_loose=True)

    @property
    def is_filled(self) -> str:
        """A condition. Rows that were stored before a column of the key came do not meet it."""
        names = (quote(name) for name in self.names if not is_digit(name))
        return "(" + " AND ".join(f"{name} IS NOT NULL" for name in names) + ")"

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
        if is_digit(name):  # Its NULL is a 0, and no lack of a key.
            return f"coalesce(CAST({value} AS string), '0')"
        declared, stored = self.types.get(name, ("", ""))
        if (collation := self.collations[self.names.index(name)]) is None:
            value = fold_value(value, declared=declared, stored=stored)
        else:
            value = fold_text(value, collation)
        return loosely(value) if self.is_loose and name in self.uncertain else value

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


def exact(names: Sequence[str]) -> Key:
    """A key that folds nothing, to find rows again by their own values."""
    unique = tuple(dict.fromkeys(names))
    return Key(unique, (None,) * len(unique))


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


def has_repeats(rows: DataFrame, key: Key) -> bool:
    """Rows that were kept before a key's column came have no key, and match no row."""
    return surplus_rows(rows.where(key.is_filled), key) > 0
