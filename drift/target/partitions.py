"""How a table is partitioned, and which values a partition cannot keep."""

from dataclasses import dataclass

from drift.config.locations import URI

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

    condition: str  # in SQL, true of such a value
    what: str  # the kind, and what would happen to it
    remedy: str = _OTHER_COLUMN
    may_be_stored: bool = False  # another session can write it exactly


def is_text(type_: str) -> bool:
    return type_.startswith("string")


def not_utf8(value: str) -> Limit:
    # The replacement changes no character, but takes the bytes through a Java string.
    decoded = f"regexp_replace(CAST({value} AS string), '^', '')"
    return Limit(
        f"CAST({decoded} AS binary) <> CAST({value} AS binary)",
        "bytes that are not UTF-8, which the partition would replace",
    )


def too_long(folder_bytes: str, location: str | None) -> Limit:
    """An object store limits only the whole key. A place not yet chosen may be a disk."""
    is_disk = not location or location.startswith(("file:", "hdfs:")) or not URI.match(location)
    most = 255 if is_disk else 1024
    return Limit(
        f"{folder_bytes} > {most}",
        f"a value too long for a folder's name, which has at most {most:,} bytes once escaped",
    )
