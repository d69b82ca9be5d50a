"""The way into every format. Outside it, columns have the source's names; inside, the target's."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Generic, TypeVar, assert_never

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.config.locations import is_path
from drift.config.stored_names import HistoryColumns
from drift.errors import TableError
from drift.schema.columns import DELETED_AT, named
from drift.schema.positions import Revision
from drift.target import writes
from drift.target.names import NAMES_PROPERTY, Names, new_names
from drift.target.own_columns import FORMS_PROPERTY, Ends, with_mark
from drift.target.protocol import Assessment, Description, Proposal, Target
from drift.target.spelling import Spelling

Described = TypeVar("Described", bound=Description)


class BaseTarget(Target, Generic[Described]):
    def __init__(self, name: str, *, is_snake_case: bool, longest_name: int | None = None) -> None:
        self.name, self.spelling = name, Spelling(is_snake_case, longest_name)
        self._ends: Ends | None = None  # as the settings ask for them
        self._expected: Sequence[str] = ()
        self._seen: Described | None = None
        self._has_looked = False  # since the last write, so `_seen` still holds

    def name_columns(self, names: Mapping[str, str], history: HistoryColumns | None = None) -> None:
        given = {column.lower(): name for column, name in names.items()}
        self.spelling = replace(self.spelling, given={**self.spelling.given, **given})
        self._ends = Ends(history.open_end, history.inclusive_end) if history else self._ends

    def describe(self, *, expected: Sequence[str] = ()) -> Description | None:
        self._expected = expected or self._expected
        found = self._look()
        return names.source_description(found) if found and (names := self._names()) else found

    def describe_stored(self) -> Description | None:
        return self._seen or self._look()

    @abstractmethod
    def neighbours(self, starting: str = "") -> list[str]: ...

    def location(self) -> str | None:
        return self.name if is_path(self.name) else None

    def assess(self, proposal: Proposal) -> Assessment:
        if not (names := self._names(proposal)):
            return self._assess(self._last_seen(), proposal)
        proposal, names = names.stored_proposal(proposal)
        return names.source_assessment(self._assess(self._last_seen(), proposal))

    def read(self, version: str | None = None) -> DataFrame:
        names, rows = self._names(), self._read(version)
        return names.source_rows(rows) if names else rows

    def write(self, write: writes.Write) -> dict[str, int] | None:
        if isinstance(write, writes.ClearScratch):  # It leaves the table as it is.
            self._clear_scratch()
            return None
        counts, names = None, self._names(write)
        if isinstance(write, writes.Merge | writes.Append) and self._has_mark(names):
            write = replace(write, rows=with_mark(write.rows))
        if names and isinstance(write, writes.SetProperties):
            self._tidy(names, write.properties)
        for each in names.stored_writes(write) if names else [write]:
            with self._writing():
                counts = self._write(each)
        return counts

    def _has_mark(self, names: Names | None) -> bool:
        found = self._last_seen()
        return bool(
            found and named(found.fields, names.stored(DELETED_AT) if names else DELETED_AT)
        )

    def _tidy(self, names: Names, wanted: Mapping[str, str]) -> None:
        """Another tool may have left a NULL for a mark, or several times that stand for no end."""
        found, ends = self._existing(afresh=False), Ends.of(wanted)
        is_new = ends and wanted[FORMS_PROPERTY] != found.properties.get(FORMS_PROPERTY)
        if ends and is_new and (rows := names.tidied(self._read(), ends)) is not None:
            with self._writing():
                self._write(writes.Rewrite(rows, (), found.revision))

    def has_moved(self, revision: Revision, writer_id: str | None = None) -> bool:
        try:
            return not self._is_at(revision, writer_id)
        except Exception:
            return True  # A closer look then fails this table, and not the run.

    def _names(self, asked: writes.Write | Proposal | None = None) -> Names | None:
        """None if the target has the source's names, and `asked` brings no other."""
        spell = self.spelling
        new = new_names(asked) if asked and spell.longest else ()
        # Only names of its own give a table a record, so an earlier look tells whether it has one.
        found = self._last_seen() if spell.longest else self._seen
        has_record = found and NAMES_PROPERTY in found.properties
        if spell.is_snake_case or spell.given or has_record or any(spell(n) != n for n in new):
            return Names.of(self.name, spell, self._last_seen(), self._expected, self._ends)
        return None

    def _look(self) -> Described | None:
        self._seen = self._describe()
        self._has_looked = True
        return self._seen

    def _last_seen(self) -> Described | None:
        return self._seen if self._has_looked else self._look()

    def _existing(self, *, afresh: bool = True) -> Described:
        return self._required(self._look() if afresh else self._last_seen())

    def _required(self, now: Described | None) -> Described:
        if now is None:
            raise TableError(
                f"There is no table {self.name}. Run the sync to create it.", Code.SYNC_FIRST
            )
        return now

    def _revision(self) -> Revision | None:
        now = self._look()
        return now.revision if now else None

    def _is_at(self, revision: Revision, writer_id: str | None) -> bool:
        return self._revision() == revision

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._has_looked = False

    def _write(self, write: writes.Write) -> dict[str, int] | None:
        match write:
            case writes.Create():
                self._create(write)
            case writes.SetProperties():
                self._set_properties(write)
            case writes.AllowNulls():
                self._allow_nulls(write)
            case writes.Alter():
                self._alter(write)
            case writes.Rewrite():
                self._rewrite(write)
            case writes.Merge():
                return self._merge(write) if write.operations else None
            case writes.Append():
                self._append(write)
            case writes.Purge():
                self._purge()
            case writes.ClearScratch():
                self._clear_scratch()
            case writes.Drop():
                self._drop()
            case _:
                assert_never(write)
        return None

    # What a format supplies

    @abstractmethod
    def _describe(self) -> Described | None: ...

    @abstractmethod
    def _assess(self, now: Described | None, proposal: Proposal) -> Assessment: ...

    @abstractmethod
    def _read(self, version: str | None = None) -> DataFrame: ...

    @abstractmethod
    def _create(self, write: writes.Create) -> None: ...

    @abstractmethod
    def _set_properties(self, write: writes.SetProperties) -> None: ...

    @abstractmethod
    def _allow_nulls(self, write: writes.AllowNulls) -> None: ...

    @abstractmethod
    def _alter(self, write: writes.Alter) -> None: ...

    @abstractmethod
    def _rewrite(self, write: writes.Rewrite) -> None: ...

    @abstractmethod
    def _merge(self, write: writes.Merge) -> dict[str, int] | None: ...

    @abstractmethod
    def _append(self, write: writes.Append) -> None: ...

    @abstractmethod
    def _drop(self) -> None: ...

    def _purge(self) -> None:
        return

    def _clear_scratch(self) -> None:
        return
