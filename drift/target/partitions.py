"""How a table is partitioned, and which values a partition cannot keep."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from drift.config.locations import URI
from drift.schema.changes import Change, trace
from drift.schema.columns import DATABASE, Field, named
from drift.spark.sql import quote

_OTHER_COLUMN = (
    "Correct those values, or take the column out of partition_by and load into a new target."
)


@dataclass(frozen=True)
class Partition:
    column: str
    transform: str = ""
    width: int | None = None

    def __str__(self) -> str:
        width = f"{self.width}, " if self.width else ""
        return f"{self.transform}({width}{self.column})" if self.transform else self.column


@dataclass(frozen=True)
class Limit:
    """A kind of value that a partition would change or cannot take."""

    column: str
    test: Callable[[str], str]  # given a value in SQL, a condition that is true of that kind
    what: str  # the kind, and what would happen to it
    remedy: str = _OTHER_COLUMN
    may_be_stored: bool = False  # another session can write it exactly
    sign: Callable[[str], str] | None = None  # like `test`, for what such a value turns into

    @property
    def condition(self) -> str:
        return self.test(quote(self.column))


def renamed_by(
    partitions: Sequence[Partition], fields: Sequence[Field], changes: Sequence[Change]
) -> tuple[Partition, ...]:
    """The partitions, under the names that the changes give their columns."""
    names = {old.name: new.name for new, old in trace(fields, changes).items() if old}
    return tuple(replace(each, column=names.get(each.column, each.column)) for each in partitions)


def with_fields(
    partitions: Sequence[Partition], fields: Sequence[Field]
) -> Iterator[tuple[Partition, Field]]:
    """Those that the source's values go into, each with its column."""
    for partition in partitions:
        if partition.column != DATABASE and (field := named(fields, partition.column)):
            yield partition, field


def is_text(type_: str) -> bool:
    return type_.startswith("string")


def not_utf8(column: str, part: Callable[[str], str] = str) -> Limit:
    """`part` gives what the partition keeps of a value."""

    def test(value: str) -> str:
        # The replacement changes no character, but takes the bytes through a Java string.
        decoded = f"regexp_replace(CAST({part(value)} AS string), '^', '')"
        return f"CAST({decoded} AS binary) <> CAST({part(value)} AS binary)"

    return Limit(column, test, "bytes that are not UTF-8, which the partition would replace")


def too_long(column: str, folder_bytes: Callable[[str], str], location: str | None) -> Limit:
    """An object store limits only the whole key. A place not yet chosen may be a disk."""
    is_disk = not location or location.startswith(("file:", "hdfs:")) or not URI.match(location)
    most = 255 if is_disk else 1024
    return Limit(
        column,
        lambda value: f"{folder_bytes(value)} > {most}",
        f"a value too long for a folder's name, which has at most {most:,} bytes once escaped",
    )
