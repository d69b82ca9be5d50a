"""What replication asks of a source."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, Protocol, Self, runtime_checkable

from pyspark.sql import DataFrame

from drift.config.guard import Guard
from drift.planning.facts import SourceFacts
from drift.planning.ranges import Checksum, Portion, Range
from drift.schema.columns import Field, Shape
from drift.schema.positions import Gap, Position
from drift.schema.unsettled import Unsettled
from drift.source.exclusions import Review
from drift.spark.extract import Extract
from drift.state.model import GivenBatch, Progress, TableState

Size = Literal["small", "large", "unknown"]


class ReadColumns(Protocol):
    def __call__(self, names: Collection[str], *, if_filled: bool) -> Extract | None:
        """The key and these columns; with `if_filled`, only where one of them has a value."""


class LookUp(Protocol):
    def __call__(self, keys: DataFrame, *, by_name: bool) -> DataFrame:
        """The present key of each row that has one of these, beside that one as ASKED.

        Unless they may and can be named to the source, it is the key of every row, read anew.
        """


@dataclass(frozen=True)
class Batch:
    """Rows that were read once, and what their source has to say about them."""

    extract: Extract
    progress: Progress | None = None  # to be saved once they are written
    label: str = ""  # the position as text that sorts
    read_columns: ReadColumns | None = None
    look_up: LookUp | None = None
    may_miss_rows: bool = False  # a row that moved during the read may be absent
    # In its place where a reload follows: the values decide a change of type, and are not written.
    read_ahead: ReadColumns | None = None
    partition_by: tuple[str, ...] = ()
    cluster_by: tuple[str, ...] = ()
    comments: Mapping[str, str] | None = None  # by column; "" is the table
    json_columns: tuple[str, ...] = ()
    guard: Guard = field(default_factory=Guard)  # for the fields of nested data
    forms: Mapping[str, str] = field(default_factory=dict)  # overrides that are text to the checks
    size: Size = "unknown"  # of the whole table
    is_newcomer: bool = False  # the table turned up later, so the contract for tables applies
    ignored: tuple[str, ...] = ()  # columns whose changes begin no version
    # The columns whose stored values a backfill has yet to put right.
    unsettled: Mapping[str, Unsettled] = field(default_factory=dict)
    read_at: datetime = field(default_factory=lambda: datetime.now(UTC))  # when the read ended
    is_replayed: bool = False  # it has the columns of the time when it was quarantined
    given: GivenBatch | None = None  # by which a caller's retry of it is known
    volatile: tuple[str, ...] = ()  # columns that the source computes anew for each read
    json_fields: Collection[str] = ()  # the columns whose values JSON has spelt
    is_filtered: bool = False  # a delete may be that of a row which was never sent
    is_confirmed: bool = True  # if not, the source can vouch for the rows only after the write


class Source(Protocol):
    """One table. What it finds out it keeps, so that all its answers are of one moment."""

    @property
    def reader(self) -> tuple[str, str | None]:
        """How it reads, and why."""

    def at(self, state: TableState) -> Self:
        """The same table, to be read on from this state."""

    def afresh(self, *, definition: bool = False) -> Self:
        """The same table, with its changes, and perhaps its definition, to be looked up again."""

    def review(self) -> Review:
        """Which columns stay out of the lake, and which wait for a person to say so."""

    def facts(self) -> SourceFacts:
        """Raises if the table cannot be read as its settings say."""

    def count(self) -> int:
        """How many rows `read_all` would bring, or as near as can be known with no scan."""

    def read_all(self) -> Batch: ...

    def read_changes(self) -> Batch | Gap:
        """A gap if it turns out that changes are missing."""

    def caveats(self) -> list[str]:
        """What this way of reading cannot promise."""


@runtime_checkable
class StoredSource(Source, Protocol):
    """A source that has its rows for longer than one call."""

    def read_sample(self) -> Batch:
        """Some of its rows, for a plan. It is complete if they are all."""

    def estimate(self) -> int: ...

    def read_missed(self, label: str) -> Batch | None:
        """Each change that was never read and that the source still has, even after a gap.

        `label` says how far an earlier job has come, and counts if there is no position.
        """


class Prover(Protocol):
    """Checksums of some of a table's columns, by range. `rows` are always the target's."""

    @property
    def obstacle(self) -> str | None:
        """Why the table can have none, if it cannot."""

    @property
    def has_ranges(self) -> bool:
        """Whether it can at least be cut into ranges, to be compared by value one by one."""

    @property
    def rows_read(self) -> int:
        """For columns that the source cannot spell as the target has them."""

    def sample(self, rows: DataFrame) -> list[bool]:
        """For some of the source's rows, with neighbours together, whether the target has each."""

    def portion(self, start: str | None, end: str | None, budget: int | None) -> Portion:
        """The ranges to begin with. The two cursors are those of earlier portions."""

    def of_source(self, ranges: Sequence[Range], salt: str) -> dict[Range, Checksum]: ...

    def of_target(
        self, rows: DataFrame, ranges: Sequence[Range], salt: str
    ) -> dict[Range, Checksum]: ...

    def total(self, salt: str) -> str | None:
        """A query for the checksum of all rows, if the source can compute it alone."""

    def misspelt(self, rows: DataFrame, within: Range) -> list[str]:
        """The columns whose own checksums differ."""

    def within(self, rows: DataFrame, ranges: Sequence[Range]) -> DataFrame: ...

    def read(self, ranges: Sequence[Range]) -> Batch:
        """The rows in the ranges, with all their columns."""


@runtime_checkable
class ProvableSource(Source, Protocol):
    """A source that can show, with few rows sent, whether a target equals it."""

    @property
    def volatile(self) -> tuple[str, ...]:
        """The columns whose values change with no change of the row."""

    def after_load(self, count: int) -> Progress:
        """What to save once a target was found to have all its rows, which were so many."""

    def prover(self, fields: Sequence[Field], names: Collection[str] | None = None) -> Prover:
        """For a target with these fields. `names` limits the checksums to the key and those."""

    def lags_behind(self, since: str | None) -> str | None:
        """None if its feed has all that was committed by then, or soon has all up to now.

        Otherwise that moment, for a later run to ask about.
        """

    def read_where(self, condition: str) -> Batch:
        """The rows that meet a condition in the source's own language."""

    def read_keys(self, keys: DataFrame) -> Batch | None:
        """The rows that have these keys. None if the source cannot be asked about them."""

    def in_spark(self, condition: str) -> str | None:
        """That condition with Spark's quotes, or None if it needs values that the lake lacks."""


@runtime_checkable
class LargeSource(Protocol):
    """The other ways to read all rows, for a source whose facts offer them."""

    @property
    def may_repeat_rows(self) -> bool:
        """Whether `read_directly` may hand over a row twice, if it moves meanwhile."""

    def range_form(self) -> tuple[Shape, int, str]:
        """The shape of what `read_ranges` returns, how many ranges it reads at once, and what
        parts them if that is not the key."""

    def bounds(self, count: int) -> tuple[str, ...]:
        """Keys that cut the table into about `count` ranges."""

    def read_ranges(self, bounds: Sequence[str], which: slice) -> Extract: ...

    def has_changes_since(self, position: Position) -> bool: ...

    def from_ranges(self, extract: Extract, position: Position | None) -> Batch:
        """All ranges as one batch. `position` was taken before the first of them was read."""

    def read_directly(self, write: Callable[[Batch], int]) -> tuple[Progress, int]:
        """Hand over all rows unstaged. `write` runs one action on them, and returns their number.

        It is called again after a passing failure. What it made holds only if this returns.
        """
