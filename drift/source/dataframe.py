"""A caller's DataFrame as a source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

from pyspark.sql import DataFrame
from pyspark.sql.types import CharType, VarcharType

from drift.codes import Code
from drift.config import TableSettings
from drift.errors import TableError
from drift.planning.facts import SourceFacts
from drift.rows.content import column_digests, content_digest, content_terms
from drift.rows.hashes import fingerprint, own_hash, with_hashes
from drift.rows.keys import Key, surplus_rows
from drift.rows.overrides import override, split_overrides
from drift.schema.columns import ORIGINAL, OWN_PREFIX, Column, Shape, named
from drift.schema.positions import REPLAYED, Position
from drift.source.exclusions import (
    FIELD,
    Hints,
    Review,
    columns_of,
    excluded_by,
    has_matched,
    review,
)
from drift.source.old_hashes import hashed_as_stored, old_hash_caveats
from drift.source.protocol import Batch
from drift.source.recent_batches import with_batch
from drift.spark.extract import Coverage, Extract
from drift.spark.sql import quote
from drift.spark.stage import Staged, stage_and_sum, summed
from drift.state.model import GivenBatch, Progress, TableState
from drift.words import counted


@dataclass(eq=False)
class DataFrameSource:
    rows: DataFrame
    settings: TableSettings
    state: TableState
    given: Literal["all rows", "changes", "replay"]
    batch_id: int | str | None = None

    reader = "dataframe", None

    def at(self, state: TableState) -> Self:
        self.state = state  # In place, so that the rows are staged once.
        return self

    def afresh(self, *, definition: bool = False) -> Self:
        return self

    def facts(self) -> SourceFacts:
        own, saved = self._own_position, self.state.position or {}
        if "content" not in saved:  # An earlier release knew a batch by its id and its count.
            own = {name: value for name, value in own.items() if name != "content"}
        # A merge can be made again. Rows that were appended must not be.
        is_repeat = bool(self.settings.appends and own and own.items() <= saved.items())
        is_repeat = is_repeat or self._as_given in self.state.recent_batches
        return SourceFacts(self._progress, self._shape, is_quiet=is_repeat, given=self.given)

    def reuses_id(self, last: Position) -> bool:
        """Whether the batch that was appended last had this one's id and other rows."""
        own = self._own_position
        return (
            "content" in own
            and own["batch"] == last.get("batch")
            and own["content"] != last.get("content")
        )

    def caveats(self) -> list[str]:
        types = {column.name: column.type for column in self._whole.columns}
        return old_hash_caveats(replace(c, type=types[c.name]) for c in self._shape.columns)

    def review(self) -> Review:
        settings, state = self.settings, self.state
        listed = {name.lower() for name in settings.columns}
        wanted = [name for name in self._whole.names if name.lower() in listed]
        unknown = [e for e in _unmatched(self._whole, settings) if not has_matched(e, state.names)]
        return review(
            self._whole,
            settings,
            state.names,
            wanted=wanted if listed else None,
            hints=Hints(unknown),
            approved=state.approved,
            synced=state.shape,
            retired=state.retired,
        )

    def count(self) -> int:
        return self._staged.size

    def read_all(self) -> Batch:
        return self._read("complete")

    def read_changes(self) -> Batch:
        return self._read("history" if self.settings.appends else "changes")

    def _read(self, coverage: Coverage) -> Batch:
        settings, shape, (rows, count, _) = self.settings, self._shape, self._staged
        must_be_unique = shape.key and not settings.appends
        if must_be_unique and (surplus := surplus_rows(rows, Key.of(shape.key_columns))):
            raise TableError(
                f"primary_key ({', '.join(shape.key)}) is not unique: a key is repeated in "
                f"{counted(surplus, 'row')}. Nothing was written. Keep one row for each key.",
                Code.KEY_NOT_UNIQUE,
            )
        overrides = {
            column.name: type_
            for name, type_ in settings.type_overrides.items()
            if (column := named(shape.columns, name))
        }
        overrides, forms = split_overrides(overrides)
        ignored = (named(shape.columns, name) for name in settings.history_ignore_columns)
        documents = (named(shape.columns, name) for name in settings.json_columns)
        return Batch(
            override(Extract(rows, shape, count, coverage), overrides, settings),
            self._progress,
            partition_by=_spelt(settings.partition_by, shape.columns, "partition_by"),
            cluster_by=_spelt(settings.cluster_by, shape.columns, "cluster_by"),
            json_columns=tuple(column.name for column in documents if column),
            forms=forms,
            guard=self.review().guard,
            ignored=tuple(c.name for c in ignored if c),
            size="large",
            is_replayed=self.given == "replay",
            given=self._as_given,
        )

    @property
    def _progress(self) -> Progress:
        position = (self.state.position or {}) | self._own_position
        recent = self.state.recent_batches
        recent = with_batch(recent, self._as_given) if self._as_given else recent
        return Progress(
            "dataframe", position or None, names=self.state.names, recent_batches=recent
        )

    @property
    def _as_given(self) -> GivenBatch | None:
        """A retry is the batch that it repeats, though the current time in it has moved on."""
        position, recent = self._own_position, self.state.recent_batches
        if "content" not in position:
            return None
        digests = column_digests(self._staged.sums, self._shape.names)
        own = GivenBatch(
            str(self.batch_id), str(position["content"]), self.count(), (*digests.values(),)
        )
        if own in recent:
            return own
        doubts = []
        # A call that failed may have appended to a child table, and not to the table itself.
        begun = (b for child in self.state.children.values() for b in child.recent_batches)
        for earlier in (b for b in (*recent, *begun) if (b.id, b.rows) == (own.id, own.rows)):
            changed = [name for name, digest in digests.items() if digest not in earlier.columns]
            if len(changed) == len(digests):
                continue
            # Any other value that moves, such as a price from a live table, may be news.
            are_times = changed and set(changed) <= self._times
            if are_times and all(self._digests_again[name] != digests[name] for name in changed):
                return earlier
            doubts += [changed] * (earlier in recent)
        if not doubts:
            return own
        differing = ", ".join(doubts[-1]) or "which values share a row"
        raise TableError(
            f"Batch {self.batch_id} was appended before with as many rows, and differs only in "
            f"{differing}. Nothing tells whether this is a retry, so nothing was written. If it "
            "is one, its rows are there: pass check=False this once to go past it. If it is "
            "another stream's, or follows a new checkpoint, give it an id of its own, such as "
            "batch_id=f'orders-{number}'.",
            Code.BATCH_IN_DOUBT,
        )

    @property
    def _times(self) -> set[str]:
        return {c.name for c in self._whole.columns if c.type in ("timestamp", "timestamp_ntz")}

    @cached_property
    def _digests_again(self) -> dict[str, str]:
        """Those that differ from the staged rows' are of columns such as the current time."""
        names = self._shape.names
        return column_digests(summed(self._as_stored, content_terms(names)).sums, names)

    @property
    def _own_position(self) -> Position:
        if self.given == "replay":
            return {REPLAYED: self.count()} if self.settings.appends else {}
        if self.batch_id is None:
            return {}
        sums = self._staged.sums
        content = {"content": content_digest(sums)} if sums else {}
        return {"batch": str(self.batch_id), "rows": self.count(), **content}

    @cached_property
    def _whole(self) -> Shape:
        return _shape_of(self.rows)

    @cached_property
    def _shape(self) -> Shape:
        left_out = {column.name.lower() for column in self.review().left_out}
        columns = tuple(c for c in self._whole.columns if c.name.lower() not in left_out)
        if not columns:
            raise TableError(
                "No column is selected. Check columns and exclude_columns.",
                Code.SETTINGS_DO_NOT_FIT,
            )
        if key := self.settings.hash_key:
            hashed, own = self.review().hashed, fingerprint(key)
            columns = tuple(
                hashed_as_stored(Column(c.name, "string", hashed=own), self.state)
                if c.name in hashed
                else c
                for c in columns
            )
        names = [column.name.lower() for column in columns]
        if odd := [name for name in names if names.count(name) > 1 or name.startswith(OWN_PREFIX)]:
            raise TableError(
                f"The column {odd[0]} occurs twice or starts with {OWN_PREFIX}. Rename it.",
                Code.COLUMN_UNSUPPORTED,
            )
        return Shape(columns, key=_spelt(self.settings.primary_key, columns, "primary_key"))

    @cached_property
    def _staged(self) -> Staged:
        may_repeat = self.settings.appends and self.batch_id is not None
        return stage_and_sum(
            self._as_stored, content_terms(self._shape.names) if may_repeat else {}
        )

    @property
    def _as_stored(self) -> DataFrame:
        # The cast takes off a varchar's length, which would refuse longer text later.
        values = [
            f"CAST({name} AS string) AS {name}" if column.type == "string" else name
            for column in self._shape.columns
            for name in [quote(column.name)]
        ]
        # The quarantine has hashes, but for rows from before a column was hashed.
        known = {name: own_hash(name) for name in self._shape.names if self.given == "replay"}
        rows = with_hashes(self.rows, self._shape.columns, self.settings.hash_key, known)
        return rows.selectExpr(*values, *({ORIGINAL} & set(self.rows.columns)))


def warnings_for(rows: DataFrame, settings: TableSettings, state: TableState) -> list[str]:
    unmatched = _unmatched(_shape_of(rows), settings) if settings.guarded else []
    return [
        f"{settings.setting_of(e)} has {e}, which matches no column of the DataFrame."
        for e in unmatched
        if f"{FIELD}:{e.lower()}" not in state.names
    ]


def _shape_of(rows: DataFrame) -> Shape:
    columns = (
        Column(f.name, "string" if is_text else f.dataType.simpleString())
        for f in rows.schema
        if f.name != ORIGINAL
        for is_text in [isinstance(f.dataType, CharType | VarcharType)]
    )
    return Shape(tuple(columns))


def _unmatched(shape: Shape, settings: TableSettings) -> list[str]:
    return [e for e in settings.guarded if not excluded_by(e, columns_of(shape), {})[1]]


def _spelt(names: Sequence[str], columns: Sequence[Column], setting: str) -> tuple[str, ...]:
    if lacking := [name for name in names if not named(columns, name)]:
        raise TableError(
            f"{setting} names {lacking[0]}, which the DataFrame lacks or the settings leave out.",
            Code.SETTINGS_DO_NOT_FIT,
        )
    return tuple(column.name for name in names if (column := named(columns, name)))
