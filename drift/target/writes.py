"""All that can be written to a target. Each is one commit, unless it says otherwise.

Rows arrive in the table's own types, so a target never casts.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from uuid import uuid4

from pyspark.sql import DataFrame

from drift.rows.keys import Match
from drift.rows.replacement import IS_NEW
from drift.schema.changes import Change
from drift.schema.columns import CURRENT, DELETED_AT, OP, POSITION, RUN_ID, SYNCED_AT, VALID_TO
from drift.schema.positions import Revision

_FEWEST_VALUES_PER_FILE, _MOST_FILES = 4_000_000, 64


def _new_tag() -> str:
    return uuid4().hex


def rows_per_file(rows: int, columns: int) -> int:
    """A merge rewrites each file that it touches, so changes that lie together need many files."""
    return max(_FEWEST_VALUES_PER_FILE // columns, rows // _MOST_FILES)


@dataclass(frozen=True)
class Create:
    """It fails if the table exists. A kill may leave the table with its properties, and empty."""

    rows: DataFrame
    properties: Mapping[str, str] = field(default_factory=dict)
    partition_by: Sequence[str] = ()
    tag: str = field(default_factory=_new_tag)  # by which `revision_of` finds the commit
    is_long: bool = False
    rows_per_file: int | None = None  # roughly, where the table's properties set no size


@dataclass(frozen=True)
class SetProperties:
    properties: Mapping[str, str]


@dataclass(frozen=True)
class AllowNulls:
    """For another tool's columns, which are to lose any NOT NULL. It may take several commits."""

    columns: Sequence[str]


@dataclass(frozen=True)
class Alter:
    """Changes that rewrite no file, made in order, in any number of commits, upgrades first."""

    changes: Sequence[Change]


@dataclass(frozen=True)
class Rewrite:
    """Replaces the rows and makes the changes, upgrades first. `rows` may read this table.

    It keeps identity, history, properties, comments, NOT NULL, partitioning and order, or refuses
    before it writes. It refuses as well if rows were written since `basis`.
    """

    rows: DataFrame
    changes: Sequence[Change]
    basis: Revision
    # Columns that someone else has added. If the rows have IS_NEW, new ones may get defaults.
    foreign: Collection[str] = ()
    hashed: Collection[str] = ()  # columns that have hashes from now on
    nullable: Collection[str] = ()  # columns that are to lose any NOT NULL


@dataclass(frozen=True)
class OwnNames:
    """What a table calls those of our own columns that a merge must tell from the others."""

    mark: str = DELETED_AT
    end: str = VALID_TO
    current: str = CURRENT
    synced_at: str = SYNCED_AT

    @property
    def audit(self) -> tuple[str, ...]:
        return self.synced_at, RUN_ID

    @property
    def retiring(self) -> tuple[str, ...]:
        """All that a mark, an end or a supersede sets."""
        return self.mark, self.end, self.current, POSITION, *self.audit


@dataclass(frozen=True)
class Merge:
    """Applies each row's `_drift_op`; `operations` are those that occur.

    An insert never matches. An update sets the rows' columns, and clears `_drift_deleted_at` if the
    table has it. A mark, an end or a supersede sets only our own columns. A delete or purge removes
    every match. An upsert is an insert, an update, or nothing if the stored row equals it in all
    but the audit columns.
    """

    rows: DataFrame
    match: Match
    operations: Collection[str]
    own: OwnNames = OwnNames()
    foreign: Collection[str] = ()  # as for a rewrite, where it replaces all of a database's rows

    @property
    def columns(self) -> list[str]:
        return [name for name in self.rows.columns if name not in (OP, IS_NEW)]


@dataclass(frozen=True)
class Append:
    """Columns that the rows lack are NULL."""

    rows: DataFrame
    tag: str = field(default_factory=_new_tag)


@dataclass(frozen=True)
class Purge:
    """Leaves no value of a deleted row in the current version, so that it expires with the old."""


@dataclass(frozen=True)
class ClearScratch:
    """Removes what a write that was killed has left, where `maintain` is too late for that."""


@dataclass(frozen=True)
class Drop:
    """For a scratch table. At a remote path, Delta's loses its files and keeps its log."""


_OfColumns = SetProperties | AllowNulls | Alter | Rewrite
Write = Create | _OfColumns | Merge | Append | Purge | ClearScratch | Drop
