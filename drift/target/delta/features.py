"""Which of Delta's table features a table needs. Each one shuts some readers out."""

import re
from collections.abc import Collection, Iterable, Sequence
from enum import Enum

from drift.schema.changes import Change, DropColumn, RenameColumn, RetypeColumn
from drift.schema.columns import Field
from drift.schema.types import INTEGER_DIGITS, decimal_parts, holds
from drift.target.delta.log import State

_NEEDS_MAPPING = re.compile(r"[ ,;{}()\n\t=]")
_MEMBER = re.compile(r"(?:struct<|,)([^:<>]*):")


class Feature(Enum):
    """Its name in words, and the property and value that switch it on."""

    COLUMN_MAPPING = ("column mapping", "delta.columnMapping.mode", "name")
    TIMESTAMP_NTZ = ("timestampNtz", "delta.feature.timestampNtz", "supported")
    TYPE_WIDENING = ("type widening", "delta.enableTypeWidening", "true")
    DELETION_VECTORS = ("deletion vectors", "delta.enableDeletionVectors", "true")

    def __init__(self, words: str, key: str, setting: str) -> None:
        self.words, self.key, self.setting = words, key, setting

    def is_on(self, state: State | None) -> bool:
        if state is None:
            return False
        if self is Feature.TIMESTAMP_NTZ:
            return "timestampNtz" in state.features
        return state.properties.get(self.key, "").lower() in (self.setting, "id")


def switches(features: Iterable[Feature]) -> dict[str, str]:
    return {feature.key: feature.setting for feature in features}


def lacking(
    state: State | None,
    *,
    fields: Sequence[Field],
    in_place: Sequence[Change],
    allowed: Collection[str],
) -> list[Feature]:
    """What the table must gain to hold `fields`, and to make the changes `in_place`."""
    needs = {
        Feature.COLUMN_MAPPING: any(map(_needs_mapping, fields))
        or any(isinstance(change, RenameColumn | DropColumn) for change in in_place),
        Feature.TIMESTAMP_NTZ: any(re.search(r"\btimestamp_ntz\b(?!:)", f.type) for f in fields),
        Feature.TYPE_WIDENING: any(isinstance(change, RetypeColumn) for change in in_place),
        Feature.DELETION_VECTORS: state is None and "deletion_vectors" in allowed,
    }
    return [feature for feature, needed in needs.items() if needed and not feature.is_on(state)]


def _needs_mapping(field: Field) -> bool:
    members = _MEMBER.findall(re.sub(r"decimal\(\d+,\d+\)", "decimal", field.type))
    return any(_NEEDS_MAPPING.search(name) for name in (field.name, *members))


def widens(*, stored: str, to: str, spark_major: int) -> bool:
    """Whether type widening covers the change. Delta's major version follows Spark's."""
    if stored in INTEGER_DIGITS and to in INTEGER_DIGITS:
        return INTEGER_DIGITS[to] > INTEGER_DIGITS[stored] and (spark_major >= 4 or to != "bigint")
    if spark_major < 4:
        return False
    if decimal := decimal_parts(to):
        if stored in INTEGER_DIGITS:
            return decimal[0] - decimal[1] >= (20 if stored == "bigint" else 10)
        return decimal_parts(stored) is not None and holds(to, stored)
    if to == "double":
        return stored in ("tinyint", "smallint", "int", "float")
    return (stored, to) == ("date", "timestamp_ntz")
