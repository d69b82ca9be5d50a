"""What a target must hold under each write mode. Nothing here comes from the product.

Each class yields the faults that it finds: `kept` after any run, even one that was killed, and
`complete` after a run that went well. The lake's rows come with their names in lower case.
"""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.histories.history import N, key_of

# After these, a run may find that every row differs from the lake's.
_REREADS = (
    *("add", "drop", "rename", "retype", "rebuild", "loss", "key", "feed", "lost state"),
    *("where", "on_delete", "read", "exclude_columns", "schema_contract", "on_rename"),
)


class Mirror:
    write = "merge"

    def __init__(self, past):
        self.past = past
        self.held = {}  # for each number in the lake, the versions that its row may have

    def kept(self, stored):
        past, numbers = self.past, {abs(row["n"] or 0) for row in stored}
        wanted = {row[N]: row for row in past.now.wanted}
        if past.settings["on_delete"] != "delete" and not self._may_forget():
            for number in self.held.keys() - numbers - past.tampered:
                if number in wanted or not self._is_replaced(number):
                    yield f"row {number}, which only the lake had, is lost"
        for number in numbers - self.held.keys() - wanted.keys():
            # CDC has the rows that came and went between two runs.
            if past.now.reader == "cdc" and past.versions(number):
                self.held[number] = past.versions(number)
            else:
                yield f"row {number} is invented"
        self.held = {
            n: self.held.get(n, []) + ([wanted[n]] if n in wanted else []) for n in numbers
        }

    def complete(self, stored):
        past, now = self.past, self.past.now
        wanted, copies = {row[N]: row for row in now.wanted}, defaultdict(list)
        for row in stored:
            copies[abs(row["n"] or 0)].append(row)
        if not past.may_discard_rows:
            yield from (f"row {number} is missing" for number in wanted.keys() - copies.keys())
        for number, (row, *more) in copies.items():
            if number in past.tampered and (number not in wanted or past.may_discard_rows):
                continue
            if more:
                yield f"row {number} is doubled"
            elif past.may_discard_rows:
                yield from [f"row {number} is invented"] * (not past.is_real(row))
            elif number in wanted:
                yield from past.unlike(row, wanted[number], past.delivered)
                yield from [f"row {number} is marked"] * bool(row.get("_drift_deleted_at"))
                self.held[number] = [wanted[number]]
                past.tampered.discard(number)
            else:
                yield from self._left_over(number, row)

    def _left_over(self, number, row):
        past, now, versions = self.past, self.past.now, self.held[number]
        on_delete = past.settings["on_delete"]
        if on_delete == "delete":
            yield f"row {number} is left over"
        elif on_delete == "mark":
            yield from [f"row {number} is not marked"] * (not row.get("_drift_deleted_at"))
        if versions and not past.is_real(row, versions):
            yield f"row {number}, which only the lake has, has changed: {row!r:.300}"
        if now.key and not past.ever("key") and self._is_replaced(number):
            yield f"row {number} has the key of another"

    def _is_replaced(self, number):
        """Whether another row has taken its key, which it may have given up again since."""
        past = self.past
        rounds = [each for each in (past.synced, *past.recent, past.now) if each]
        return any(
            key_of(row, each.key) == key_of(version, each.key) and row[N] != number
            for each in rounds
            if each.key
            for row in past.now.wanted
            for version in past.versions(number)
        )

    def _may_forget(self):
        """An approval covers the key that was shown, and no other."""
        past = self.past
        if past.synced and past.now.key == past.synced.key and not past.lately("lost state"):
            return False
        if past.ever("key") and any(each.flag == "reload" for each in past.recent):
            return True
        return any("only the lake" in text and at.key == past.now.key for text, at in past.approved)


class Appended:
    write = "append"

    def __init__(self, past):
        self.past, self.held, self.synced = past, Counter(), Counter()
        self.owed = set()  # rows that changed while `where` left them out

    def kept(self, stored):
        numbers = Counter(row["n"] for row in stored)
        yield from (f"a version of row {number} is lost" for number in self.held - numbers)
        self.held = numbers

    def complete(self, stored):
        past = self.past
        yield from (f"invented: {row!r:.300}" for row in stored if not past.is_real(row))
        for row in [] if past.may_discard_rows else past.now.wanted:
            if all(past.unlike(each, row, past.of_one_type) for each in stored):
                yield f"row {row[N]} is missing"
        allowed = Counter(
            n for each in past.recent for n in {c.row[N] for c in each.changes if c.row}
        )
        allowed.update(self.owed)
        # These give rows other values, or bring in rows that `where` had left out.
        others = sum(
            bool(each.events & {"retype", "rebuild", "lost state"}) for each in past.recent
        )
        # Known by its name alone, a column that is swapped or made anew has other values.
        others += past.is_by_name * sum(
            "rename" in each.events or {"add", "drop"} <= each.events for each in past.recent
        )
        others += past.may_discard_rows  # A version that was kept out may be let in later.
        others += any("appended again" in text for text, _ in past.approved)
        others += past.lately("add", "rename") and any(
            each.flag == "reload" for each in past.recent
        )
        for number, added in (self.held - self.synced).items():
            if added > max(allowed[number] + others, not self.synced[number]):
                yield f"row {number} is appended again"
        left_out = (row[N] for row in past.now.rows if not past.now.admits(row))
        self.owed = {number for number in left_out if allowed[number] + others}
        self.synced = self.held


class Log:
    write = "append"

    def __init__(self, past):
        self.past, self.held, self.synced = past, Counter(), Counter()

    def kept(self, stored):
        entries = Counter(map(_entry, stored))
        yield from (f"the entry {entry} is lost" for entry in self.held - entries)
        if self.held and (new := entries - self.held) and min(new)[0] <= max(self.held)[0]:
            yield f"the new entry {min(new)} does not sort after {max(self.held)}"
        self.held = entries

    def complete(self, stored):
        past = self.past
        stored = sorted(stored, key=_entry)
        new = [row for row in stored if _entry(row) not in self.synced]
        for row in stored:
            if row["_drift_op"] != "delete" and not past.is_real(row):
                yield f"invented: {row!r:.300}"
        if past.now.key and not past.may_discard_rows:
            yield from self._adds_up(stored)
            yield from self._has_the_feed(new)
            yield from self._has_no_more(new)
        self.synced = self.held

    def _key(self, stored):
        key = self.past.now.key
        return key_of({column.id: stored.get(column.name.lower()) for column in key}, key)

    def _adds_up(self, stored):
        past, now, entries = self.past, self.past.now, defaultdict(list)
        for row in stored:
            if None not in self._key(row):
                entries[self._key(row)].append(row)
        for key, rows in entries.items():
            # Entries that were written under another key may share this one.
            if not past.ever("key") and any(
                _entry(a)[0] == _entry(b)[0] for a, b in pairwise(rows)
            ):
                yield f"two entries of {key} have one position"
        image = {
            key: rows[-1] for key, rows in entries.items() if rows[-1]["_drift_op"] != "delete"
        }
        columns = past.of_one_type
        for row in now.wanted:
            last = image.pop(key_of(row, now.key), None)
            yield from past.unlike(last, row, columns) if last else [f"row {row[N]} is missing"]
        if past.settings["on_delete"] != "ignore":
            yield from (f"the log lacks the delete of {key}" for key in image)

    def _has_the_feed(self, new):
        """Every change that CDC still had, in its order."""
        past, now = self.past, self.past.now
        rounds = [past.synced, *past.recent]
        if not past.synced or past.lately("lost state") or {r.reader for r in rounds} != {"cdc"}:
            return
        filters = [each for each in rounds if "where" in each.settings]
        if filters and any(each.named("amt").id in each.disturbed for each in rounds):
            return
        has_deletes = not filters and all(r.settings["on_delete"] != "ignore" for r in rounds)
        # One loss makes a gap, and a feed with a gap is not read at all.
        changes = [] if past.lately("loss") else past.changes
        entries = iter(new)
        for change in changes:
            key = key_of(change.row, now.key)
            if change.op == "delete" and has_deletes:
                found = any(e["_drift_op"] == "delete" and self._key(e) == key for e in entries)
            elif change.op == "write" and all(each.admits(change.row) for each in filters):
                live = (each for each in entries if each["_drift_op"] != "delete")
                found = any(past.is_real(each, [change.row]) for each in live)
            else:
                continue
            if not found:
                yield f"the log lacks a {change.op} of row {change.row[N]}, or has it out of order"
                return

    def _has_no_more(self, new):
        past, key = self.past, self.past.now.key
        if past.lately("key"):
            return
        allowed = Counter(key_of(change.row, key) for change in past.changes if change.row)
        others = sum(bool(each.events & {*_REREADS}) for each in past.recent)
        # CDC may give a new spelling of a key as a delete and an insert.
        factor = 1 + past.lately("respelling")
        # A reload finds what a watermark could not see, and what a change of type left unsaid.
        others += bool(past.now.retyped) or (past.ever_set("read", "auto") and past.ever("key"))
        for each, added in Counter(map(self._key, new)).items():
            if added > allowed[each] * factor + others:
                yield f"{each} has {added} new entries for {allowed[each]} change(s)"


def _entry(row):
    return row["_drift_position"], row["_drift_op"], row["n"] or 0
