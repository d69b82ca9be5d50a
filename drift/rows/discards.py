"""Taking out of a batch the rows or values that break a contract, with a record of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.errors import DataValidationError
from drift.rows.casts import align_keys, as_json, convert
from drift.rows.keys import Key, rows_with_keys
from drift.schema.columns import INDEX, OP, ORIGINAL, Column, Shape, digit_name
from drift.schema.plan import Cast
from drift.spark.extract import Extract
from drift.spark.sql import literal, quote
from drift.words import counted

WAITING = "status IN ('waiting', 'replaying')"  # of an entry in the quarantine
_DIGEST = f"sha2({ORIGINAL}.row, 256)"


@dataclass(frozen=True)
class Offence:
    column: str
    condition: str  # SQL that is true for the rows that offend
    contract: str  # the part of the contract
    mode: str
    reason: str


def with_originals(extract: Extract, *, batch: int | None) -> Extract:
    """Let each row carry itself as it arrived, for the quarantine.

    A row is known by its key; without one, or in the append numbered `batch`, by its values.
    """
    rows, shape = extract.rows, extract.shape
    if ORIGINAL in rows.columns:
        return extract
    row = as_json(f"struct({', '.join(map(quote, shape.names))})")
    row_id = key = _key_as_json(shape)
    if batch is not None or not shape.key:
        digest = f"sha2({row}, 256)"
        repeat = f"row_number() OVER (PARTITION BY {digest} ORDER BY {digest})"
        row_id = f"concat_ws(':', '{batch or 0}', {digest}, CAST({repeat} AS string))"
    schema = literal(rows.select(*map(quote, shape.names)).schema.json())
    original = f"named_struct('id', {row_id}, 'key', {key}, 'row', {row}, 'schema', {schema})"
    return replace(extract, rows=rows.selectExpr("*", f"{original} AS {ORIGINAL}"))


def with_digests(rows: DataFrame) -> DataFrame:
    """For the items of a row's lists, each of which would otherwise carry a copy of all of them."""
    if ORIGINAL not in rows.columns:
        return rows
    own = f"'id', {ORIGINAL}.id, 'key', {ORIGINAL}.key, 'row', {_DIGEST}, 'schema', ''"
    return rows.withColumn(ORIGINAL, F.expr(f"named_struct({own})"))


def with_parents(entries: DataFrame, arrived: Extract) -> DataFrame:
    """The entries of such items, with the rows that their digests stand for."""
    parents = arrived.rows.selectExpr(
        f"{ORIGINAL}.id AS row_id",
        f"{_DIGEST} AS digest",
        f"{ORIGINAL}.row AS original_row",
        f"{ORIGINAL}.schema AS original_schema",
    )
    entries = entries.drop("original_schema").withColumnRenamed("original_row", "digest")
    return entries.join(parents, ["row_id", "digest"]).drop("digest")


def entries_of(entries: DataFrame, extract: Extract) -> DataFrame:
    """The quarantine's entries for these rows, however a row's key was spelt at the time."""
    ids = extract.rows.selectExpr(f"{_identity(f'{ORIGINAL}.id', extract.shape)} AS _drift_id")
    is_same = F.expr(f"{_identity('row_id', extract.shape)} = _drift_id")
    return entries.join(ids, is_same, "left_semi")


def entries_with_keys(entries: DataFrame, keys: DataFrame, shape: Shape) -> DataFrame:
    """Also those of a log, whose rows are not known by their keys."""
    ids = keys.selectExpr(f"{_identity(_key_as_json(shape), shape)} AS _drift_id")
    return entries.join(ids, F.expr(f"{_identity('key', shape)} = _drift_id"), "left_semi")


def entries_with_values(entries: DataFrame, keys: DataFrame, shape: Shape) -> DataFrame:
    """Of a table with no key, whose entries have these columns only in their whole rows."""

    def value(column: Column) -> str:
        name = quote(column.name)
        own, text = (
            f"from_json(original_row, {literal(f'{name} {type_}')}).{name}"
            for type_ in (column.type, "string")
        )
        # The row may be there because this very column has had another type.
        coerced = convert(text, source="string", target=column.type, lenient=True).value
        return f"coalesce({own}, {coerced}) AS {name}"

    rows = entries.selectExpr("entry_id AS _drift_entry", *map(value, shape.columns))
    found = rows_with_keys(rows, keys, Key.of(shape.columns), size=1)
    return entries.join(found, F.expr("entry_id = _drift_entry"), "left_semi")


def _key_as_json(shape: Shape) -> str:
    spelt = (f"{literal(c.name)}, {_as_text(c.name, c.type)}" for c in shape.key_columns)
    return f"to_json(map({', '.join(spelt)}))" if shape.key else "CAST(NULL AS string)"


def _identity(row_id: str, shape: Shape) -> str:
    key = Key.of([replace(column, type="string") for column in shape.key_columns])
    values = f"map_values(from_json({row_id}, 'map<string,string>'))"
    parts = [key.folded(name, f"get({values}, {i})") for i, name in enumerate(key.names)]
    return f"IF(startswith({row_id}, '{{'), array({', '.join(parts)}), array({row_id}))"


def enforce(extract: Extract, offences: Sequence[Offence], *, table: str) -> Extract:
    """Raise for the offences that may not be discarded, and discard the others."""
    rows, key = extract.rows, extract.shape.key
    live = f"{OP} <> 'delete'" if OP in rows.columns else "true"
    tests = [f"coalesce({live} AND ({each.condition}), false)" for each in offences]
    if not tests:
        return extract
    counts = rows.selectExpr(*(f"count_if({t}) AS n{i}" for i, t in enumerate(tests))).collect()[0]
    found = [(each, test, n) for each, test, n in zip(offences, tests, counts, strict=True) if n]
    if fatal := [(each, n) for each, _, n in found if not each.mode.startswith("discard")]:
        listing = "; ".join(
            f"{each.column}: {each.reason} in {counted(n, 'row')}" for each, n in fatal
        )
        first = fatal[0][0]
        raise DataValidationError(
            f"{table} breaks schema_contract {first.contract}={first.mode}: {listing}. Nothing "
            "was written. Correct the data, or set the contract to discard_row or discard_value.",
            table=table,
            column=first.column,
            contract=f"{first.contract}={first.mode}",
        )
    # A row is nothing without its key.
    modes = [(replace(o, mode="discard_row") if o.column in key else o, t) for o, t, _ in found]
    if not modes:
        return extract
    entries = (*extract.discarded, _entries(rows, modes))
    dropped = " OR ".join(test for each, test in modes if each.mode == "discard_row")
    spared, count = extract.spared, extract.count
    if dropped:
        count -= rows.where(dropped).count()
        spelt = [
            f"{_as_text(c.name, c.type)} AS {quote(c.name)}" for c in extract.shape.key_columns
        ]
        spared += (rows.where(dropped).selectExpr(*spelt),) if key else ()
        rows = rows.where(f"NOT ({dropped})")
    values = []
    for name in rows.columns:
        emptied = " OR ".join(
            t
            for o, t in modes
            if o.mode == "discard_value" and name in (o.column, digit_name(o.column))
        )
        values.append(
            f"IF({emptied}, NULL, {quote(name)}) AS {quote(name)}" if emptied else quote(name)
        )
    return replace(
        extract, rows=rows.selectExpr(*values), count=count, spared=spared, discarded=entries
    )


def without_spared(
    rows: DataFrame, spared: Sequence[DataFrame], key: Key, *, among: str = "true"
) -> DataFrame:
    """Leave out those of the rows `among` that have, or start with, a spared key."""
    types = dict(rows.dtypes)
    for keys in spared:
        casts = [Cast(name, "string", types[name], lenient=True) for name in keys.columns]
        match = f"({among}) AND {key.within(keys.columns).matches('t', 's')}"
        rows = rows.alias("t").join(align_keys(keys, casts).alias("s"), F.expr(match), "left_anti")
    return rows


def without_columns(extract: Extract, names: Sequence[str]) -> Extract:
    if not set(names) & set(extract.rows.columns):
        return extract
    names = [*names, *map(digit_name, names)]
    columns = tuple(column for column in extract.shape.columns if column.name not in names)
    kept = [quote(name) for name in extract.rows.columns if name not in names]
    shape = replace(extract.shape, columns=columns)
    return replace(extract, rows=extract.rows.select(*kept), shape=shape)


def _entries(rows: DataFrame, offences: Sequence[tuple[Offence, str]]) -> DataFrame:
    types = dict(rows.dtypes)
    entries = ", ".join(
        f"IF({test}, named_struct('column_name', {literal(each.column)}, 'value', "
        f"{_as_text(each.column, types[each.column]) if each.column in types else 'string(NULL)'}, "
        f"'contract', '{each.contract}={each.mode}', 'reason', {literal(each.reason)}), NULL)"
        for each, test in offences
    )
    indexes = (f"CAST({name} AS string)" for name in rows.columns if name.startswith(INDEX))
    return rows.selectExpr(
        f"{ORIGINAL}.id AS row_id",
        f"{ORIGINAL}.key AS key",
        f"{ORIGINAL}.row AS original_row",
        f"{ORIGINAL}.schema AS original_schema",
        f"concat_ws('.', {', '.join(('string(NULL)', *indexes))}) AS list_index",
        f"inline(array_compact(array({entries})))",
    )


def _as_text(name: str, type_: str) -> str:
    return convert(quote(name), source=type_, target="string").value


def count_rows(entries: DataFrame) -> int:
    """A row may have several entries in the quarantine."""
    return entries.select("row_id").distinct().count()
