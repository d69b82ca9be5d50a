"""What replication asks of a table in the lake. Columns go by the source's names throughout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from drift.config.stored_names import HistoryColumns
from drift.schema.changes import Change
from drift.schema.columns import Field, Shape
from drift.schema.positions import Gap, Revision
from drift.target.partitions import Limit, Partition
from drift.target.spelling import Spelling

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from drift.target.writes import Write

QUARANTINE_OF = "quarantine of "  # how the source property of a quarantine table begins
KEY_PROPERTY = "drift.primary_key"  # a JSON list
SOURCE_PROPERTY = "drift.source"
WRITER_PROPERTY = "drift.owner"
HASHES_PROPERTY = "drift.hashes"  # a JSON object, by column
# To set one of these also gives the table what it says.
CLUSTER_PROPERTY = "drift.cluster_by"  # a JSON list
COMMENTS_PROPERTY = "drift.comments"  # a JSON object, by column; "" is the table


@dataclass(frozen=True)
class Description:
    revision: Revision
    fields: tuple[Field, ...]
    properties: Mapping[str, str]
    # The target's own names for the fields. It has none of its own for those that are not here.
    stored_names: Mapping[str, str] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class Traits:
    advice_after_migration: str  # what the table's readers must do once a column has another type
    counts_merges: bool = True  # whether a merge can tell what its upserts have done
    finds_keys: bool = False  # whether a merge costs no more than its rows, in any size of table
    keeps_not_null: bool = False  # whether a rewrite that changes columns can
    # When erased rows will be gone from storage. `day` is when old files will have gone.
    after_erasing: str = (
        "Old files still have these rows. A daily drift maintain removes them by {day}, unless "
        "--keep-days or the table's own retention is longer, or a tag or branch of yours keeps "
        "them. To remove them now, run this command again with --purge."
    )


@dataclass(frozen=True)
class Proposal:
    """What a batch asks of a table. One that does not exist yet has every column added."""

    changes: Sequence[Change] = ()
    merges: bool = False
    partition_by: Sequence[str] = ()  # for a new table
    shape: Shape = field(default_factory=lambda: Shape(()))
    forms: Mapping[str, str] = field(default_factory=dict)  # type_overrides such as jsonb
    unique_key: Sequence[str] = ()  # the columns in which no two rows are alike


@dataclass(frozen=True)
class Assessment:
    """A format's answer to a proposal. It speaks of the table as the changes leave it."""

    is_in_place: bool = True  # whether `Alter` can make every change
    # The features, in words, that the table must gain, by the way in which it is changed.
    upgrades_to_alter: tuple[str, ...] = ()
    upgrades_to_write: tuple[str, ...] = ()
    reserved: Mapping[str, str] = field(default_factory=dict)  # names, each with what takes it
    partitions: tuple[Partition, ...] = ()  # whoever made them
    limits: tuple[Limit, ...] = ()  # on the values of those partitions
    properties: Mapping[str, str] = field(default_factory=dict)  # that the format itself needs
    first_properties: Mapping[str, str] = field(default_factory=dict)  # needed before a rewrite


class Format(Protocol):
    """What holds for a target whatever rows it has."""

    name: str  # the path or the catalog name
    spelling: Spelling

    @property
    def traits(self) -> Traits: ...

    def stored_type(self, type_: str) -> str:
        """The type in which a column of `type_` is kept."""

    def check_creatable(self) -> None:
        """Raise if it is plain, before any row is read, that the table cannot be created."""

    def describe_stored(self) -> Description | None:
        """With the target's own names, as its readers see it. The last look serves, if any."""

    def neighbours(self, starting: str = "") -> list[str]:
        """The names of the tables in its folder or its schema. Its own must begin that way."""

    def location(self) -> str | None:
        """Where its files are, if it has any."""


class Target(Format, Protocol):
    """A refusal is a TableError."""

    def name_columns(self, names: Mapping[str, str], history: HistoryColumns | None = None) -> None:
        """Take in the names that settings give, by the source's or our own. This writes nothing."""

    def describe(self, *, expected: Sequence[str] = ()) -> Description | None:
        """The table as it is now, or None if there is none.

        Another job's table has no record of the source's names, and is matched with `expected`.
        """

    def assess(self, proposal: Proposal) -> Assessment:
        """It goes by the last description, unless a write has come since."""

    def read(self, version: str | None = None) -> DataFrame:
        """The rows now, or as of a revision's or a pin's version."""

    def write(self, write: Write) -> dict[str, int] | None:
        """A merge with upserts returns how many rows it inserted, updated and deleted."""

    def after_writes(self, since: Revision | None) -> tuple[Revision | None, Gap | None]:
        """The revision now, and what others did since that one, beside this object's writes."""

    def has_moved(self, revision: Revision, writer_id: str | None = None) -> bool:
        """Whether the table may be gone, replaced or past `revision`. This takes no Spark job.

        Where a table's id costs a job, its WRITER_PROPERTY is held against `writer_id` instead.
        """

    def interference(self, since: Revision) -> Gap | None:
        """Certain if the table was replaced or restored; uncertain if others wrote rows."""

    def revision_of(self, tag: str) -> Revision | None:
        """The revision that a create or an append with this tag made, or None if it made none."""

    def count_created(self) -> int:
        """The rows of a table that nothing was written to since it was created."""

    def maintain(self, *, keep_hours: int) -> str:
        """Compact, expire what was replaced longer ago than `keep_hours`, and say what was done."""

    def expire(self) -> str | None:
        """Remove every earlier version from storage now. Returns what may still have its rows."""


@runtime_checkable
class Versions(Protocol):
    """What a format needs for a migration to be undone."""

    def pin(self) -> str:
        """A version that `restore` can return to, with the columns that the table has now."""

    def check_restorable(self, version: str) -> None:
        """Raise if the files of a pinned version are gone."""

    def restore(self, version: str) -> None:
        """Bring back the columns and rows of a pinned version."""
