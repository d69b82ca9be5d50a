"""Places in a source and in a target, which the state keeps without looking inside."""

from dataclasses import dataclass

Position = dict[str, str | int | None]
REPLAYED = "replay"  # in a position, from a replay's append until the quarantine tells of it


@dataclass(frozen=True)
class Revision:
    """One version of one target table."""

    table_id: str
    version: str
    displaced: str = ""  # a digest of names that have passed to other columns within the version


@dataclass(frozen=True)
class Gap:
    """Why a table cannot go on from its position. If not `certain`, it is compared quietly."""

    reason: str
    certain: bool = True
    is_cleanup: bool = False  # the changes were older than the source keeps them


# A target tells of it only where it has no other gap.
DISPLACED = Gap("someone else gave a column's name to another column of the target", certain=False)


@dataclass(frozen=True)
class NamedColumn:
    """A column that a name in the settings stood for, so that a rename cannot escape it."""

    identity: str
    column_id: int
    name: str


NamedColumns = dict[str, tuple[NamedColumn, ...]]
