"""The partition values that Iceberg cannot keep, and the column names that it uses itself."""

from collections.abc import Iterator, Mapping

from drift.schema.columns import Field
from drift.spark.sql import literal
from drift.target.partitions import Limit, Partition, is_text, not_utf8, too_long

_FOLDERS = ("write.object-storage.enabled", "write.object-storage.partitioned-paths")
_POSITION = ("_pos", "_spec_id", "_partition")
_LINEAGE = ("_row_id", "_last_updated_sequence_number")
_MERGE = ("_file", "__row_operation", "__row_from_source", "__row_from_target", "__row_id")


def value_limits(
    partition: Partition, field: Field, properties: Mapping[str, str], location: str | None
) -> Iterator[Limit]:
    """Iceberg keeps a partition's value in its own type, but also names a folder after it."""
    is_cut, is_binary = partition.transform == "truncate", field.type == "binary"
    if (partition.transform and not is_cut) or not (is_binary or is_text(field.type)):
        return

    def part(value: str) -> str:
        return f"substring({value}, 1, {partition.width})" if is_cut else value

    def folder_bytes(value: str) -> str:
        name = literal(f"{field.name}_trunc" if is_cut else field.name)
        text = rf"regexp_replace(base64({part(value)}), '\\s', '')" if is_binary else part(value)
        return f"length(url_encode({name})) + 1 + length(url_encode({text}))"

    if not is_binary:
        yield not_utf8(field.name, part)
    if [properties.get(key, "").lower() for key in _FOLDERS] != ["true", "false"]:
        yield too_long(field.name, folder_bytes, location)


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
