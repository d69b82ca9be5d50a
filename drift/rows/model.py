"""Giving a batch a model's columns and types, and holding it to the model's rules."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from drift.config.contract import Contract
from drift.config.model import ANY_DECIMAL, ANY_TIMESTAMP, Model, ModelField
from drift.errors import DataValidationError
from drift.rows.casts import align_extract, convert
from drift.rows.discards import Offence, enforce, without_columns
from drift.schema.columns import Column, named
from drift.schema.plan import Cast
from drift.schema.types import decimal_parts
from drift.spark.extract import Extract
from drift.spark.sql import literal, quote

_COMPARISONS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}


def conform(extract: Extract, model: Model, contract: Contract, *, table: str) -> Extract:
    rows, shape = extract.rows, extract.shape
    extra = [
        c for c in shape.columns if not named(model.fields, c.name) and c.name not in shape.key
    ]
    if extra and contract.columns == "freeze":
        raise DataValidationError(
            f"{table} breaks schema_contract columns=freeze: the model {model.name} lacks "
            f"{', '.join(c.name for c in extra)}. Nothing was written. Add it to the model, or "
            "leave it out of the data.",
            table=table,
            column=extra[0].name,
            contract="columns=freeze",
        )
    withheld = [c.name for c in extra] if contract.columns != "evolve" else []
    offences = [
        Offence(name, f"{quote(name)} IS NOT NULL", "columns", contract.columns, "not in the model")
        for name in withheld
    ]
    columns, casts, lacking = list(shape.columns), [], []
    for field in model.fields:
        if not (column := named(shape.columns, field.name)):
            column = Column(field.name, _type(field, "string"))
            columns.append(column)
            lacking.append(
                f"CAST({constant(field.default)} AS {column.type}) AS {quote(field.name)}"
            )
        is_key = column.name in shape.key
        cast = Cast(column.name, column.type, _type(field, column.type), lenient=not is_key)
        casts.append(cast)
        # A value that may not be NULL cannot be taken from its row.
        is_needed = contract.data_type == "discard_value" and not field.nullable
        mode = "discard_row" if is_needed else contract.data_type
        offences += [
            Offence(column.name, condition, "data_type", mode, f"{reason} ({model.name})")
            for condition, reason in _breaches(field, cast)
        ]
    whole = replace(
        extract, rows=rows.selectExpr("*", *lacking), shape=replace(shape, columns=(*columns,))
    )
    kept = without_columns(enforce(whole, offences, table=table), withheld)
    types = {cast.column: cast.stored for cast in casts}
    typed = tuple(replace(c, type=types.get(c.name, c.type)) for c in kept.shape.columns)
    return replace(align_extract(kept, casts), shape=replace(shape, columns=typed))


def _type(field: ModelField, incoming: str) -> str:
    if field.type == ANY_TIMESTAMP:
        return "timestamp" if incoming == "timestamp" else "timestamp_ntz"
    if field.type == ANY_DECIMAL:
        return incoming if decimal_parts(incoming) else "decimal(38,9)"
    return field.type


def _breaches(field: ModelField, cast: Cast) -> Iterator[tuple[str, str]]:
    conversion = convert(
        quote(cast.column), source=cast.incoming, target=cast.stored, lenient=cast.lenient
    )
    value, exact = conversion.value, conversion.exact
    if exact != "true":
        yield f"NOT {exact}", f"no {cast.stored}"
    if not field.nullable:
        yield f"{exact} AND {value} IS NULL", "NULL where a value is required"
    for rule, limit in field.rules:
        passes = _test(value, rule, limit, cast.stored)
        yield f"{exact} AND NOT ({passes})", f"breaks the rule {rule}"


def _test(value: str, rule: str, limit: Any, type_: str) -> str:
    if rule in _COMPARISONS:
        # Spark sorts NaN above every number.
        is_number = f" AND NOT isnan({value})" if type_ == "double" else ""
        return f"{value} {_COMPARISONS[rule]} {constant(limit)}{is_number}"
    if rule == "one_of":
        return f"{value} IN ({', '.join(map(constant, limit))})"
    if rule == "pattern":
        return f"{value} RLIKE {literal('(?U)' + limit)}"
    if rule == "multiple_of":
        return f"CAST({value} AS decimal(38,18)) % {constant(Decimal(str(limit)))} = 0"
    return f"length({value}) {'>=' if rule == 'min_length' else '<='} {int(limit)}"


def constant(value: Any) -> str:
    match value:
        case None:
            return "NULL"
        case str():
            return literal(value)
        case datetime():
            return f"{'TIMESTAMP_LTZ' if value.tzinfo else 'TIMESTAMP_NTZ'} '{value.isoformat()}'"
        case date():
            return f"DATE '{value.isoformat()}'"
        case float():
            return f"double('{value!r}')"
        case Decimal():
            return f"{value:f}"
        case _:
            return str(value)
