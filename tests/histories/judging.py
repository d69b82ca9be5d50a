"""Takes one history through its runs, and judges each. It knows only the public API."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

import drift
from tests.histories import extras
from tests.histories.drawing import BY_HAND
from tests.histories.history import Hook, N, key_of
from tests.histories.modes import Appended, Log, Mirror
from tests.histories.past import Past
from tests.histories.settings import NAMES
from tests.histories.source import listed
from tests.histories.stops import reason_for, reason_for_twin, wait_end
from tests.histories.values import SURROGATE
from tests.histories.versions import Versions
from tests.support import lake

_RUNS_TO_RECOVER = 4
_ODD = {"order_no": "Order No", "x_y": "x.y", "50_net": "50% (net)"}
_NAMED = {
    **{name: column for column, name in NAMES["column_names"].items()},
    "gone_at": "_drift_deleted_at",
    "since": "_drift_valid_from",
    "until": "_drift_valid_to",
}


class Fault(Exception):
    pass


@dataclass(frozen=True)
class Call:
    """Histories that ask for the same call share it."""

    command: str
    control: str
    flag: str | None = None
    has_output: bool = False
    kill: tuple[int, bool] | None = field(default=None, compare=False)
    cuts: int = field(default=0, compare=False)


class Judge:
    """`play` yields calls, and is sent each one's result and the table's status after it."""

    def __init__(self, history, stage, database):
        self.history, self.stage, self.database = history, stage, database
        self.table_name, self.past = f"{database}.dbo.{history.listed}", Past()
        self.result = self.status = self.mode = self.target = self.version = None
        self.stored, self.told, self.public, self.is_unfinished = [], [], set(), False
        self.has_differed, self.twin, self.twins_rows = False, None, None
        self.peer, self.is_done = None, False  # the twin's judge, if it has a history too
        self.is_due = False
        self.past.once = history.once
        self.past.clock = None if history.moves_clock else stage.server.now
        self.past.is_by_name = bool(history.through) or "combine_as" in history.once
        self.second = extras.SecondTarget(self.past) if "two targets" in history.once else None
        self.clear, self.has_own_objects = extras.in_clear(history), False

    @property
    def destination(self):
        return f"first{self.history.number}" if self.second else None

    @property
    def name(self):
        """The entry with no destination takes the table's name while it is listed."""
        return self.table_name + f" as {self.destination}" * self.past.now.has_second

    def _call(self, command, round_, flag=None, *more):
        return Call(command, round_.control, flag, "output" in self.history.once, *more)

    def play(self, lag=0):
        for index, each in enumerate(self.history.rounds):
            yield from self._round(each)
            for _ in range(0 if index else lag):
                yield from self._round(self._quiet())
        yield from self._recover()
        self.is_done = True
        while self.peer and self.result.ok:  # Its rows must outlast all that the twin does.
            is_last = self.peer.is_done
            yield from self._round(self._quiet())
            if is_last:
                return
        if self.result.ok and self.past.now.reader != "full":
            version = self.version
            yield from self._round(self._quiet())
            seen = self.result.status, self.result.schema_update, self.version
            self._require(seen == ("unchanged", [], version), f"an idle run gave {seen}")
        if self.result.ok and "erasure" in self.history.once:
            yield from self._erase()

    def _erase(self):
        """The key's rows go from every target, no others do, and a reload brings none back."""
        past, round_ = self.past, self._quiet()
        if past.ever("key", "lost state", "by hand") or not (row := extras.deleted_row(past)):
            return
        if self.second and not (round_.has_second and self.second.result.ok):
            return
        targets = [self.target, *([self.second.result.target] if self.second else [])]
        numbers = extras.numbers_of_key(past, row)

        def counts():
            return [Counter(map(self._entry, self._rows(each))) for each in targets]

        before, key = counts(), {c.name: row[c.id] for c in round_.key}
        erased = {key_of(row, round_.key)}
        others = [{e: n for e, n in each.items() if e[1] not in erased} for each in before]
        drift.erase(
            self.stage.settings([self], round_.control), self.name, key, spark=self.stage.spark
        )
        self.told.append(f"erased {key}")
        self.stage.counts["erasures that removed rows" if others != before else "erasures"] += 1
        self._require(counts() == others, f"an erasure left {counts()}, and not {others}")
        result, _ = yield self._call("sync", round_, "reload")
        self._tell("sync", result)
        back = numbers & {number for each in counts() for number, _ in each}
        self._require(not back, f"the erased rows {back} are back")

    def _entry(self, stored):
        key = self.past.now.key
        return stored["n"], key_of({c.id: stored.get(c.name.lower()) for c in key}, key)

    def _round(self, round_):
        if round_.approves and self._waits():
            self._approve()
        self.past.begin(round_)
        if self.second:
            self.second.begin(round_)
        self._change_source(round_)
        if round_.by_hand and self.mode:
            self._write_by_hand(round_.by_hand)
        if round_.repairs and self.mode and round_.control == self.past.rounds[-2].control:
            result, self.status = yield self._call("verify", round_, "repair")
            self._tell("repair", result)
            self._look()
        yield from self._sync(round_)
        if round_.verifies and self.mode and not self.is_unfinished:
            yield from self._verify(round_)

    def _sync(self, round_):
        version, status, past = self.version, self.status, self.past
        call = self._call("sync", round_, round_.flag, round_.kill, round_.cuts)
        newest = self._newest_commit()
        self.result, self.status = result, _ = yield from self._when_due(call)
        self._tell("sync", result)
        self.stage.counts.update(f"event: {event.kind}" for event in result.schema_update)
        self.target = result.target or self.target
        # Appended rows have no column of ours, so without its state their target may be a mirror.
        is_adopted = result.ok and past.lately("lost state") and past.settings["write"] == "merge"
        if is_adopted and type(self.mode) is Appended:
            self.mode = Mirror(past)
        self._look()
        self._check_own_objects()
        if round_.has_second:
            self._check_second()
        if has_gap := result.error_code == "history_gap":  # It is a good run in all else.
            may_lose = past.lately("loss", "key", "feed") and past.settings["write"] != "merge"
            self._require(may_lose, f"nothing justifies the gap: {result.error}")
            self.result = result = replace(result, status="ok", error=None)
        if result.ok:
            self._require(self.mode, "there is no target")
            self._require(self.mode.write == round_.settings["write"], "the mode changed")
            self._require_none(self.mode.complete(self.stored))
            self._require_no_old_secret()
            # A sync mends what `verify` has found, but only a proof of all rows shows that.
            is_unmended = self.has_differed and round_.reader == "watermark"
            fitting = ("ok", "differs") if is_unmended else ("ok",)
            fitting += ("overdue",) * (past.settings.get("verify_every") == "1s")
            fitting = ("failed",) if has_gap else fitting
            self._require(self.status.status in fitting, f"status says {self.status.status}")
            past.caught_up()
        elif result.error != "killed":
            reason = reason_for(result.error, past)
            reason = reason or (self.peer and reason_for_twin(result.error, self.peer.past))
            self._require(reason, f"nothing justifies the stop: {result.error}")
            self.stage.counts[f"stop: {reason}"] += 1
            self._require(not self.status.ok, "status is ok after a stop")
            self._wait(round_, reason, newest)
            # Finishing a killed run's work may move both to where that run had come.
            # A proof comes once the changes are written.
            is_twins = self.peer or (self.twin and len(past.rounds) == 1)
            if not (self.is_unfinished or is_twins) and "Error proving" not in result.error:
                # A guarded column's values go before the table is read, whatever stops it then.
                is_guarding = "exclude_columns" in past.settings and any(
                    re.match("(remove|hash) the stored ", step) for step in result.steps
                )
                is_unwritten = self.version == version or is_guarding
                self._require(is_unwritten, "a run that stopped wrote to the target")
                if status and "lost state" not in round_.events:
                    self._require(self.status.position == status.position, "a stop moved on")
        self.is_unfinished = result.error == "killed" or (self.is_unfinished and not result.ok)

    def _wait(self, round_, reason, newest):
        """The model is not told of this cleanup, so the table must lose nothing by it."""
        past, is_keeping = self.past, self.status.is_keeping
        is_on = past.settings.get("keep_changes", True)
        self._require(is_on or not is_keeping, "it keeps its changes, against its settings")
        has_feed = past.synced and past.synced.reader == round_.reader == round_.feed
        is_intact = not (past.lately("loss", "feed", "key", "read", "lost state") or round_.cuts)
        # It is reloaded anyway if it may have been truncated, or if its filter's column is new.
        is_intact &= not re.search("as after a truncate|that where names", str(self.result.steps))
        if is_on and has_feed and is_intact and reason in ("drift", "frozen", "rename"):
            self._require(is_keeping or "Error proving" in self.result.error, "it keeps nothing")
        # An idle database gets a commit every few minutes, which no run has seen then.
        is_alone = "cleanups" in self.history.once and not self.second
        if is_keeping and is_alone and newest == self._newest_commit():
            self.stage.counts["cleanups while it waited"] += 1
            self._run(Hook(f"cleanup_{round_.feed}"))

    def _newest_commit(self):
        if "cleanups" in self.history.once and self.past.now.feed == "cdc":
            return self.stage.connection(self.database).rows("SELECT sys.fn_cdc_get_max_lsn()")
        return None

    def _when_due(self, call):
        """If the table is skipped, another sync follows as though its time had passed."""
        newest = partial(lake.newest_version, self.stage.format, self.target)
        version = self.mode and newest()
        result, status = yield call
        if result.status != "skipped":
            return result, status
        self._tell("sync", result)
        is_well = self.mode and (self.result.ok or self.is_unfinished)
        self._require(is_well and "every" in self.past.settings and not call.flag, "it is skipped")
        self._require(self.twin or newest() == version, "a skipped table was written")
        self.is_due = True
        answer = yield call
        self.is_due = False
        return answer

    def _check_second(self):
        result, fmt = self.second.result, self.stage.format
        self._tell("second target", result)
        is_there = result.target and lake.newest_version(fmt, result.target) is not None
        self._require_no_leak(lake.read_newest_rows(fmt, result.target) if is_there else [])
        faults = self.second.faults(self._rows(result.target) if is_there else None)
        self._require_none(f"in the second target, {fault}" for fault in faults)

    def _check_own_objects(self):
        if self.has_own_objects:
            self._require(extras.has_own_objects(self.target), "a user's index or grant is gone")
        elif self.mode and self.stage.format == "postgres" and "own objects" in self.history.once:
            extras.add_own_objects(self.target)
            self.has_own_objects = True

    def _verify(self, round_):
        result, _ = yield self._call("verify", round_)
        self._tell("verify", result)
        self.has_differed |= result.status == "differs"
        if self.result.status == "held" or self.status.pending_drift:
            self._require(not result.ok, "verify is ok for a table that waits")
        elif self.result.ok and not self.past.now.retyped:
            self._require(result.ok, f"verify is not ok after a good run: {result.error}")

    def _recover(self):
        """Do as each message says. A table must not then stop for the same thing again."""
        for _ in range(_RUNS_TO_RECOVER):
            error, now = self.result.error or "", self.past.now
            if end := wait_end(error):
                yield from self._round(self._quiet(flag=now.flag))
                # The twin's approval migrates the target that both share.
                is_migrated = self.peer and self.peer.past.approved and self.result.ok
                is_same = wait_end(self.result.error) == end
                self._require(is_same or is_migrated, "a retry ended or moved a wait")
                self.stage.counts["retries in a wait"] += 1
            if error == "killed" or "the next run applies" in error:
                remedy = {}
            elif "no record of it" in error or "belongs to" in error:
                remedy = {"flag": "adopt"}
            elif "Changes were lost" in error:
                remedy = {"flag": "reload"}
            elif now.cuts > 1 and self.result.status != "held":
                remedy = {}
            elif "approve" in error and self._waits():
                remedy = {"approves": True}
            else:
                return
            if self.result.ok:
                return
            yield from self._round(self._quiet(**remedy))
            self._require(self.result.error != error, f"it is stuck after {remedy}: {error}")

    def _quiet(self, **how):
        nothing = {"changes": (), "events": frozenset(), "steps": (), "cuts": 0}
        nothing |= dict.fromkeys(("approves", "by_hand", "repairs", "flag", "kill", "verifies"))
        return replace(self.past.now, **nothing | how)

    def _waits(self):
        is_stopped = self.result and not self.result.ok and self.result.error != "killed"
        return is_stopped and (self.result.status == "held" or self.status.pending_drift)

    def _approve(self):
        settings = self.stage.settings([self], self.past.now.control)
        shown = drift.approve(settings, self.name, by="a history").message
        self.past.approved.append((shown, self.past.now))
        self.past.is_secret_let_in |= "exclud" in shown
        self.told.append("approved")
        self.stage.counts["approvals"] += 1

    def _run(self, step):
        box = self.stage.server.sandbox
        if step == Hook("cleanup_cdc"):
            box.cleanup_cdc(self.stage.on_server(self.database))
        elif isinstance(step, Hook) and step.minutes is not None:
            self.stage.move_clock(step)
        elif isinstance(step, Hook):
            box.cleanup_change_tracking(
                self.stage.on_server(self.database), f"dbo.[{self.history.table}]"
            )
        else:
            self.stage.connection(self.database).run(step)

    def _change_source(self, round_):
        connection = self.stage.connection(self.database)
        for step in round_.steps:
            self._run(step)
        columns = [c for c in round_.columns if c.role != "fixed" or c.id == N]
        expected = [tuple(row[c.id] for c in columns) for row in round_.rows]
        if round_.steps and not any(SURROGATE in row for row in expected):
            rows = connection.rows(f"SELECT {listed(columns)} FROM dbo.[{self.history.table}]")
            self._require(sorted(rows) == sorted(expected), "the model of the source is wrong")

    def _write_by_hand(self, what):
        numbers = {row["n"] for row in self.stored} & {row[N] for row in self.past.now.wanted}
        if numbers and (what == "add a column" or isinstance(self.mode, Mirror)):
            number = len(self.past.rounds) if what == "add a column" else min(numbers)
            if not self.stage.by_hand(BY_HAND[what].format(target="{t}", n=number), self.target):
                return
            self.past.tampered |= {number} if what != "add a column" else set()
            self.told.append(f"by hand: {what}, n = {number}")
            self._look()

    def _look(self):
        """Read the target if it has changed, and check what must hold after any run."""
        fmt, past = self.stage.format, self.past
        if not past.hides_secret:
            self.public |= {
                str(v) for each in past.rounds for c in each.changes for v in (c.row or {}).values()
            }
        version = self.target and lake.newest_version(fmt, self.target)
        if version is not None and version != self.version:
            self.version, rows = version, lake.read_newest_rows(fmt, self.target)
            self.stored = self._own(self._plain(rows))
            self.mode = self.mode or self._first_mode()(past)
            # A run that stops after the change of mode may leave no row to show it.
            is_written = self.result.ok or self.result.error_code == "history_gap"
            is_taken = "_drift_valid_to" in self.stored[0] if self.stored else is_written
            if self.mode.write == "merge" and past.ever_set("write", "history") and is_taken:
                self.mode = Versions(past, first=self.mode.held)
            self._require_none(self.mode.kept(self.stored))
            if self.peer:  # A twin with a judge answers for its own.
                rows = [row for row in rows if row["_drift_database"] == self.database]
            self._require_no_leak(rows + lake.read_newest_rows(fmt, self._quarantine()))
        elif self.mode:
            self._require_none(self.mode.kept(self.stored))

    def _require_no_leak(self, rows):
        leaked = set(re.findall(r"secret-\d+", str(rows))) - self.public
        self._require(not leaked, f"values of an excluded column have landed: {leaked}")

    def _require_no_old_secret(self):
        """What was stored before the column was guarded is gone too, as far as names tell."""
        fmt, past = self.stage.format, self.past
        if past.hides_secret and past.ever("exclude_columns") and not past.ever("rename"):
            rows = lake.read_newest_rows(fmt, self.target)
            own = [row for row in rows if row.get("_drift_database") in (None, self.database)]
            left = re.findall(
                r"secret-\d+", str(own + lake.read_newest_rows(fmt, self._quarantine()))
            )
            self._require(not left, f"values of a guarded column have stayed: {left}")

    def _rows(self, target):
        return self._plain(lake.read_newest_rows(self.stage.format, target))

    def _plain(self, rows):
        """Under the source's names, and with its values in place of their hashes."""
        pins = [row["pin"] for row in rows if row.get("pin") is not None]
        self._require(set(pins) <= self.clear.keys(), f"these are no hashes of its values: {pins}")
        rows = [self._with_plain_end(row) if "until" in row else row for row in rows]
        return [{self._name(n): self.clear.get(v, v) for n, v in row.items()} for row in rows]

    def _with_plain_end(self, row):
        is_open = row["until"].year > 2900
        self._require(row["is_now"] is is_open, f"its flag belies its end: {row}")
        return row | {"until": None} if is_open else row

    def _name(self, stored):
        for snake, name in _ODD.items() if "output" in self.history.once else ():
            stored = re.sub(f"^{snake}(?=$|__)", name, stored)
        for name, column in _NAMED.items():
            stored = re.sub(f"^(_drift_100ns_|){name}(?=$|__)", rf"\g<1>{column}", stored)
        return stored.lower()

    def _own(self, rows):
        """The twin's rows must stay as they were loaded."""
        if not self.twin:
            return rows
        others = sorted(row["n"] or 0 for row in rows if row["_drift_database"] == self.twin)
        is_touched = self.peer or len(self.past.rounds) == 1 or self.past.ever("by hand")
        self._require(is_touched or others == (self.twins_rows or []), "the twin's rows changed")
        self.twins_rows = others
        return [row for row in rows if row["_drift_database"] == self.database]

    def _quarantine(self):
        return f"{self.target}__{f'{self.database}__' * bool(self.twin)}quarantine"

    def _first_mode(self):
        if self.past.settings["write"] == "merge":
            return Mirror
        if self.past.settings["write"] == "history":
            return Versions
        return Log if self.past.now.reader in ("change_tracking", "cdc") else Appended

    def _tell(self, command, result):
        outcome = "killed" if result.error == "killed" else result.status
        self.stage.counts[f"{command}: {outcome}"] += 1
        self.told.append(f"{command}: {outcome} {result.steps} {result.error or '':.400}")

    def _require(self, condition, fault):
        if not condition:
            raise Fault(fault)

    def _require_none(self, faults):
        faults = list(faults)
        self._require(not faults, "; ".join(faults))
