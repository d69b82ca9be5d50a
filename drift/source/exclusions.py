"""Which columns are excluded or hashed, by where their values come from, and which might be.

An entry of the settings matches columns of the source and of the tables below it, and follows them
through renames. A column is guarded like the strictest of those that it is made from.

What must outlast a run is kept in the state's `names`, under `kind:entry of the settings`:

    exclude_columns, pattern   the columns that a name or a pattern has matched
    field                      nothing; the entry has matched a field of nested data
    inside                     by its name in an entry such as doc__email, the column doc
    vanished                   matched columns that are gone, while no successor is known
    suspect                    columns that were kept out under another name, or in another table
    held, allowed              those that wait for a person, and those that one has approved
    seen                       every column that raises no question
    stray                      from earlier releases; it is dropped
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from drift.config import TableSettings
from drift.config.column_names import NamePattern
from drift.config.guard import Guard, Rule, Treatment, strictest
from drift.schema.columns import Column, Shape, named
from drift.schema.events import Detail, Drift, SchemaEvent
from drift.schema.positions import NamedColumn, NamedColumns
from drift.source.lineage import UNSEEN, Lineage

MATCHED = ("exclude_columns", "pattern")
SEEN, FIELD = "seen:", "field"
_KINDS = (*MATCHED, FIELD, "inside", "vanished", "suspect", "held", "allowed", "seen", "stray")
_NO_LINEAGE = Lineage()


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
    guard: Guard = field(default_factory=Guard)  # for names in the lake, and for nested data
    made_from: Mapping[str, str] = field(default_factory=dict)  # of those guarded for a source

    def treatment(self, name: str) -> Treatment | None:
        """Of a column of the source."""
        is_excluded = any(column.name == name for column in self.excluded)
        return "exclude" if is_excluded else "hash" if name in self.hashed else None

    def in_place_of(self, names: NamedColumns) -> NamedColumns:
        others = {slot: each for slot, each in names.items() if slot.split(":")[0] not in _KINDS}
        return others | self.memory


def columns_of(shape: Shape) -> list[NamedColumn]:
    return [NamedColumn(shape.identity or "", c.column_id or 0, c.name) for c in shape.columns]


def now_of(earlier: NamedColumn, columns: Sequence[NamedColumn]) -> NamedColumn | None:
    """The same column today. A rebuilt table has new ids, and a DataFrame has none."""
    if same := [c for c in columns if earlier.identity and c.identity == earlier.identity]:
        return next((c for c in same if c.column_id == earlier.column_id), None)
    return named(columns, earlier.name)


def slots(memory: NamedColumns, *kinds: str) -> Iterator[tuple[str, tuple[NamedColumn, ...]]]:
    for slot, columns in memory.items():
        kind, _, entry = slot.partition(":")
        if kind in kinds:
            yield entry, columns


def with_matches(memory: NamedColumns, others: Iterable[NamedColumns]) -> NamedColumns:
    """With what the guards of the same table's other targets have matched."""
    merged = dict(memory)
    for slot, columns in (pair for other in others for pair in other.items()):
        if slot.partition(":")[0] in (*MATCHED, "inside", "vanished"):
            merged[slot] = tuple(dict.fromkeys((*merged.get(slot, ()), *columns)))
        elif slot == SEEN:
            merged.setdefault(slot, columns)
    return merged


def has_matched(entry: str, memory: NamedColumns) -> bool:
    return any(f"{kind}:{entry.lower()}" in memory for kind in (*MATCHED, FIELD))


def excluded_by(
    entry: NamePattern, columns: Sequence[NamedColumn], before: NamedColumns
) -> tuple[str, list[NamedColumn], list[NamedColumn]]:
    """Its slot, the columns that it excludes, and those that it excluded in the last run."""
    tables = ([c for c in columns if c.identity == each] for each in _identities(columns))
    exact = [column for each in tables if (column := named(each, entry))]
    slot = f"exclude_columns:{entry.lower()}"
    found, earlier = exact, [*before.get(slot, ())]
    if entry.is_pattern:
        # A table that has a column called Paid? reads the entry as that name.
        if not (exact or slot in before):
            slot, found = f"pattern:{entry.lower()}", [c for c in columns if entry.matches(c.name)]
        # It also takes over from the entries that it has replaced, as *ssn* from ssn.
        earlier += (c for old, each in slots(before, *MATCHED) if entry.matches(old) for c in each)
    followed = filter(None, (now_of(each, columns) for each in earlier))
    return slot, [*dict.fromkeys((*found, *followed))], [*dict.fromkeys(earlier)]


def _identities(columns: Sequence[NamedColumn]) -> Iterable[str]:
    return dict.fromkeys(column.identity for column in columns)


def review(
    shape: Shape,
    settings: TableSettings,
    before: NamedColumns,
    *,
    wanted: Collection[str] | None,
    hints: Hints,
    approved: Collection[Drift] = (),
    synced: Shape | None = None,
    retired: Sequence[Column] = (),
    lineage: Lineage = _NO_LINEAGE,
) -> Review:
    """`shape` has all the source's columns, and `wanted` those that `columns` lists, if set."""
    look = _Look(columns_of(shape), lineage, settings.guard, before, synced)
    stored = columns_of(replace(synced, columns=(*synced.columns, *retired))) if synced else []
    for rule in look.guard.rules:
        look.match(rule, stored)
    look.follow_documents()
    treatments = {column: look.treatment(column) for column in look.columns}
    taken = [
        column
        for column in look.columns
        if treatments[column] != "exclude" and (wanted is None or column.name in wanted)
    ]
    selected = [column for column in taken if not treatments[column]]
    look.allow(approved)
    look.doubt_near_misses((e for e in settings.guarded if e in hints.unknown), selected)
    look.doubt_suspects(hints.suspects, selected)
    look.doubt_origins(settings.json_columns, selected)
    if wanted is None:
        look.doubt_successors(selected)
    look.remember(is_guarded=wanted is not None)
    types, left_out = {c.name: c.type for c in shape.columns}, set(look.columns) - set(taken)
    return Review(
        selected=tuple(taken),
        left_out=tuple(column for column in look.columns if column in left_out),
        excluded=tuple(column for column in look.columns if treatments[column] == "exclude"),
        held={
            Drift(column.name, types[column.name], "", exclusion=entry): reason
            for (column, entry), reason in look.held.items()
        },
        memory=look.memory,
        events=tuple(dict.fromkeys(look.events)),
        hashed=tuple(column.name for column in taken if treatments[column]),
        guard=look.guard,
        made_from=look.made_from,
    )


class _Look:
    """One look at a table's columns, against what the last one remembered."""

    def __init__(
        self,
        columns: list[NamedColumn],
        lineage: Lineage,
        guard: Guard,
        before: NamedColumns,
        synced: Shape | None,
    ) -> None:
        self.columns, self._lineage, self.guard = columns, lineage, guard
        self._before = {
            slot: tuple(map(self._as_followed, each)) if slot.startswith(MATCHED) else each
            for slot, each in before.items()
        }
        # A view's column has no id, so the one that it passes on is followed in its place.
        own = (column for column in columns if not lineage.is_passed_on(column.name))
        self._matchable = [*own, *lineage.below]
        # A state that is older than this record still has the columns that it synced.
        self._seen = before.get(SEEN, columns_of(synced) if synced else ())
        self._rules: dict[NamedColumn, list[Rule]] = defaultdict(list)
        self._vanished: dict[str, list[NamedColumn]] = {}
        self._newly_matched: set[str] = set()
        self._escaped: list[tuple[str, tuple[NamedColumn, ...]]] = []
        self.made_from: dict[str, str] = {}
        self.held: dict[tuple[NamedColumn, str], str] = {}
        self.memory: NamedColumns = {}
        self.events: list[SchemaEvent] = []

    def _as_followed(self, earlier: NamedColumn) -> NamedColumn:
        """A view's column may have been renamed to the name that it has in the table below."""
        now = now_of(earlier, self.columns)
        if now and now.identity == earlier.identity and self._lineage.is_passed_on(now.name):
            return self._lineage.sources[now.name][0]
        return earlier

    def match(self, rule: Rule, stored: Sequence[NamedColumn]) -> None:
        """`stored` are the lake's columns. A new entry may have a name that only those still do."""
        entry = rule.entry
        slot, found, earlier = excluded_by(entry, self._matchable, self._before)
        in_lake = [c for c in stored if slot not in self._before and entry.matches(c.name)]
        with_ids = (
            now_of(self._as_followed(c), self._matchable)
            for c in in_lake
            if c.identity and c.column_id
        )
        found += [column for column in with_ids if column and column not in found]
        for column in (each for each in found if not rule.spares(each.name)):
            self._rules[column].append(rule)
        self._newly_matched |= set() if slot in self._before else {c.name for c in found}
        if found or earlier or in_lake or slot in self._before:
            self.memory[slot] = tuple(found)
        gone = [
            c for old, each in slots(self._before, "vanished") if entry.matches(old) for c in each
        ]
        if self._before.get(slot) == () and SEEN not in self._before:
            gone.append(NamedColumn("", 0, str(entry)))
        for each in (column for column in earlier if not rule.spares(column.name)):
            if each.identity.startswith(UNSEEN):
                self._escaped.append((str(entry), self._in_place_of(each.name)))
            if not (now := now_of(each, self._matchable)):
                gone.append(each)
            elif rule.spares(now.name):
                self._escaped.append((str(entry), (replace(now, identity=""),)))
            elif now.name != each.name and rule.treatment == "exclude":
                detail = Detail(old_name=each.name, remarks=("it stays excluded",))
                self.events.append(
                    SchemaEvent("renamed", now.name, action="exclude", detail=detail)
                )
        if gone := [each for each in gone if not named(found, each.name)]:
            self._vanished[str(entry)] = gone

    def _in_place_of(self, name: str) -> tuple[NamedColumn, ...]:
        """With no ids, only the order tells that a column may have taken another's name."""
        if not (before := named(self._seen, name)):
            return ()
        place, now = self._seen.index(before), named(self.columns, name)
        if now:
            is_swap = len(self.columns) == len(self._seen) and self.columns[place] != now
            return (self.columns[place],) if is_swap else ()
        # The column whose name it took stood before it or after it.
        return tuple(self.columns[max(0, place - 1) : place + 1])

    def follow_documents(self) -> None:
        """The entry doc__email goes on guarding that field once doc has another name."""
        known = [
            (name, self._today(columns))
            for name, columns in slots(self._before, "inside", "json_columns")
        ]
        aliases: dict[str, tuple[str, ...]] = defaultdict(tuple)
        for name, columns in (*known, *((c.name.lower(), [c]) for c in self.columns)):
            if any(rule.reaches_into(name) for rule in self.guard.rules):
                self._keep("inside", name, columns)
            for column in (each for each in columns if each.name.lower() != name):
                aliases[column.name.lower()] += (name,)
        self.guard = replace(self.guard, aliases=dict(aliases))

    def treatment(self, column: NamedColumn) -> Treatment | None:
        sources = self._lineage.sources.get(column.name, ())
        itself = sources[0] if self._lineage.is_passed_on(column.name) else column
        rules = [*self._rules[itself]]
        for source in () if self.guard.allows(column.name) else sources:
            if (inherited := self._rules_of(source)) and not rules:
                self.made_from[column.name] = source.name
            rules += inherited
        return strictest(rule.treatment for rule in rules)

    def _rules_of(self, source: NamedColumn) -> list[Rule]:
        if source.identity:
            return self._rules[source]
        document = named(self._matchable, source.name.partition("__")[0])
        return [*self.guard.rules_for(source.name), *(self._rules[document] if document else ())]

    def doubt_origins(self, json_columns: Sequence[str], selected: list[NamedColumn]) -> None:
        """What cannot be traced must not pass for harmless."""
        lineage, guard = self._lineage, self.guard
        documents = {name.lower() for name in json_columns} | guard.aliases.keys()
        for column in (each for each in selected if guard.rules and not guard.allows(each.name)):
            possible = lineage.possible.get(column.name, ())
            sources = lineage.sources.get(column.name, ())[lineage.is_passed_on(column.name) :]
            doubts = [
                (rule, f"it is an expression that may use {source.name}")
                for source in possible
                for rule in self._rules_of(source)
            ]
            doubts += [
                (rule, f"it is made from {source.name}, which may have such a field")
                for source in (*sources, *possible)
                if source.name.lower() in documents and column.name.lower() not in documents
                for rule in guard.last_steps(source.name)
            ]
            if column.name in lineage.untraced:
                reason = "it is an expression, and the login cannot tell all that it is made from"
                doubts += [(rule, reason) for rule in guard.rules]
            for rule, reason in doubts:
                self._doubt(column, str(rule.entry), reason)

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
                is_waiting = column in shown and not self.guard.allows(column.name)
                if is_waiting or entry.is_near(column.name):
                    reason = f"its name is close to {entry}, which matches no column"
                    self._doubt(column, str(entry), reason)

    def doubt_suspects(self, hinted: NamedColumns, selected: list[NamedColumn]) -> None:
        suspects = [*hinted.items(), *slots(self._before, "suspect"), *self._usurpers()]
        suspects += self._escaped
        for name, columns in suspects:
            for column in self._today(columns):
                reason = "it was kept out of the lake under another name, here or in another table"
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
        if sum(column.name in self._newly_matched for column in new) >= len(gone):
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
        self.memory |= {f"{FIELD}:{entry}": () for entry, _ in slots(self._before, FIELD)}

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
