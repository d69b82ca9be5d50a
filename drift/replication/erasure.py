"""Finding what one target, and the tables beside it, have of some keys or of a whole tenant."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.errors import TableError
from drift.replication.given_keys import LINE, Keys, columns_in, key_of, keys_as
from drift.replication.kept_erasure import kept_erasure
from drift.replication.kept_parts import remove_unused_parts
from drift.replication.log_end import end_of_log
from drift.replication.prepared import Prepared
from drift.replication.side_tables import own_quarantine
from drift.replication.table import Table
from drift.replication.tenants.tenant import replacement
from drift.rows.differences import data_columns
from drift.rows.discards import entries_with_keys, entries_with_values
from drift.rows.keys import Key, Match, exact, rows_with_keys, rows_without_keys
from drift.rows.past import current, under_earlier_key
from drift.schema.columns import OP, POSITION, VALID_TO, named
from drift.spark.sql import quote
from drift.spark.stage import stage
from drift.target.writes import Merge, Rewrite, Write
from drift.words import counted


@dataclass(frozen=True)
class Remains:
    name: str
    count: int
    erase: Callable[[], None]
    expire: Callable[[], str | None]  # It returns what may still have the rows.


@dataclass(frozen=True)
class Spared:
    """The current rows stay. With a source, only those that it has, by the name of each part."""

    parts: Mapping[str, Prepared] | None = None


@dataclass
class Search:
    """`keys` are as the target has them."""

    root: Table
    keys: Keys
    spared: Spared | None = None
    is_for_keyless: bool = False  # only the rows that lack the target's key are meant
    doubts: list[str] = field(default_factory=list)  # of rows that may be left

    def __post_init__(self) -> None:
        assert self.root.state.shape
        self._shape, self._stored = self.root.state.shape, self.root.read()
        self._key = Key.of(
            self._shape.key_columns, self.root.found.fields if self.root.found else ()
        )
        if self.is_for_keyless:
            self._stored = self._stored.where(f"NOT {self._key.is_filled}")
        self.rows = self.keys.among(self._stored)
        self._earlier: list[Keys] = []
        if POSITION in self._stored.columns and self._key.names and not self.is_for_keyless:
            self._follow_earlier_keys()

    def lines(self) -> set[int]:
        """Those of the given keys that have a row."""
        if LINE not in self.keys.rows.columns:
            return set()
        found = rows_with_keys(self.keys.rows, self.keys.among(self._stored), self.keys.key, size=0)
        return {line for (line,) in found.select(LINE).collect()}

    def _follow_earlier_keys(self) -> None:
        stored, key, own = self._stored, self._key, self.rows
        unlinked = own
        for earlier in reversed(self.root.state.earlier_keys):
            columns = columns_in(self.root, earlier.shape)
            if not columns or {column.name for column in columns} == set(key.names):
                continue
            found, links = under_earlier_key(
                stored, self.rows, key=key, earlier=Key.of(columns), appends=earlier.appends
            )
            self.rows, _ = stage(self.rows.unionByName(found))
            unlinked = rows_without_keys(unlinked, links, key)
            self._earlier.append(Keys(key_of(earlier.shape, columns), links))
        # A log ends all such rows with one delete, which has no values.
        is_entry = f"{OP} <> 'delete'" if OP in stored.columns else "true"
        keyless = stored.where(f"NOT {key.is_filled} AND {is_entry}")
        if (count := keyless.count()) and not unlinked.isEmpty():
            names = self._earlier[0].shape.names if self._earlier else ("COLUMN",)
            self.doubts.append(
                f"{self.root.target.name} has {counted(count, 'row')} from before its key "
                "changed, and nothing tells which of them are meant. Erase those by the key that "
                f"they had: {' '.join(f'--key {name}=...' for name in names)}"
            )

    def remains(self) -> Iterator[Remains]:
        """The table comes late, so that a second try after a kill finds all that is left."""
        root, is_own_key = self.root, set(self.keys.shape.names) <= set(self._shape.key)
        is_whole = is_own_key and len(self.keys.shape.names) == len(key_of(self._shape).key)
        by_key = self.keys if is_whole or self.is_for_keyless else self._own_keys()
        yield from _in_quarantine(root, [by_key, *self._earlier])
        for name in (name for name, state in root.state.children.items() if state.revision):
            if (child := root.child(name)).open():
                keys = _as_parents(child, by_key)
                yield self._in_table(child, name, keys.among(child.read()), keys.shape.names)
        earlier = (name for each in self._earlier for name in each.shape.names)
        yield self._in_table(root, "", self.rows, (*self.keys.shape.names, *earlier))
        # Until the rows are gone, a delete among the kept changes must not be.
        if root.state.part_names and not self.is_for_keyless:
            count, erase = kept_erasure(root, [self.keys, by_key])
            yield Remains(f"the kept changes of {root.result.table}", count, erase, lambda: None)

    def _own_keys(self) -> Keys:
        columns = columns_in(self.root, key_of(self._shape)) or ()
        return Keys(key_of(self._shape, columns), self.rows) if columns else self.keys

    def _in_table(self, table: Table, part: str, rows: DataFrame, names: Sequence[str]) -> Remains:
        assert table.state.shape and table.found
        key = Key.of(table.state.shape.key_columns, table.found.fields).within(rows.columns)
        names = (*names, *key.names, *(n for n in (POSITION, VALID_TO) if n in rows.columns))
        clearing = None
        if spared := self._spared(part, rows, key):
            kept, by = spared
            names = (*names, *by)
            rows, clearing = (
                rows_without_keys(rows, kept, exact(names)),
                _clearing(table, kept, key if key.names else exact(by)),
            )
        removal, count = removal_of(table, rows, names)
        writes = [*removal, *filter(None, [clearing])]
        executor = table.executor
        return Remains(table.target.name, count, partial(executor.erase, writes), executor.expire)

    def _spared(self, part: str, rows: DataFrame, key: Key) -> tuple[DataFrame, list[str]] | None:
        """The rows that stay, and any further columns that tell them from the others."""
        if not self.spared:
            return None
        if not part:  # What was found under an earlier key is all of the past.
            rows = self.keys.among(self._stored)
        if self.spared.parts is None:
            return current(rows, key), []
        if not (prepared := self.spared.parts.get(part)):
            return None
        now = prepared.batch.extract.rows
        if prepared.mode.can_backfill and key.names:
            return rows_with_keys(current(rows, key), now, key, size=0), []
        names = data_columns(now)
        return rows_with_keys(rows, now, exact(names), size=0), names


def all_remains(root: Table, *, with_target: bool) -> Iterator[Remains]:
    """Of a combined target, all that is this database's. The tables stay, with no rows."""

    def forget_kept() -> None:
        root.store.keep(None)
        remove_unused_parts(root)

    if root.state.part_names:
        count = root.state.kept.count if root.state.kept else 0
        yield Remains(f"the kept changes of {root.result.table}", count, forget_kept, lambda: None)
    yield from _in_quarantine(root, None)
    children = (root.child(name) for name, state in root.state.children.items() if state.revision)
    for table in (*filter(Table.open, children), root) if with_target else ():
        assert table.found
        count, none, executor = table.read().count(), table.read().limit(0), table.executor
        write = (
            replacement(none.drop(OP))
            if table.combined
            else Rewrite(none, (), table.found.revision)
        )
        erase = partial(executor.erase, [write] if count else [])
        yield Remains(table.target.name, count, erase, executor.expire)


def removal_of(table: Table, rows: DataFrame, names: Sequence[str]) -> tuple[list[Write], int]:
    """The writes that remove these rows, which `names` tell from all others, and their number."""
    key = exact(names)
    found, size = stage(rows.select(*map(quote, key.names)).distinct())
    if not size:
        return [], 0
    count = rows_with_keys(table.read(), found, key, size=size).count()
    return [*filter(None, [end_of_log(table)]), _deleting(found, key)], count


def _deleting(rows: DataFrame, key: Key) -> Merge:
    return Merge(rows.selectExpr("*", f"'delete' AS {OP}"), Match(key), ["delete"])


def _clearing(table: Table, kept: DataFrame, key: Key) -> Merge | None:
    """A column that is no longer read keeps what the row had before it was blanked."""
    state, fields = table.state, table.found.fields if table.found else ()
    names = (n for c in state.retired for n in (c.name, *state.variants.get(c.name, ())))
    if not (stale := [found for name in names if (found := named(fields, name))]):
        return None
    key = exact([*key.names, *[POSITION] * (POSITION in kept.columns)])
    filled = kept.where(" OR ".join(f"{quote(each.name)} IS NOT NULL" for each in stale))
    rows, count = stage(filled.select(*map(quote, key.names)).distinct())
    nulls = (f"CAST(NULL AS {each.type}) AS {quote(each.name)}" for each in stale)
    update = Merge(rows.selectExpr("*", *nulls, f"'update' AS {OP}"), Match(key), ["update"])
    return update if count else None


def _as_parents(child: Table, keys: Keys) -> Keys:
    """A child that has left the source has the key under the names that it had then."""
    shape = child.state.shape
    leading = shape.key_columns[: len(keys.shape.columns)] if shape else ()
    columns = columns_in(child, keys.shape) or (shape and columns_in(child, key_of(shape, leading)))
    if not (columns and len(columns) == len(keys.shape.columns)):
        raise TableError(
            f"{child.target.name} lacks the key's columns. Run sync first.", Code.SYNC_FIRST
        )
    pairs = zip(keys.shape.columns, columns, strict=True)
    found = keys_as(keys, [replace(own, hashed=given.hashed) for given, own in pairs], {})
    assert found
    return found


def _in_quarantine(root: Table, keys: Sequence[Keys] | None) -> Iterator[Remains]:
    """With no `keys`, all its entries."""
    if not (target := own_quarantine(root)):
        return
    find = entries_with_keys if root.state.shape and root.state.shape.key else entries_with_values
    first, *others = [find(target.read(), k.rows, k.shape) for k in keys or ()] or [target.read()]
    for each in others:
        first = first.union(each)
    key = exact(["entry_id"])
    ids, size = stage(first.select("entry_id").distinct())
    count = rows_with_keys(target.read(), ids, key, size=size).count()
    erase = partial(root.executor.erase_quarantined, _deleting(ids, key) if count else None)
    yield Remains(target.name, count, erase, target.expire)
