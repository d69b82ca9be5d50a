"""Keys, compared as SQL Server compares them. Spark alone would compare bytes."""

import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.engine.extract import without_deletes
from drift.engine.sql import literal, quote
from drift.schema.columns import POSITION, Column, Field, named
from drift.schema.types import family, is_exact_number


def _accented_letters() -> tuple[str, str]:
    letters = map(chr, (*range(0xC0, 0x250), *range(0x386, 0x3CF), *range(0x1E00, 0x1F00)))
    bases = {letter: unicodedata.normalize("NFD", letter)[0] for letter in letters}
    accented = {letter: base for letter, base in bases.items() if letter != base}
    return "".join(accented), "".join(accented.values())


_ACCENTED, _PLAIN = _accented_letters()
_BROADCAST_KEYS = 200_000


@dataclass(frozen=True)
class Key:
    names: tuple[str, ...]
    collations: tuple[str | None, ...]  # None where values are compared as they are

    @staticmethod
    def of(columns: Sequence[Column], fields: Sequence[Field] = ()) -> "Key":
        """The key of these columns, once they have the types of `fields`."""
        collations = []
        for column in columns:
            is_text = column.declared is not None and column.declared.is_text
            stays_text = (named(fields, column.name) or column).type == "string"
            collation = (column.declared.collation or "") if column.declared else None
            collations.append(collation if is_text and stays_text else None)
        return Key(tuple(column.name for column in columns), tuple(collations))

    @property
    def unfolded(self) -> list[str]:
        """The columns in which the source ignores accents, and we cannot."""
        return [
            name
            for name, collation in zip(self.names, self.collations, strict=True)
            for flags in [(collation or "").upper().split("_")]
            if "AI" in flags and not _has_plain_alphabet(flags)
        ]

    def within(self, names: Collection[str]) -> "Key":
        """The part of the key that has these names, such as a parent's in its child."""
        kept = [pair for pair in zip(self.names, self.collations, strict=True) if pair[0] in names]
        return Key(tuple(name for name, _ in kept), tuple(collation for _, collation in kept))

    def parts(self, alias: str | None = None) -> list[str]:
        prefix = f"{alias}." if alias else ""
        return [
            _normalised(prefix + quote(name), collation)
            for name, collation in zip(self.names, self.collations, strict=True)
        ]

    def matches(self, left: str, right: str) -> str:
        pairs = zip(self.parts(left), self.parts(right), strict=True)
        return " AND ".join(f"{one} <=> {other}" for one, other in pairs)


def _has_plain_alphabet(flags: Collection[str]) -> bool:
    """Elsewhere some accented letters are letters of their own, as å is in Swedish."""
    return bool({"LATIN1", "FRENCH"} & set(flags)) and not any(f.startswith("CP125") for f in flags)


def _normalised(value: str, collation: str | None) -> str:
    if collation is None:
        return value
    flags = collation.upper().split("_")
    value = f"rtrim({value})"
    if "CI" in flags:
        if {"TURKISH", "AZERI", "CP1254"} & set(flags):
            value = f"translate({value}, 'Iİ', 'ıi')"
        value = f"lower({value})"
    if "AI" in flags and _has_plain_alphabet(flags):
        value = f"translate({value}, {literal(_ACCENTED)}, {literal(_PLAIN)})"
    return value


def span_of(rows: DataFrame, key: Key) -> Callable[[str], str] | None:
    """A condition, for an alias, that every key of the rows meets. It lets a scan skip files."""
    name = next((name for name in key.names if name in rows.columns), None)
    type_ = dict(rows.dtypes).get(name or "", "")
    if not name or not (is_exact_number(type_) or family(type_) == "wall clock"):
        return None
    ends = (f"try_cast({end}({quote(name)}) AS string)" for end in ("min", "max"))
    low, high = rows.selectExpr(*ends).collect()[0]
    if low is None:
        return None
    between = f"BETWEEN CAST({literal(low)} AS {type_}) AND CAST({literal(high)} AS {type_})"
    return lambda alias: f"({alias}.{quote(name)} {between} OR {alias}.{quote(name)} IS NULL)"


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
