"""The partition values that Iceberg cannot keep, and the column names that it uses itself."""

from collections.abc import Iterator, Mapping

from drift.schema.columns import Field
from drift.spark.sql import literal, quote
from drift.target.partitions import Limit, Partition, is_text, not_utf8, too_long

_FOLDERS = ("write.object-storage.enabled", "write.object-storage.partitioned-paths")
_POSITION = ("_pos", "_spec_id", "_partition")
_LINEAGE = ("_row_id", "_last_updated_sequence_number")
_MERGE = ("_file", "__row_operation", "__row_from_source", "__row_from_target", "__row_id")


def value_limits(
    partition: Partition, field: Field, properties: Mapping[str, str], location: str | None
) -> Iterator[Limit]:
    """Iceberg keeps a partition's value in its own type, but also names a folder after it."""
    value, name = quote(field.name), field.name
    if partition.transform == "truncate":
        value, name = f"substring({value}, 1, {partition.width})", f"{name}_trunc"
    elif partition.transform:
        return
    if is_text(field.type):
        yield not_utf8(value)
    elif field.type == "binary":
        value = rf"regexp_replace(base64({value}), '\\s', '')"
    else:
        return
    if [properties.get(key, "").lower() for key in _FOLDERS] != ["true", "false"]:
        folder = f"length(url_encode({literal(name)})) + 1 + length(url_encode({value}))"
        yield too_long(folder, location)


def reserved_for(name: str, properties: Mapping[str, str], *, merges: bool) -> str | None:
    """Iceberg's reader goes by the exact name. A MERGE takes a name in any case for its own."""
    if name in ("_file", "_deleted", *_POSITION, *_LINEAGE):
        return "Iceberg's metadata columns"
    folded = name.lower() if merges else ""
    if folded in _MERGE:
        return "Spark's MERGE into Iceberg"
    if folded in _POSITION and properties.get("write.merge.mode", "").lower() == "merge-on-read":
        return "Iceberg's merge-on-read"
    if folded in _LINEAGE and properties.get("format-version", "2") not in ("1", "2"):
        return "Iceberg's row lineage"
    return None
