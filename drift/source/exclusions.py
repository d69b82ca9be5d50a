"""Which columns stay out of the lake, and which might be one of them under another name.

A hashed column is guarded in the same way, since its clear values must stay out.

What must outlast a run is kept in the state's `names`, under `kind:entry of the settings`:

    exclude_columns, pattern   the columns that a name or a pattern has matched
    vanished                   those of them that are gone, while no successor is known
    suspect                    columns that were kept out under another name, or in another table
    held, allowed              those that wait for a person, and those that one has approved
    seen                       every column that raises no question
    stray                      excluded columns of the target that did not come from this source
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from drift.config import TableSettings
from drift.config.column_names import NamePattern
from drift.schema.columns import Shape, named
from drift.schema.events import Detail, Drift, SchemaEvent
from drift.schema.positions import NamedColumn, NamedColumns

MATCHED = ("exclude_columns", "pattern")
SEEN, STRAY = "seen:", "stray:"
_KINDS = (*MATCHED, "vanished", "suspect", "held", "allowed", "seen", "stray")


@dataclass(frozen=True)
class Hints:
    """What only the other tables can tell."""

    unknown: Collection[str] = ()  # entries that have never matched, and so may be misspelt
    suspects: NamedColumns = field(default_factory=dict)  # by the name that kept them out


@dataclass(frozen=True)
class Review:
    selected: tuple[NamedColumn, ...]
    left_out: tuple[NamedColumn, ...]  # by exclude_columns or by columns
    excluded: tuple[NamedColumn, ...]
    held: Mapping[Drift, str]  # each with its reason
    memory: NamedColumns
    events: tuple[SchemaEvent, ...]
    hashed: tuple[str, ...] = ()  # of the selected
    has_hashing: bool = False

    def in_place_of(self, names: NamedColumns) -> NamedColumns:
        others = {slot: each for slot, each in names.items() if slot.split(":")[0] not in _KINDS}
        return others | self.memory


def columns_of(shape: Shape) -> list[NamedColumn]:
    return [NamedColumn(shape.identity or "", c.column_id or 0, c.name) for c in shape.columns]


def now_of(earlier: NamedColumn, columns: Sequence[NamedColumn]) -> NamedColumn | None:
    """The same column today. A rebuilt table has new ids, and a DataFrame has none."""
    if earlier.identity and columns and earlier.identity == columns[0].identity:
        return next((c for c in columns if c.column_id == earlier.column_id), None)
    return named(columns, earlier.name)


def slots(memory: NamedColumns, *kinds: str) -> Iterator[tuple[str, tuple[NamedColumn, ...]]]:
    for slot, columns in memory.items():
        kind, _, entry = slot.partition(":")
        if kind in kinds:
            yield entry, columns


def has_matched(entry: str, memory: NamedColumns) -> bool:
    return any(f"{kind}:{entry.lower()}" in memory for kind in MATCHED)


def excluded_by(
    entry: NamePattern, columns: Sequence[NamedColumn], before: NamedColumns
) -> tuple[str, list[NamedColumn], list[NamedColumn]]:
    """Its slot, the columns that it excludes, and those that it excluded in the last run."""
    slot, exact = f"exclude_columns:{entry.lower()}", named(columns, entry)
    found, earlier = [exact] if exact else [], [*before.get(slot, ())]
    if entry.is_pattern:
        # A table that has a column called Paid? reads the entry as that name.
        if not (exact or slot in before):
            slot, found = f"pattern:{entry.lower()}", [c for c in columns if entry.matches(c.name)]
        # It also takes over from the entries that it has replaced, as *ssn* from ssn.
        earlier += (c for old, each in slots(before, *MATCHED) if entry.matches(old) for c in each)
    followed = filter(None, (now_of(each, columns) for each in earlier))
    return slot, [*dict.fromkeys((*found, *followed))], [*dict.fromkeys(earlier)]


def review(
    shape: Shape,
    settings: TableSettings,
    before: NamedColumns,
    *,
    wanted: Collection[str] | None,
    hints: Hints,
    approved: Collection[Drift] = (),
    synced: Shape | None = None,
) -> Review:
    """`shape` has all the source's columns, and `wanted` those that `columns` lists, if set."""
    look = _Look(columns_of(shape), before, synced)
    for entry in settings.guarded:
        look.exclude(entry, is_hashed=entry not in settings.exclusions)
    taken = [
        column
        for column in look.columns
        if column not in look.excluded and (wanted is None or column.name in wanted)
    ]
    selected = [column for column in taken if column not in look.hashed]
    look.allow(approved)
    look.doubt_near_misses((e for e in settings.guarded if e in hints.unknown), selected)
    look.doubt_suspects(hints.suspects, selected)
    if wanted is None:
        look.doubt_successors(selected)
    look.remember(is_guarded=wanted is not None)
    types, left_out = {c.name: c.type for c in shape.columns}, set(look.columns) - set(taken)
    return Review(
        selected=tuple(taken),
        left_out=tuple(column for column in look.columns if column in left_out),
        excluded=tuple(dict.fromkeys(look.excluded)),
        held={
            Drift(column.name, types[column.name], "", exclusion=entry): reason
            for (column, entry), reason in look.held.items()
        },
        memory=look.memory,
        events=tuple(dict.fromkeys(look.events)),
        hashed=tuple(column.name for column in taken if column in look.hashed),
        has_hashing=bool(settings.hash_columns),
    )


class _Look:
    """One look at a table's columns, against what the last one remembered."""

    def __init__(
        self, columns: list[NamedColumn], before: NamedColumns, synced: Shape | None
    ) -> None:
        self.columns, self._before = columns, before
        # A state that is older than this record still has the columns that it synced.
        self._seen = before.get(SEEN, columns_of(synced) if synced else ())
        self._vanished: dict[str, list[NamedColumn]] = {}
        self._newly_excluded: list[NamedColumn] = []
        self.excluded: list[NamedColumn] = []
        self.hashed: set[NamedColumn] = set()
        self.held: dict[tuple[NamedColumn, str], str] = {}
        self.memory: NamedColumns = {}
        self.events: list[SchemaEvent] = []

    def exclude(self, entry: NamePattern, *, is_hashed: bool) -> None:
        slot, found, earlier = excluded_by(entry, self.columns, self._before)
        (self.hashed.update if is_hashed else self.excluded.extend)(found)
        self._newly_excluded += () if slot in self._before else found
        if found or earlier or slot in self._before:
            self.memory[slot] = tuple(found)
        gone = [
            c for old, each in slots(self._before, "vanished") if entry.matches(old) for c in each
        ]
        if self._before.get(slot) == () and SEEN not in self._before:
            gone.append(NamedColumn("", 0, str(entry)))
        for each in earlier:
            if not (now := now_of(each, self.columns)):
                gone.append(each)
            elif now.name != each.name and not is_hashed:
                detail = Detail(old_name=each.name, remarks=("it stays excluded",))
                self.events.append(
                    SchemaEvent("renamed", now.name, action="exclude", detail=detail)
                )
        if gone := [each for each in gone if not named(found, each.name)]:
            self._vanished[str(entry)] = gone

    def allow(self, approved: Collection[Drift]) -> None:
        decided = {(drift.column, drift.exclusion.lower()) for drift in approved if drift.exclusion}
        for entry, columns in slots(self._before, "allowed"):
            self._keep("allowed", entry, self._today(columns))
        for entry, columns in slots(self._before, "held"):
            chosen = [each for each in columns if (each.name, entry) in decided]
            self._keep("allowed", entry, self._today(chosen))

    def doubt_near_misses(
        self, unknown: Iterable[NamePattern], selected: list[NamedColumn]
    ) -> None:
        for entry in unknown:
            shown = self._today(self._before.get(f"held:{entry.lower()}", ()))
            for column in selected:
                if column in shown or entry.is_near(column.name):
                    reason = f"its name is close to {entry}, which matches no column"
                    self._doubt(column, str(entry), reason)

    def doubt_suspects(self, hinted: NamedColumns, selected: list[NamedColumn]) -> None:
        suspects = [*hinted.items(), *slots(self._before, "suspect"), *self._usurpers()]
        for name, columns in suspects:
            for column in self._today(columns):
                reason = "it was kept out of the lake before a rename of the column or its table"
                if column in selected and self._doubt(column, name.lower(), reason):
                    self._keep("suspect", name, [column])

    def _usurpers(self) -> Iterator[tuple[str, tuple[NamedColumn, ...]]]:
        """Columns that `columns` left out, and that have since taken a name in that list."""
        lists = dict(slots(self._before, "columns"))
        listed = self._today(column for columns in lists.values() for column in columns)
        for each in self._seen if lists else ():
            now = now_of(each, self.columns)
            is_renamed = now and now.name.lower() != each.name.lower()
            if now and is_renamed and now not in listed and now.name.lower() in lists:
                yield each.name, (now,)

    def doubt_successors(self, selected: list[NamedColumn]) -> None:
        if not self._vanished:
            return
        new = set(self.columns) - set(self._today(self._seen))
        gone = {each.name for columns in self._vanished.values() for each in columns}
        if len(new.intersection(self._newly_excluded)) >= len(gone):
            return  # Somebody has put the successors into the settings.
        for entry, columns in self._vanished.items():
            reason = f"it is new, and the excluded {', '.join(c.name for c in columns)} is gone"
            doubts = [self._doubt(column, entry, reason) for column in selected if column in new]
            # Once a person has seen what came after it, later columns are ordinary ones.
            if any(doubts) or not doubts:
                self._keep("vanished", entry, columns)

    def remember(self, *, is_guarded: bool) -> None:
        if is_guarded or any(slots(self.memory, *MATCHED)):
            doubted = {column for column, _ in self.held}
            # The next DataFrame may bring back a column that this one lacks.
            absent = (c for c in self._seen if not (c.identity or named(self.columns, c.name)))
            self.memory[SEEN] = (*(c for c in self.columns if c not in doubted), *absent)
        self._keep("stray", "", self._before.get(STRAY, ()))

    def _doubt(self, column: NamedColumn, entry: str, reason: str) -> bool:
        if column in self.memory.get(f"allowed:{entry.lower()}", ()):
            return False
        if not any((c, e.lower()) == (column, entry.lower()) for c, e in self.held):
            self.held[column, entry] = reason
            self._keep("held", entry, [column])
        return True

    def _today(self, earlier: Iterable[NamedColumn]) -> list[NamedColumn]:
        found = ((each, now_of(each, self.columns)) for each in earlier)
        return [now or each for each, now in found if now or not each.identity]

    def _keep(self, kind: str, entry: str, columns: Iterable[NamedColumn]) -> None:
        slot = f"{kind}:{entry.lower()}"
        if kept := tuple(dict.fromkeys((*self.memory.get(slot, ()), *columns))):
            self.memory[slot] = kept
