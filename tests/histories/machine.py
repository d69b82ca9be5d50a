"""A state machine that writes one table's history, and what the source holds at each sync.

It runs on the model alone, so that many histories can then be played in the same syncs.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from random import Random

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.histories.model import VALUES, Column, altered, can_alter, literal
from tests.support.kills import Point

NAMES = ("a", "b", "c", "d", "e")
# A value that is listed twice is twice as likely.
POLICIES = {
    "read": [
        "change_tracking",
        "change_tracking",
        "change_tracking",
        "cdc",
        "cdc",
        "watermark",
        "full",
    ],
    "write": ["merge"] * 6 + ["append"],
    "on_schema_drift_action": [
        *("migrate_target", "migrate_target", "migrate_target", "coerce_to_target"),
        *("add_variant_column", "add_variant_column", "fail"),
    ],
    "on_schema_drift_action_handling": [
        *["do_schema_drift_action"] * 5,
        *("fail_once", "fail_once", "do_nothing", "require_approval"),
    ],
    "on_delete": ["delete", "delete", "delete", "mark", "ignore"],
    "on_widening": ["align", "migrate"],
    "on_rename": ["add_column", "follow"] * 3 + ["fail"],
    "on_changes_lost": ["reload"] * 5 + ["fail"],
    "drop_extra_columns": [False, False, True],
}
ENABLE_TRACKING = "ALTER TABLE {t} ENABLE CHANGE_TRACKING"
_CDC = "EXEC sys.sp_cdc_{}_table @source_schema = N'dbo', @source_name = N'{{name}}', "

# Hypothesis picks the rules. Their details come from dice, since it favours small and repeated
# values, and a history that costs Spark's time is never shrunk.
dice = st.runner().map(lambda machine: machine.dice)


@dataclass(frozen=True)
class Hook:
    name: str  # of the sandbox's method


@dataclass(frozen=True)
class Sync:
    steps: tuple[str | Hook, ...]  # since the sync before
    key: str
    columns: tuple[Column, ...]  # that the reader can deliver
    rows: dict[int, dict[int, object]]  # by key and column id
    happened: frozenset[str]  # so far: retype, rename, loss
    disturbed: frozenset[int]  # columns whose old values DDL has changed
    cuts: int = 0
    kill: Point | None = None


@dataclass
class History:
    settings: dict
    syncs: list[Sync] = field(default_factory=list)

    def __str__(self):
        lines = [str(self.settings)]
        for sync in self.syncs:
            lines += [*map(str, sync.steps), f"-- sync, cuts={sync.cuts}, kill={sync.kill}"]
        return "\n".join(lines)


def generate(how_many, *, syncs, number):
    """Histories of a load and further syncs, the same ones for the same `number`."""
    found = {}

    class Machine(TableHistory):
        length = syncs

        def teardown(self):
            if self.history and len(self.history.syncs) == syncs - 1 and len(self.steps) > 1:
                self.end_round()
                found.setdefault(self.name, self.history)

    options = settings(
        max_examples=30,
        stateful_step_count=6 * syncs,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    for attempt in count():
        run_state_machine_as_test(seed(f"{number}.{attempt}")(Machine), settings=options)
        if len(found) >= how_many:
            return list(found.values())[:how_many]


def _has_room(self):
    return len(self.steps) < 7


class TableHistory(RuleBasedStateMachine):
    length = 3
    history = None

    @initialize(name=st.uuids())
    def create(self, name):
        self.name, self.dice = name, Random(name.int)
        r = self.dice
        policy = {name: r.choice(values) for name, values in POLICIES.items()}
        self.reader = policy["read"]
        if self.reader == "watermark":
            policy["watermark_column"] = "rv"
        if self.reader in ("watermark", "full"):
            policy["write"] = "merge"
        if policy["write"] == "append":
            del policy["on_delete"]
        self.history, self.ids, self.key = History(policy), count(1), "id"
        self.columns = [Column(next(self.ids), name, r.choice([*VALUES])) for name in NAMES[:3]]
        self.rows, self.steps, self.instances = {}, [], []
        self.happened, self.disturbed, self.conversions = set(), set(), {}
        self.steps.append(self._creation("{t}"))
        for _ in range(r.choice([0, 2, 3, 3, 4, 4])):
            self._insert(r)
        self._enable()
        self.end_round(kill=_kill(r) if r.random() < 0.05 else None)

    def end_round(self, **trouble):
        columns = tuple(c for c in self.columns if self.reader != "cdc" or c.id in self.captured)
        rows = {key: dict(row) for key, row in self.rows.items()}
        facts = frozenset(self.happened), frozenset(self.disturbed)
        self.history.syncs.append(
            Sync(tuple(self.steps), self.key, columns, rows, *facts, **trouble)
        )
        self.steps = []

    def _done(self, r):
        """A sync is no rule of its own, as Hypothesis leaves some rules out of each history."""
        if len(self.history.syncs) < self.length - 1 and r.random() < len(self.steps) / 12:
            trouble = [
                {},
                {},
                {},
                {"kill": _kill(r)},
                {"kill": _kill(r)},
                {"cuts": r.choice([1, 99])},
            ]
            self.end_round(**r.choice(trouble))

    @rule(r=dice)
    def write_rows(self, r):
        if _has_room(self):
            r.choice([self._insert, self._update, self._update, self._delete, self._move])(r)
        self._done(r)

    @precondition(_has_room)
    @rule(r=dice)
    def add_column(self, r):
        if free := self._free_names():
            self._add(r, r.choice(free))
        self._done(r)

    @precondition(_has_room)
    @rule(r=dice)
    def drop_column(self, r):
        if len(self.columns) > 1:
            column = r.choice(self.columns)
            self.columns.remove(column)
            self.steps.append(f"ALTER TABLE {{t}} DROP COLUMN {column.name}")
            if r.random() < 0.4:
                self._add(r, column.name)
        self._done(r)

    @precondition(_has_room)
    @rule(r=dice)
    def retype_column(self, r):
        column = r.choice(self.columns)
        for type_ in r.sample([*VALUES], len(VALUES)):
            with suppress(ValueError):
                if can_alter(column.type, type_) and self._hides_nothing(column, type_):
                    new = {key: altered(row[column.id], type_) for key, row in self.rows.items()}
                    pairs = self.conversions.get(column.id, [])
                    self.conversions[column.id] = [
                        *((first, altered(now, type_)) for first, now in pairs),
                        *((self.rows[key][column.id], value) for key, value in new.items()),
                    ]
                    for key, value in new.items():
                        self.rows[key][column.id] = value
                    self._replace(column, type=type_)
                    self.steps.append(f"ALTER TABLE {{t}} ALTER COLUMN {column.name} {type_} NULL")
                    self.happened.add("retype")
                    self._update(r, column.id)
                    break
        self._done(r)

    @precondition(lambda self: _has_room(self) and self.reader != "cdc")
    @rule(r=dice)
    def rename_columns(self, r):
        first, *others = r.sample(self.columns, len(self.columns))
        way = r.choice(["free", "free", "swap", "swap", "case", "key"])
        if way == "swap" and others:
            self._rename(
                self._rename(first, "passing"), others[0].name, after=(others[0], first.name)
            )
        elif way == "case":
            self._rename(first, first.name.swapcase())
        elif way == "key" and self.reader != "change_tracking":
            old, self.key = self.key, f"{self.key}2"
            self.steps.append(f"EXEC sp_rename 'dbo.{{name}}.{old}', '{self.key}', 'COLUMN'")
            self.happened.add("rename")
        elif free := self._free_names():
            self._rename(first, r.choice(free))
        self._done(r)

    @precondition(_has_room)
    @rule(r=dice)
    def lose_changes(self, r):
        ways = [self._rebuild, self._switch_off_and_on, self._clean_up]
        if self.reader != "cdc":
            ways.append(self._truncate)
        if r.random() < 0.4:
            self.happened.add("loss")
            r.choice(ways)()
        self._done(r)

    @precondition(lambda self: _has_room(self) and self.reader == "cdc")
    @rule(r=dice)
    def capture_anew(self, r):
        if {column.id for column in self.columns} - self.captured:
            if len(self.instances) == 2:
                self._disable(self.instances.pop(0))
                self.happened.add("loss")
            self._enable()
        self._done(r)

    def _hides_nothing(self, column, type_):
        """No reader can see a type that came and went, so it must have left no mark on a value."""
        pairs = self.conversions.get(column.id, [])
        return all(altered(first, type_) == altered(now, type_) for first, now in pairs)

    def _creation(self, table):
        columns = "".join(f", {column.name} {column.type} NULL" for column in self.columns)
        version = ", rv rowversion" * (self.reader == "watermark")
        return f"CREATE TABLE {table} ({self.key} int PRIMARY KEY{columns}{version})"

    def _enable(self):
        if self.reader == "change_tracking":
            self.steps.append(ENABLE_TRACKING)
        elif self.reader == "cdc":
            self.instances.append(f"{{name}}_{next(self.ids)}")
            instance = f"@role_name = NULL, @capture_instance = N'{self.instances[-1]}'"
            self.steps.append(_CDC.format("enable") + instance)
            self.captured = {column.id for column in self.columns}

    def _disable(self, instance):
        self.steps.append(_CDC.format("disable") + f"@capture_instance = N'{instance}'")

    def _switch_off_and_on(self):
        if self.reader == "change_tracking":
            self.steps.append(ENABLE_TRACKING.replace("ENABLE", "DISABLE"))
        while self.instances:
            self._disable(self.instances.pop())
        self._enable()

    def _clean_up(self):
        if self.reader in ("change_tracking", "cdc"):
            self.steps.append(Hook(f"cleanup_{self.reader}"))

    def _truncate(self):
        self.steps.append("TRUNCATE TABLE {t}")
        self.rows.clear()

    def _rebuild(self):
        while self.instances:
            self._disable(self.instances.pop())
        self.columns.reverse()
        names = ", ".join([self.key, *(column.name for column in self.columns)])
        self.steps.append(
            f"{self._creation('dbo.{name}_new')}; "
            f"INSERT INTO dbo.{{name}}_new ({names}) SELECT {names} FROM {{t}}; DROP TABLE {{t}}; "
            "EXEC sp_rename 'dbo.{name}_new', '{name}'"
        )
        # Columns are matched by name now, and one may have another type than its namesake had.
        self.happened.add("retype")
        self.disturbed |= {column.id for column in self.columns}
        self._enable()

    def _free_names(self):
        return [name for name in NAMES if name not in {c.name.lower() for c in self.columns}]

    def _add(self, r, name):
        column, value = Column(next(self.ids), name, r.choice([*VALUES])), None
        statement = f"ALTER TABLE {{t}} ADD {name} {column.type} NULL"
        if r.random() < 0.5:
            value, constraint = r.choice(VALUES[column.type]), f"{{name}}_default{column.id}"
            statement += (
                f" CONSTRAINT {constraint} DEFAULT {literal(value)} WITH VALUES; "
                f"ALTER TABLE {{t}} DROP CONSTRAINT {constraint}"
            )
        self.steps.append(statement)
        self.columns.append(column)
        self.disturbed.add(column.id)
        for row in self.rows.values():
            row[column.id] = value

    def _replace(self, column, **changes):
        changed = self.columns[self.columns.index(column)] = replace(column, **changes)
        self.disturbed.add(column.id)
        return changed

    def _rename(self, column, name, after=None):
        if after:
            self._rename(*after)
        self.steps.append(f"EXEC sp_rename 'dbo.{{name}}.{column.name}', '{name}', 'COLUMN'")
        self.happened.add("rename")
        return self._replace(column, name=name)

    def _free_key(self, r):
        return r.choice([key for key in range(1, len(self.rows) + 3) if key not in self.rows])

    def _insert(self, r):
        key = self._free_key(r)
        row = self.rows[key] = {c.id: r.choice([*VALUES[c.type], None]) for c in self.columns}
        names = ", ".join([self.key, *(column.name for column in self.columns)])
        values = ", ".join(map(literal, [key, *row.values()]))
        self.steps.append(f"INSERT INTO {{t}} ({names}) VALUES ({values})")

    def _update(self, r, column_id=None):
        if not self.rows:
            return self._insert(r)
        key = r.choice([*self.rows])
        column = r.choice([c for c in self.columns if column_id in (None, c.id)])
        value = self.rows[key][column.id] = r.choice([*VALUES[column.type], None])
        self.steps.append(
            f"UPDATE {{t}} SET {column.name} = {literal(value)} WHERE {self.key} = {key}"
        )

    def _delete(self, r):
        if self.rows:
            del self.rows[key := r.choice([*self.rows])]
            self.steps.append(f"DELETE FROM {{t}} WHERE {self.key} = {key}")

    def _move(self, r):
        if self.rows:
            old, new = r.choice([*self.rows]), self._free_key(r)
            self.rows[new] = self.rows.pop(old)
            self.steps.append(f"UPDATE {{t}} SET {self.key} = {new} WHERE {self.key} = {old}")


def _kill(r):
    return Point(r.randint(1, 7), keeps_notes=r.random() < 0.5)
