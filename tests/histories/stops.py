"""Why a table may stop: words of the message, and what the history must then have in it."""

import re

from tests.histories.source import RESERVED
from tests.histories.values import LONG, SURROGATE

_SCHEMA = ("add", "drop", "rename", "retype", "exclude_columns", "read", "feed", "loss", "key")
_RELOAD = (*_SCHEMA, "where", "on_delete", "by hand", "lost state")
_UNEXPLAINED = "The position is kept"  # follows an error of Spark's own
_UNFIT_PARTITIONS = ("", LONG, "__HIVE_DEFAULT_PARTITION__")


def reason_for(error, past):
    """The name of the first reason that fits the message and that the history gives."""
    if _UNEXPLAINED in error:
        return "connection cut" if past.now.cuts > 1 else None
    if "handling=fail_once" in error and bool(wait_end(error)) != _waits(past):
        return None
    for name, (words, is_given) in REASONS.items():
        if re.search(words, error) and is_given(past):
            return name
    return None


def reason_for_twin(error, twins_past):
    """One tenant's release can stop another, but only by the types or the key of the target."""
    name = reason_for(error, twins_past)
    return name if name in ("drift", "cannot migrate", "unlike the twin") else None


def wait_end(error):
    return "".join(re.findall(r"fail_once_wait ends at (.*?) UTC", error or ""))


def _waits(past):
    return _is(past, "fail_once_wait", "1d")


def _is(past, name, *values):
    return past.settings.get(name) in values


def _types_differ(past):
    # Without ids, columns match by name, and one may have another type than its namesake had.
    is_by_name = past.ever("rebuild", "lost state") or past.is_by_name
    return past.ever("retype") or (is_by_name and past.ever("add", "rename"))


def _drift_stops(past):
    takes_all = _is(past, "on_schema_drift_action", "migrate_target", "add_variant_column")
    at_once = _is(past, "on_schema_drift_action_handling", "do_schema_drift_action")
    return _types_differ(past) and not (takes_all and at_once)


def _keeps_rows(past):
    keeps = past.ever_set("on_delete", "mark") or past.ever_set("on_delete", "ignore")
    keeps |= past.ever_set("write", "history")
    return keeps or past.ever_set("write", "append") or past.ever_set("read", "watermark")


def _unread_values(past, name=None):
    rows = [*past.now.rows, *(change.row for change in past.changes if change.row)]
    ids = {column.id for column in past.now.columns if name in (None, column.name)}
    return [value for row in rows for id_, value in row.items() if id_ in ids]


def _partition_is_unfit(past):
    names = {each.settings.get("partition_by") for each in past.rounds} - {None}
    values = (value for name in names for value in _unread_values(past, name))
    return any(value in _UNFIT_PARTITIONS or isinstance(value, bytes) for value in values)


def _may_reload(past):
    # A killed run leaves a commit that looks like another writer's.
    return past.lately(*_RELOAD) or any(each.kill or each.repairs for each in past.recent)


def _filter_is_uncaptured(past):
    amt, rounds = past.now.named("amt").id, filter(None, (past.synced, *past.recent))
    is_lacking = any(each.feed == "cdc" and amt not in each.captured for each in rounds)
    return is_lacking and _is(past, "where", "amt >= 10")


def _mode_differs(past):
    return len({each.settings["write"] for each in (*past.recent, past.synced) if each}) > 1


REASONS = {
    "changes lost": (
        "Changes were lost",
        lambda p: (
            p.lately("loss", "read", "feed", "key", "on_delete", "where")
            and _is(p, "on_changes_lost", "fail")
        ),
    ),
    "rename": ("on_rename=fail", lambda p: p.lately("rename") and _is(p, "on_rename", "fail")),
    "frozen": (
        "=freeze",
        lambda p: p.ever(*_SCHEMA) and re.search("freeze|discard", str(p.settings)),
    ),
    "drift": ("Schema drift detected", _drift_stops),
    "cannot migrate": ("Cannot migrate", lambda p: _types_differ(p) and _keeps_rows(p)),
    "large reload": ("hold_above_rows", lambda p: _is(p, "hold_above_rows", 1) and _may_reload(p)),
    "many reloads": ("have been 3", lambda p: sum("loss" in r.events for r in p.rounds) > 3),
    "unknown target": ("no record of it", lambda p: p.lately("lost state") and not p.now.flag),
    "adoption removes rows": ("To adopt the target would remove", lambda p: p.lately("lost state")),
    "known by its other name": (
        r"belongs to (label_)?db\w+\.dbo\.",
        lambda p: "two targets" in p.once and p.lately("lost state") and p.now.flag != "adopt",
    ),
    "adoption killed": (
        "another control table",
        lambda p: p.lately("lost state") and any(r.kill for r in p.recent) and not p.now.flag,
    ),
    "rows only in the lake": (
        "only the lake|would overlap|share the new key",
        lambda p: p.lately("key") and _keeps_rows(p),
    ),
    "no key": (
        r"(Tracking|CDC) is off|needs a (primary )?key|holds a change log",
        lambda p: not p.now.key,
    ),
    "other mode": ("The target holds", _mode_differs),
    "appended again": (
        "appended again",
        lambda p: _is(p, "write", "append") and p.lately(*_SCHEMA, "lost state"),
    ),
    "excluded column gone": (
        "correct exclude_columns|(exclude|hash)_columns names",
        lambda p: (
            "exclude_columns" in p.settings
            and p.ever("rename", "drop")
            and not any(column.name == "ssn" for column in p.now.columns)
        ),
    ),
    "guarded later": (
        "The lake has clear values of",
        lambda p: (
            "exclude_columns" in p.settings and p.ever("exclude_columns", "lost state", "rename")
        ),
    ),
    "other hashing": (
        "hash_columns or hash_key has changed",
        lambda p: "hash_columns" in p.once and p.ever("exclude_columns", "lost state"),
    ),
    "unlike the twin": (
        "The combined target has the rows|the combined target goes by",
        lambda p: (
            "combine_as" in p.once
            and (
                p.ever("key", "rename", "feed", "read")
                or len({each.settings["write"] for each in p.rounds}) > 1
            )
        ),
    ),
    "reserved name": ("|".join(RESERVED), lambda p: any(c.name in RESERVED for c in p.now.columns)),
    "lone surrogate": ("surrogate", lambda p: SURROGATE in _unread_values(p)),
    "partition value": ("partition", _partition_is_unfit),
    "filter not captured": ("a column that where needs", _filter_is_uncaptured),
    "connection cut": ("(?i)connection", lambda p: p.now.cuts > 1),
}
