"""Holding a table for a column that may be an excluded one, and telling what the lake has kept."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from drift.codes import Code
from drift.config import TableSettings
from drift.errors import TableHeld
from drift.schema.columns import Column, named
from drift.schema.positions import NamedColumn
from drift.source.exclusions import STRAY, Review
from drift.state.model import TableState
from drift.state.table_store import TableStore
from drift.target.protocol import Description

_OLD_FILES = "old versions and data files keep the values until they are rewritten and cleaned up"


def check_exclusions(store: TableStore, review: Review) -> None:
    """It comes before any read, so a column in doubt does not even leave its source."""
    state = store.state
    if (names := review.in_place_of(state.names)) != state.names:
        store.remember(names, review.events)
    waiting = [drift for drift in state.pending if drift.exclusion]
    if not (review.held or waiting):
        return
    events = [drift.event("hold", reason) for drift, reason in review.held.items()]
    settled = (d for d in waiting if d not in review.held and d not in state.approved)
    events += [replace(drift.event("none"), kind="cleared") for drift in settled]
    others = (drift for drift in state.pending if not drift.exclusion)
    store.stop((*others, *review.held), events)
    if review.held:
        doubts = " ".join(
            f"The column {drift.column} may be the excluded {drift.exclusion}, since {reason}."
            for drift, reason in review.held.items()
        )
        columns = ", ".join(dict.fromkeys(drift.column for drift in review.held))
        lists = "exclude_columns or hash_columns" if review.has_hashing else "exclude_columns"
        raise TableHeld(
            f"{doubts} Nothing was written. To keep {columns} out of the lake, correct {lists} so "
            "that it names the column. To let it in, run drift approve for this table.",
            Code.PERSONAL_DATA,
        )


def remains(
    store: TableStore,
    settings: TableSettings,
    review: Review,
    found: Description | None,
    describe: Callable[[str], Description | None],
) -> Iterator[str]:
    """Caveats for what the lake holds of columns that it should not. `found` is None if idle."""
    if not (settings.guarded or review.left_out):
        return
    state, is_out = store.state, _Outside(store.state, settings, review)
    if kept := [column.name for column in state.retired if is_out(column)]:
        beside = ", and perhaps the quarantine table too" if state.batches else ""
        yield (
            f"{', '.join(kept)}: excluded, but the target still has its old values{beside}; "
            f"drop_extra_columns: true drops it, unless the target is partitioned by it; "
            f"{_OLD_FILES}"
        )
    if found or state.names.get(STRAY):
        _note_strays(store, is_out, found, partial(describe, state.target))
    if strays := [column.name for column in store.state.names.get(STRAY, ())]:
        yield (
            f"{', '.join(strays)}: excluded, but the target has a column of this name that "
            f"drop_extra_columns spares, as this job did not add it; drop it by hand; {_OLD_FILES}"
        )
    for name, child in state.children.items():
        if is_out(Column(name, "")) and describe(child.target):
            yield (
                f"{child.target}: this child table still has the old values of an excluded "
                "column; drop_extra_columns drops no table, so drop it by hand, with its files"
            )
    nested = (
        f"{name}__{column.name}" if name else column.name
        for name, each in {"": state, **state.children}.items()
        if each.shape and not (name and is_out(Column(name, "")))
        for column in each.shape.columns
        if not column.declared and column.name not in each.shape.key
    )
    if inside := [name for name in nested if "__" in name and _is_named(name, settings)]:
        yield (
            f"{', '.join(inside)}: written, since exclude_columns and hash_columns do not reach "
            "into nested data; exclude the whole column that holds it"
        )


def _is_named(path: str, settings: TableSettings) -> bool:
    spellings = path, path.replace("__", "."), *path.split("__")[1:]
    return any(entry.matches(each) for entry in settings.guarded for each in spellings)


class _Outside:
    """Whether a column of the lake was made from one that the settings now leave out."""

    def __init__(self, state: TableState, settings: TableSettings, review: Review) -> None:
        self._state, self._settings, self._review = state, settings, review

    def __call__(self, column: Column) -> bool:
        shape, review = self._state.shape, self._review
        ids = {c.column_id for c in review.left_out if shape and c.identity == shape.identity}
        if column.column_id in ids:
            return True
        if shape and named(shape.columns, column.name):
            return False
        # Nested fields, child tables and replaced columns are all called column__something.
        roots = [column.name[: end.start()] for end in re.finditer(r"(?=__)|$", column.name)]
        if not column.declared and any(named(review.selected, name) for name in roots):
            return False
        entries = self._settings.exclusions
        return any(named(review.left_out, n) or any(e.matches(n) for e in entries) for n in roots)


def _note_strays(
    store: TableStore,
    is_out: _Outside,
    found: Description | None,
    describe: Callable[[], Description | None],
) -> None:
    """An adopted target may have such columns. An idle run looks only if some are on record."""
    state = store.state
    own = (*(state.shape.columns if state.shape else ()), *state.retired)
    known = {name.lower() for each in state.variants.values() for name in each}
    known |= {column.name.lower() for column in own}

    def among(description: Description | None) -> tuple[NamedColumn, ...]:
        names = (field.name for field in (description.fields if description else ()))
        others = (name for name in names if name.lower() not in known)
        return tuple(NamedColumn("", 0, name) for name in others if is_out(Column(name, "")))

    # `found` is from before this run's write, which may have dropped them.
    strays = (among(found) or state.names.get(STRAY, ())) and among(describe())
    if strays != state.names.get(STRAY, ()):
        store.remember(state.names | {STRAY: strays})
