"""Variant columns: where the values go that do not fit their own column."""

import re
from collections.abc import Collection, Iterable, Sequence

from drift.schema.columns import Field, Shape, free_name, named
from drift.schema.types import FLOATS, INTEGER_DIGITS, decimal_parts, holds, is_exact_number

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


def variants_among(fields: Sequence[Field], shape: Shape) -> dict[str, tuple[str, ...]]:
    """An adopted target's, going by their names. Taken for strangers, they would go stale."""
    found: dict[str, tuple[str, ...]] = {}
    for field in fields:
        parts = re.fullmatch(rf"(?s)(.+)__v_{re.escape(_suffix(field.type))}(_\d+)?", field.name)
        home = named(fields, parts[1]) if parts and named(shape.columns, parts[1]) else None
        if home and not named(shape.columns, field.name):
            found[home.name] = (*found.get(home.name, ()), field.name)
    return found


def common_type(types: Collection[str]) -> str:
    """The first of the types that holds all the others, or else text."""
    return next((outer for outer in types if all(holds(outer, t) for t in types)), "string")


def wide_enough(one: str, other: str) -> str:
    """A type that holds both, which is a decimal where one can."""
    if not (holds(one, other) or holds(other, one)) and all(map(is_exact_number, (one, other))):
        parts = [decimal_parts(each) or (INTEGER_DIGITS[each], 0) for each in (one, other)]
        scale = max(scale for _, scale in parts)
        if (precision := max(p - s for p, s in parts) + scale) <= 38:
            return f"decimal({precision},{scale})"
    return common_type((one, other))


def _suffix(type_: str) -> str:
    return "decimal" if decimal_parts(type_) else _SUFFIXES.get(type_, type_)
