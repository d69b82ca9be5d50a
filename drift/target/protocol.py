"""What replication asks of a table in the lake."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from drift.schema.changes import Change
from drift.schema.columns import Field, Shape
from drift.schema.positions import Gap, Revision
from drift.target.partitions import Limit, Partition

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from drift.rows.keys import Key

KEY_PROPERTY = "drift.primary_key"  # a JSON list
SOURCE_PROPERTY = "drift.source"
WRITER_PROPERTY = "drift.owner"
# To set one of these also gives the table what it says.
CLUSTER_PROPERTY = "drift.cluster_by"  # a JSON list
COMMENTS_PROPERTY = "drift.comments"  # a JSON object, by column; "" is the table


@dataclass(frozen=True)
class Description:
    revision: Revision
    fields: tuple[Field, ...]
    properties: Mapping[str, str]


class Target(Protocol):
    """What anyone may ask. Nothing here writes."""

    name: str  # the path or the catalog name
    advice_after_migration: str  # what the table's readers must do once a column has another type

    def describe(self) -> Description | None:
        """The table as it is now, or None if there is none."""

    def revision(self) -> Revision | None:
        """The revision that `describe` would give, at no greater cost."""

    def has_moved(self, revision: Revision, writer_id: str | None = None) -> bool:
        """Whether the table may be gone, replaced or past `revision`. This takes no Spark job.

        Where a table's id costs a job, its WRITER_PROPERTY is held against `writer_id` instead.
        """

    def interference(self, since: Revision) -> Gap | None:
        """Certain if the table was replaced or restored; uncertain if others wrote rows."""

    def check_creatable(self) -> None:
        """Raise if it is plain, before any row is read, that the table cannot be created."""

    def stored_type(self, type_: str) -> str:
        """The type in which a column of `type_` is kept."""

    def read(self, version: str | None = None) -> DataFrame:
        """The rows now, or as of a revision's or a pin's version."""

    def supports(self, change: Change) -> bool:
        """Whether `alter` can make the change without rewriting a file."""

    def upgrades(self, fields: Sequence[Field], changes: Sequence[Change]) -> tuple[str, ...]:
        """The features, in words, that the table must gain to end up with `fields`."""

    def reserved(self, changes: Sequence[Change], *, merges: bool) -> dict[str, str]:
        """The names that the table cannot have after the changes, each with what takes it."""

    def partitions(self) -> tuple[Partition, ...]:
        """As the table has them now, whoever made it."""

    def limits(self, partition: Partition, field: Field, fields: Sequence[Field]) -> list[Limit]:
        """What a partition by `field` cannot keep, once the table has `fields`."""

    def after_erasing(self, keep_days: int) -> str:
        """When the rows that were just deleted will be gone from its storage, in words."""
        day = datetime.now(UTC).date() + timedelta(days=keep_days + 1)
        return (
            f"Earlier versions of the files still have these rows. The first drift maintain from "
            f"{day} on removes them, unless --keep-days or the table's own retention is longer, or "
            "a tag or branch of yours keeps them."
        )

    def own_properties(
        self, shape: Shape, forms: Mapping[str, str], unique_key: Sequence[str]
    ) -> dict[str, str]:
        """Properties by which the format makes more of the table than its fields say.

        `forms` are the type_overrides, such as jsonb, that are text to everything else.
        """
        return {}

    def revision_of(self, tag: str) -> Revision | None:
        """The revision that a create or an append with this tag made, or None if it made none."""


class Writer(Target, Protocol):
    """Only the executor holds one. Rows arrive in the table's own types, so a target never casts.

    Every write is one commit, unless it says otherwise. A refusal is a TableError.
    """

    @property
    def counts_merges(self) -> bool:
        """Whether `merge` can tell what upserts have done."""

    @property
    def finds_keys(self) -> bool:
        """Whether a merge costs no more than its rows, however large the table is."""
        return False

    def create(
        self,
        rows: DataFrame,
        properties: Mapping[str, str],
        partition_by: Sequence[str],
        tag: str,
        *,
        is_long: bool = False,
    ) -> None:
        """Fail if the table exists. A kill may leave it with its properties, and empty."""

    def set_properties(self, properties: Mapping[str, str]) -> None: ...

    def alter(self, changes: Sequence[Change]) -> None:
        """Make supported changes in order, in any number of commits, upgrades first."""

    def rewrite(self, rows: DataFrame, changes: Sequence[Change], *, basis: Revision) -> None:
        """Replace the rows and make the changes, upgrades first. `rows` may read this table.

        Keeps identity, history, properties, comments, partitioning and order, or refuses before
        it writes. Refuses as well if rows were written since `basis`.
        """

    def merge(
        self,
        differences: DataFrame,
        *,
        key: Key,
        on: Callable[[str, str], str],
        columns: Sequence[str],
        operations: Collection[str],
    ) -> dict[str, int] | None:
        """Apply each row's `_drift_op`; `operations` are those that occur.

        `on` writes the match of `key` for two aliases. An insert never matches, and sets only
        `columns`. An update sets `columns` and clears `_drift_deleted_at` if that is among
        the table's fields. A mark sets it alone. An end or supersede sets only
        `_drift_valid_to` and `_drift_position`. Those three also set the audit columns, which
        make no difference to an upsert. A delete or purge removes every match.

        An upsert is an insert, an update, or nothing if the stored row equals it. Where upserts
        are among the operations, returns how often each of those that changed a row did so.
        """

    def append(self, rows: DataFrame, *, tag: str) -> None:
        """Columns that the rows lack are NULL."""

    def after_writes(self, since: Revision | None) -> tuple[Revision | None, Gap | None]:
        """The revision now, and what others did since that one, beside this object's writes."""

    def count_created(self) -> int:
        """The rows of a table that nothing was written to since `create`."""

    def discard(self) -> None:
        """Drop a scratch table. At a remote path, Delta's is only emptied."""

    def purge(self) -> None:
        """Rewrite the files in which deleted rows are only hidden."""
        return

    def clear_scratch(self) -> None:
        """Remove what a write that was killed has left, where `maintain` is too late for that."""
        return

    def maintain(self, *, keep_hours: int) -> str:
        """Compact, expire what was replaced longer ago than `keep_hours`, and say what was done."""


@runtime_checkable
class Versions(Protocol):
    """What a format needs for a migration to be undone."""

    def pin(self) -> str:
        """A version that `restore` can return to, with the columns that the table has now."""

    def check_restorable(self, version: str) -> None:
        """Raise if the files of a pinned version are gone."""

    def restore(self, version: str) -> None:
        """Bring back the columns and rows of a pinned version."""
