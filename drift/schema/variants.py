"""Variant columns: where the values go that do not fit their own column."""

from collections.abc import Collection, Iterable

from drift.schema.columns import Field, free_name
from drift.schema.types import FLOATS, INTEGER_DIGITS, decimal_parts, holds

_SUFFIXES = {"boolean": "bool", "timestamp_ntz": "timestamp", "string": "text"}


def variant_for(
    column: str, incoming: str, *, existing: Iterable[Field], taken: Collection[str]
) -> Field:
    """The variant that takes values of this type: one that exists, or a new one."""
    type_ = "bigint" if incoming in INTEGER_DIGITS else "double" if incoming in FLOATS else incoming
    if parts := decimal_parts(incoming):
        type_ = f"decimal(38,{parts[1]})"
    for variant in existing:
        if _suffix(variant.type) == _suffix(type_) and holds(variant.type, incoming):
            return variant
    return Field(free_name(f"{column}__v_{_suffix(type_)}", taken), type_)


def common_type(types: Collection[str]) -> str:
    """The first of the types that holds all the others, or else text."""
    return next((outer for outer in types if all(holds(outer, t) for t in types)), "string")


def _suffix(type_: str) -> str:
    return "decimal" if decimal_parts(type_) else _SUFFIXES.get(type_, type_)
