"""The partition values that Delta changes, and the column names that it uses itself."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from drift.schema.columns import Field
from drift.spark.sql import literal
from drift.target.delta.features import Feature
from drift.target.partitions import Limit, is_text, not_utf8, too_long

CHANGE_FEED = "delta.enableChangeDataFeed"
_ESCAPED = r"""[\x01-\x1f\x7f"#%'*/:=?\\{\[\]^]"""  # in a folder's name, as three bytes each
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MERGE = (
    r"_(row_id|file_name|source_row_present|target_row_present|row_dropped)_"
    r"|_(update|delete|insert)_condition_[0-3]_"
)
_VECTORS = ("_metadata", "filepath", "dvfilepath", "deletionvectorid", "rowindexcol")


def value_limits(
    field: Field, properties: Mapping[str, str], location: str | None
) -> Iterator[Limit]:
    """Delta keeps a partition's value only as text, which it takes from a folder's name."""
    column = field.name
    if field.type == "timestamp":
        yield ambiguous_time(column)
    if not (is_text(field.type) or field.type == "binary"):
        return
    yield Limit(
        column,
        lambda value: f"CAST({value} AS binary) IN (X'', CAST('{_HIVE_NULL}' AS binary))",
        "an empty value or Hive's name for a NULL partition, which Delta would turn into NULL",
        sign=lambda value: f"{value} IS NULL",
    )
    replaced = "contains({}, X'EFBFBD')".format if field.type == "binary" else None
    yield replace(not_utf8(column), sign=replaced)
    if _is_mapped(properties) or _is_on(properties, "delta.randomizeFilePrefixes"):
        return  # The folders have random names.
    yield Limit(
        column,
        lambda value: f"instr(CAST({value} AS string), char(0)) > 0",
        "a NUL character, which no folder's name can have",
    )

    def folder_bytes(value: str) -> str:
        name = len(re.sub(_ESCAPED, "%00", column).encode()) + 1
        escapes = f"regexp_count(CAST({value} AS string), {literal(_ESCAPED)})"
        return f"{name} + octet_length({value}) + 2 * {escapes}"

    yield too_long(column, folder_bytes, location)


def ambiguous_time(column: str) -> Limit:
    def moves(value: str) -> str:
        return f"try_cast(CAST({value} AS string) AS timestamp) <> {value}"

    return Limit(
        column,
        moves,
        "a time in the hour that the session's time zone repeats when its clocks go back, which "
        "Delta would move to an earlier instant",
        "Set spark.sql.session.timeZone to UTC.",
        may_be_stored=True,
        sign=lambda value: " OR ".join(moves(f"({value} + INTERVAL {n} MINUTE)") for n in (30, 60)),
    )


def reserved_for(name: str, properties: Mapping[str, str], *, merges: bool) -> str | None:
    """Spark resolves a name whatever its case. Delta's own checks and its reader do not."""
    folded = name.lower()
    if name in ("__delta_internal_is_row_deleted", "_tmp_metadata_row_index"):
        return "Delta's reader"
    if merges and re.fullmatch(_MERGE, folded):
        return "Delta's MERGE"
    if _is_on(properties, CHANGE_FEED) and (
        name in ("_change_type", "_commit_version", "_commit_timestamp")
        or (merges and folded in ("_change_type", "__is_cdc"))
    ):
        return "Delta's change data feed"
    if _is_on(properties, Feature.DELETION_VECTORS.key) and merges and rules_out_vectors(name):
        return f"Delta's deletion vectors (the table property {Feature.DELETION_VECTORS.key})"
    return None


def rules_out_vectors(name: str) -> bool:
    return name.lower() in _VECTORS


def _is_on(properties: Mapping[str, str], key: str) -> bool:
    return properties.get(key, "").lower() == "true"


def _is_mapped(properties: Mapping[str, str]) -> bool:
    return properties.get(Feature.COLUMN_MAPPING.key, "").lower() in ("name", "id")
