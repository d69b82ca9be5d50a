"""`write: history`: a row for each version of a row, with the time for which it held.

Each write stamps its rows with its number, as a log does, so that it is made only once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.codes import Code
from drift.errors import TableError
from drift.modes.base import WriteMode, numbered, staged, within_reach
from drift.modes.mirror import Mirror
from drift.planning.facts import Facts
from drift.rows.conversions import is_converted
from drift.rows.differences import DIFFERING, Differences, data_columns
from drift.rows.keys import Key, has_repeats, latest_per_key, rows_with_keys, rows_without_keys
from drift.rows.versions import (
    TIME,
    Settling,
    in_micros,
    new_versions,
    one_after_another,
    overlaps,
    without_overlaps,
)
from drift.schema.columns import (
    CURRENT,
    DELETED_AT,
    OP,
    POSITION,
    VALID_FROM,
    VALID_TO,
    Column,
    Field,
    Shape,
    named,
)
from drift.source.protocol import Batch
from drift.spark.extract import FEW_ROWS, Extract, without_deletes
from drift.spark.sql import literal, quote
from drift.target.writes import Merge


class History(WriteMode):
    name, contents, is_log = "history", "a history", True
    has_versions = merges = True
    distinct_by = ((VALID_FROM,), (VALID_TO,))  # Two current versions would have the same end.

    @classmethod
    def has_written(cls, fields: Sequence[Field], facts: Facts) -> bool:
        return bool(named(fields, VALID_TO))

    @classmethod
    def serves(cls, facts: Facts, before: type[WriteMode] | None) -> bool:
        if facts.settings.write == cls.name and not facts.source.shape.key:
            raise TableError(
                "write: history needs a key, to tell which versions belong to one row, and the "
                "table has none. Nothing was written. Name its columns as primary_key.",
                Code.SETTINGS_DO_NOT_FIT,
            )
        return facts.settings.write == cls.name

    @classmethod
    def can_follow(cls, before: type[WriteMode], facts: Facts) -> bool:
        return before in (cls, Mirror)

    @property
    def keeps_past(self) -> bool:
        return True

    @property
    def follows_renames(self) -> bool:
        return True

    def current(self, stored: DataFrame, key: Key) -> DataFrame:
        """A version that overlaps the next counts too, so that its range differs."""
        return _current(stored).unionByName(
            overlaps(stored, key).select(*map(quote, stored.columns))
        )

    def own_fields(self, shape: Shape) -> list[Field]:
        times = [Field(VALID_FROM, "timestamp"), Field(VALID_TO, "timestamp")]
        flag = [Field(CURRENT, "boolean")] * (CURRENT in self.settings.stored_names)
        return [*times, *flag, Field(POSITION, "string")]

    def unique_key(self, shape: Shape) -> tuple[str, ...]:
        return (*shape.key, VALID_FROM)

    def first_rows(self, rows: DataFrame, batch: Batch) -> DataFrame:
        since = f"timestamp_micros({in_micros(batch.read_at)}) AS {VALID_FROM}"
        return numbered(rows.selectExpr("*", since, f"{literal(batch.label)} AS {POSITION}"), 0)

    def takes_over(self, fields: Sequence[Field]) -> bool:
        return not named(fields, VALID_TO)

    def taken_over(self, stored: DataFrame, batch: Batch, key: Key | None) -> DataFrame:
        """A mirror's rows are the first versions, from just before the changes that follow."""
        start = f"timestamp_micros({_earliest(batch) - 1})"
        end = DELETED_AT if DELETED_AT in stored.columns else "CAST(NULL AS timestamp)"
        start = f"least({start}, {end} - INTERVAL 1 MICROSECOND)"
        own = (f"{start} AS {VALID_FROM}", f"{end} AS {VALID_TO}", f"'{0:010d}:' AS {POSITION}")
        versions = stored.selectExpr("*", *own).drop(DELETED_AT)
        # Someone else's write may have stored a key twice.
        return one_after_another(versions, key) if key and has_repeats(stored, key) else versions

    def differences(self, batch: Batch, stored: DataFrame, key: Key) -> Differences:
        extract, is_whole = batch.extract, batch.extract.is_complete
        rows, count = extract.rows, extract.count
        if extract.coverage == "history":
            changes = _transactions(rows, key)
        else:
            if is_whole or extract.parents is not None:  # Only a comparison shows what is gone.
                found = staged(self._of_current(batch, stored, key).where(f"{OP} <> 'purge'"))
                if not found.counts:
                    return found
                rows, count = found.rows, sum(found.counts.values())
            changes = _as_read(rows, batch)
        # A version that ended before the batch began cannot matter, so its files are skipped.
        is_recent = f"{VALID_TO} IS NULL OR {VALID_TO} >= timestamp_micros({_earliest(batch)})"
        keys = replace(extract, rows=rows, count=count, coverage="changes", parents=None)
        recent = within_reach(replace(batch, extract=keys), stored.where(is_recent), key)
        versions = new_versions(
            changes, recent, key, ignored=batch.ignored, settling=_settling(batch)
        )
        return staged(versions, are_few=count <= FEW_ROWS)

    def _of_current(self, batch: Batch, stored: DataFrame, key: Key) -> DataFrame:
        return Mirror(self.settings).compare(batch, _current(stored), key)

    def _compare(self, batch: Batch, stored: DataFrame, key: Key) -> DataFrame:
        """A key whose versions overlap counts as one that is stored twice."""
        found, names = self._of_current(batch, stored, key), data_columns(batch.extract.rows)
        broken = latest_per_key(overlaps(within_reach(batch, stored, key), key), key).selectExpr(
            *map(quote, names),
            f"CAST(array() AS array<string>) AS {DIFFERING}",
            f"explode(array('purge', 'insert')) AS {OP}",
        )
        return rows_without_keys(found, broken, key).unionByName(broken)

    def repairs(
        self, found: Differences, batch: Batch, key: Key, read: Callable[[], DataFrame]
    ) -> Iterator[Differences]:
        size = sum(found.counts.values())

        def own(rows: DataFrame) -> DataFrame:
            return rows_with_keys(rows, found.rows, key, size=size)

        yield staged(without_overlaps(own(read()), key, label=batch.label))
        rows = own(without_deletes(batch.extract.rows)).drop(OP)
        extract = replace(batch.extract, rows=rows, count=size, coverage="complete", parents=None)
        yield self.differences(replace(batch, extract=extract), own(read()), key)

    def backfill(self, fill: Extract, stored: DataFrame, key: Key, batch: Batch) -> DataFrame:
        """The current versions take the values, but for those that no DDL can have made."""
        current, names = _current(stored), data_columns(fill.rows)
        found = super().backfill(fill, current, key, batch).alias("s")
        others = (f"t.{quote(n)}" for n in data_columns(batch.extract.rows) if n not in names)
        joined = found.join(current.alias("t"), F.expr(key.matches("s", "t")))
        changes = _as_read(joined.selectExpr("s.*", *others), batch)
        return new_versions(changes, current, key, ignored=batch.ignored, settling=_settling(batch))

    def check_new_key(self, stored: DataFrame, key: Key, *, change: str) -> None:
        if not overlaps(stored.where(key.is_filled), key).isEmpty():
            raise TableError(
                f"{change}, by which the versions of different rows would overlap. Nothing was "
                "written. Put the key back as it was, in the source or with primary_key, or "
                "set another destination.",
                Code.KEY_CHANGED,
            )

    def rekeyed_at(self, stored: DataFrame, batch: Batch, key: Key) -> datetime:
        """Only a read of all rows can end the versions that lack the key."""
        times = f"max(unix_micros(coalesce({VALID_TO}, {VALID_FROM})))"
        keyless = stored.where(f"NOT {key.is_filled}")
        newest, has_current = keyless.selectExpr(times, f"any({VALID_TO} IS NULL)").collect()[0]
        if not has_current or newest is None:
            return batch.read_at
        if batch.extract.is_complete:
            # The clock may have been set back, and no key puts the new versions after these.
            lag = max(0, newest + 1 - in_micros(batch.read_at))
            return batch.read_at + timedelta(microseconds=lag)
        is_feed = batch.extract.coverage == "history"
        raise TableError(
            f"The current versions lack the new key ({', '.join(key.names)}), so new versions "
            "would overlap them. Nothing was written. Name the old key as primary_key"
            + ("." if is_feed else ", or write all rows with complete=True."),
            Code.KEY_CHANGED,
        )

    @property
    def key_change_words(self) -> tuple[str, str]:
        return (
            "Its versions, which only the lake has, belong together by the old key",
            "they stay, and each current one that the new key does not find in the source ends, "
            "as a new one begins",
        )

    def write(self, differences: Differences, key: Key, *, is_large: bool, number: int) -> Merge:
        key = replace(key, names=(*key.names, VALID_FROM), collations=(*key.collations, None))
        rows = replace(differences, rows=numbered(differences.rows, number))
        return Mirror(self.settings).write(rows, key, is_large=is_large, number=number)


def _current(stored: DataFrame) -> DataFrame:
    return stored.where(f"{VALID_TO} IS NULL")


def _settling(batch: Batch) -> dict[str, Settling]:
    """A NULL gives way only if it stood for a value that the target lacked."""
    types = dict(batch.extract.rows.dtypes)

    def test(column: Column, old: str, new: str, write: str) -> str:
        why, tests = batch.unsettled[column.name], ["false"]
        if why.lacking_until is not None:
            tests.append(f"({old} IS NULL AND {write} <= {why.lacking_until})")
        if why.old_type and column.declared:
            stored = types[column.name]
            tests.append(
                is_converted(old, new, stored=stored, was=why.old_type, now=column.declared)
            )
        return " OR ".join(tests)

    columns = batch.extract.shape.columns
    return {c.name: partial(test, c) for c in columns if c.name in batch.unsettled}


def _as_read(rows: DataFrame, batch: Batch) -> DataFrame:
    operation = OP if OP in rows.columns else f"'update' AS {OP}"
    own = (
        operation,
        f"{literal(batch.label)} AS {POSITION}",
        f"{in_micros(batch.read_at)}L AS {TIME}",
    )
    return rows.selectExpr(*map(quote, data_columns(rows)), *own)


def _commit_time() -> str:
    return f"unix_micros(CAST(concat(substring_index({POSITION}, '@', -1), 'Z') AS timestamp))"


def _transactions(changes: DataFrame, key: Key) -> DataFrame:
    """What each transaction left of each row. Those of one tick are a microsecond apart."""
    commit = f"substring_index({POSITION}, ':', 1)"
    alike = ", ".join((*key.parts(), commit))
    ranked = changes.selectExpr(
        "*",
        f"row_number() OVER (PARTITION BY {alike} ORDER BY {POSITION} DESC) AS _drift_rank",
        f"dense_rank() OVER (PARTITION BY {_commit_time()} ORDER BY {commit}) AS _drift_tie",
    )
    return ranked.where("_drift_rank = 1").selectExpr(
        *map(quote, data_columns(changes)),
        OP,
        f"substring_index({POSITION}, '@', 1) AS {POSITION}",
        f"{_commit_time()} + _drift_tie - 1 AS {TIME}",
    )


def _earliest(batch: Batch) -> int:
    extract, now = batch.extract, in_micros(batch.read_at)
    if extract.coverage != "history" or not extract.count:
        return now
    return min(now, extract.rows.selectExpr(f"min({_commit_time()})").collect()[0][0] or now)
